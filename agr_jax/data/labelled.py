"""Which rows of a file somebody has labelled already."""

from collections.abc import Sequence
from pathlib import Path

from agr_jax.core.documents import Document
from agr_jax.data.formats.cells import is_blank
from agr_jax.data.formats.files import Source
from agr_jax.data.row import Row
from agr_jax.data.spec import DataSpec


def has_label(row: Row, source: Source, columns: Sequence[str] | None = None) -> bool:
    """Whether the row has a label in any of the `columns`. By default, any of its labels counts."""
    if source.columns is None:  # A published corpus has no columns to choose.
        return row.document.is_labelled and columns in (None, ["label"])
    cells = row.given if isinstance(row.given, dict) else {source.columns.label: row.given}
    is_whole = columns is None or source.columns.label in columns
    return any(not is_blank(cell) for name, cell in cells.items() if is_whole or name in (columns or ()))


def labelled_in(path: Path, spec: DataSpec, blank_counts: bool = False) -> list[Document]:
    """The texts of a file that have a label. Multi-label training reads a blank cell as one: none."""
    source = Source(path, spec, to_explain=True)
    return [
        row.document
        for row in source.rows
        if has_label(row, source) or (blank_counts and row.given is not None)
    ]
