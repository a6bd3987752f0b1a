"""The optional copy of metrics.jsonl for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def write(folder: Path, line: Mapping[str, Any]) -> None:
    from tensorboard.summary import Writer

    writer = Writer(str(folder / "tensorboard"))
    for key in line.keys() - {"stage", "step", "time", "targets"}:
        writer.add_scalar(f"{line['stage']}/{key}", line[key], line["step"], wall_time=line["time"])
    writer.close()
