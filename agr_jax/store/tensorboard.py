"""The optional copy of metrics.jsonl for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agr_jax.core.errors import AgrError


def writer_class() -> Any:
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise AgrError(
            "--tensorboard needs an extra. Install it with: pip install '.[tensorboard]'"
        ) from None
    return Writer


def write(folder: Path, line: Mapping[str, Any]) -> None:
    writer = writer_class()(str(folder / "tensorboard"))
    for key in line.keys() - {"stage", "step", "time", "targets"}:
        writer.add_scalar(f"{line['stage']}/{key}", line[key], line["step"], wall_time=line["time"])
    writer.close()
