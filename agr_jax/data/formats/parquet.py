"""Parquet files, through pyarrow."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agr_jax.core.errors import AgrError
from agr_jax.core.extras import require_extra
from agr_jax.data import limits
from agr_jax.data.formats.streams import open_bytes
from agr_jax.data.formats.tables import Cells, Notes, Table

FORMAT = "Parquet"

_ROWS_AT_ONCE = 1024  # Rows are converted to Python in batches of this size.


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    require_extra("parquet", f"{path} is a Parquet file, which", "pyarrow")
    import pyarrow.parquet

    with open_bytes(path) as file:
        try:
            parquet = pyarrow.parquet.ParquetFile(file)
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            limits.check_unpacked_size(sum(group.total_byte_size for group in groups), path)
            yield parquet
        except (AgrError, MemoryError):
            raise
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise AgrError(f"{path} is a damaged Parquet file ({error!r:.100}). Copy it again.") from None


def open_table(path: Path) -> Table:
    with open_parquet(path) as parquet:
        schema = parquet.schema_arrow
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        class_names = dict(_class_names(described.get("info", {}).get("features")))

    def read(notes: Notes, needed: Sequence[str]) -> Cells:
        with open_parquet(path) as parquet:
            batches = parquet.iter_batches(_ROWS_AT_ONCE, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in _rows(batch)), 1):
                yield number, {name: _plain(value) for name, value in row.items()}

    return Table(FORMAT, read, schema.names, unit="row", class_names=class_names)


def _class_names(feature: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Yields the dotted name and the class names of every `ClassLabel` in Hugging Face's features."""
    if isinstance(feature, list) and feature:
        yield from _class_names(feature[0], path)
    elif isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        yield ".".join(path), feature.get("names") or []
    elif isinstance(feature, dict):
        for key, inner in feature.items():
            yield from _class_names(inner, path if "_type" in feature else (*path, key))


def _rows(batch: Any) -> list[dict[str, Any]]:
    """Converts a batch to rows. Times are cut to microseconds, since pyarrow needs pandas for finer ones."""
    import pyarrow

    columns = [
        column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
        if pyarrow.types.is_timestamp(column.type)
        else column
        for column in batch.columns
    ]
    return list(pyarrow.record_batch(columns, batch.schema.names).to_pylist())


def _plain(value: Any) -> Any:
    """Decodes text that was stored as bytes, and turns NaN into None and a map into a dictionary."""
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # pyarrow gives a map as pairs.
        return dict(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else None if value != value else value
