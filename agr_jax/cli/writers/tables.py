"""Writes workbooks and Parquet files. An input of the same format is copied, with the columns added."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice, repeat
from typing import IO, Any

from agr_jax.cli.writers.lines import Added, TableRows, added_names, own_cells
from agr_jax.core.errors import AgrError
from agr_jax.data.formats import parquet, workbooks
from agr_jax.data.formats.files import Source

_ROWS_A_GROUP = 8192  # A Parquet file is written in groups of this many rows, so that memory stays flat.
_EXCEL_CHARACTERS = 32_767  # the most that Excel allows in a cell
_EXCEL_ROWS = 2**20  # the most that Excel allows in a sheet
# Excel writes these as `_xHHHH_`: what XML cannot hold or would alter, and a `_` that looks like that escape.
_ESCAPED_IN_EXCEL = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_workbook(
    rows: TableRows, out: IO[bytes], columns: Sequence[str], source: Source | None, ours: Mapping[str, str]
) -> None:
    import openpyxl

    if source and source.table and source.table.sheet:
        with workbooks.open_workbook(source.path) as file:
            book = openpyxl.load_workbook(file, rich_text=True)
        _extend(book[source.table.sheet], rows, source, ours)
    else:
        book = openpyxl.Workbook(write_only=True)  # Its rows go to a temporary file, so memory stays flat.
        header: Added = [*columns, *added_names(columns, ours)]
        whole = ([*own_cells(document, columns), *added] for document, added in rows)
        with closing(book.create_sheet()) as sheet:
            for row, values in enumerate(chain([header], whole), 1):
                sheet.append([_filled(openpyxl.cell.WriteOnlyCell(sheet), row, value) for value in values])
    book.save(out)


def _extend(sheet: Any, rows: TableRows, source: Source, ours: Iterable[str]) -> None:
    assert source.table and source.table.header and source.columns
    used = [cell.column for row in sheet.iter_rows() for cell in row if cell.value not in (None, "")]
    first, free = min(used), max([*used, *(merged.max_col for merged in sheet.merged_cells.ranges)]) + 1
    if source.table.header.line:
        _put(sheet, source.table.header.line, free, added_names(source.names, ours))
    for record, added in rows:
        _put(sheet, record.line, free, added)
        for name in source.columns.text:  # A cell that was explained as a text must not run as a formula.
            if sheet.cell(record.line, column := first + source.names.index(name)).data_type == "f":
                _put(sheet, record.line, column, own_cells(record, [name]))


def _put(sheet: Any, row: int, first_column: int, values: Iterable[str | float | None]) -> None:
    for column, value in enumerate(values, first_column):
        _filled(sheet.cell(row, column), row, value)


def _filled(cell: Any, row: int, value: str | float | None) -> Any:
    if isinstance(value, str):
        value = _ESCAPED_IN_EXCEL.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
    if row > _EXCEL_ROWS or len(str(value)) > _EXCEL_CHARACTERS:
        raise AgrError(
            f"Row {row:,} does not fit in a workbook, which has {_EXCEL_ROWS:,} rows at most and "
            f"{_EXCEL_CHARACTERS:,} characters a cell. Use --format=csv or --format=parquet."
        )
    cell.value = value
    if isinstance(value, str):
        cell.data_type = "s"  # openpyxl takes a text that starts with `=` for a formula
    return cell


def _batches_of(source: Source) -> Iterator[Any]:
    """Yields the schema of a Parquet file, and then its rows in batches."""
    with parquet.open_parquet(source.path) as file:
        yield file.schema_arrow
        yield from file.iter_batches(_ROWS_A_GROUP, use_threads=False)


def write_parquet(
    rows: TableRows, out: IO[bytes], columns: Sequence[str], source: Source | None, ours: Mapping[str, str]
) -> None:
    import pyarrow
    import pyarrow.parquet

    given = _batches_of(source) if source and source.format == parquet.FORMAT else None
    own = next(given) if given else pyarrow.schema([(name, "string") for name in columns])
    added = [*map(pyarrow.field, added_names(columns, ours), ours.values())]
    schema, rows = pyarrow.schema([*own, *added], own.metadata), iter(rows)
    with pyarrow.parquet.ParquetWriter(out, schema) as writer:
        for batch in given or repeat(None):
            # Only cells are kept, since a group's documents would take several times their memory.
            some = islice(rows, _ROWS_A_GROUP if batch is None else len(batch))
            cells = [[*own_cells(document, [] if given else columns), *more] for document, more in some]
            if not cells:
                break
            copied = [] if batch is None else batch.slice(0, len(cells)).columns
            writer.write_batch(pyarrow.record_batch([*copied, *zip(*cells, strict=True)], schema=schema))
