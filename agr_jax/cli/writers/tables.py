"""Writes the user's table with our columns added. A workbook or a Parquet file is copied, cells and all."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice, repeat
from typing import IO, Any, NamedTuple, TextIO

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.wording import printable
from agr_jax.data.formats import parquet, workbooks
from agr_jax.data.formats.files import Source
from agr_jax.data.formats.own_tables import inert

_ROWS_A_GROUP = 8192  # A Parquet file is written in groups of this many rows, so that memory stays flat.
_EXCEL_CHARACTERS = 32_767  # the most that Excel allows in a cell
_EXCEL_ROWS = 2**20  # the most that Excel allows in a sheet
# Excel writes these as `_xHHHH_`: what XML cannot hold or would alter, and a `_` that looks like that escape.
_ESCAPED_IN_EXCEL = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

Added = list[str | float | None]  # the cells that a command adds to a row


def added_names(taken: Sequence[str], ours: Iterable[str]) -> list[str]:
    """Prefixes the added columns with `agr_` until none has the name of one of the user's."""
    prefix, folded = "", {name.strip().casefold() for name in taken}
    while any((prefix + name).casefold() in folded for name in ours):
        prefix += "agr_"
    return [prefix + name for name in ours]


def _own_cells(document: Document, columns: Sequence[str]) -> list[str]:
    """Returns the row's original cells. A text that came from no file has the columns `query` and `text`."""
    typed = {"query": document.query or "", "text": document.text}
    cells = typed if document.cells is None else document.cells
    return [cells.get(name, "") for name in columns]


class OutputTable(NamedTuple):
    """How a command's rows look in a table. Each row has a `document`."""

    columns: Sequence[str]  # the user's, which come first
    types: Mapping[str, str]  # the columns that it adds, with their types in Parquet
    cells: Callable[[Any], Added]  # what a row has in those
    source: Source | None = None  # the input, if the rows are all of its, in order

    def lines(self, rows: Iterable[Any]) -> Iterator[Added]:
        """Yields the header, and then the cells of each row."""
        yield [*self.columns, *added_names(self.columns, self.types)]
        for row in rows:
            yield [*_own_cells(row.document, self.columns), *self.cells(row)]


def write_csv(table: OutputTable, rows: Iterable[Any], out: TextIO) -> None:
    writer, is_terminal = csv.writer(out), out.isatty()
    for line in table.lines(rows):
        cells = ("" if cell is None else str(cell) for cell in line)
        writer.writerow(map(inert, map(printable, cells) if is_terminal else cells))


def _write_workbook(table: OutputTable, rows: Iterable[Any], out: IO[bytes]) -> None:
    import openpyxl

    if (source := table.source) and source.table and source.table.sheet:
        with workbooks.open_workbook(source.path) as file:
            book = openpyxl.load_workbook(file, rich_text=True)
        _extend(book[source.table.sheet], table, rows)
    else:
        book = openpyxl.Workbook(write_only=True)  # Its rows go to a temporary file, so memory stays flat.
        with closing(book.create_sheet()) as sheet:
            for row, values in enumerate(table.lines(rows), 1):
                sheet.append([_filled(openpyxl.cell.WriteOnlyCell(sheet), row, value) for value in values])
    book.save(out)


def _extend(sheet: Any, table: OutputTable, rows: Iterable[Any]) -> None:
    source = table.source
    assert source and source.table and source.table.header and source.columns
    used = [cell.column for row in sheet.iter_rows() for cell in row if cell.value not in (None, "")]
    first, free = min(used), max([*used, *(merged.max_col for merged in sheet.merged_cells.ranges)]) + 1
    if source.table.header.line:
        _put(sheet, source.table.header.line, free, added_names(source.names, table.types))
    for row in rows:
        _put(sheet, row.document.line, free, table.cells(row))
        for name in source.columns.text:  # A cell that was explained as a text must not run as a formula.
            if sheet.cell(row.document.line, column := first + source.names.index(name)).data_type == "f":
                _put(sheet, row.document.line, column, _own_cells(row.document, [name]))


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


def _write_parquet(table: OutputTable, rows: Iterable[Any], out: IO[bytes]) -> None:
    import pyarrow
    import pyarrow.parquet

    given = _batches_of(table.source) if table.source and table.source.format == parquet.FORMAT else None
    own = next(given) if given else pyarrow.schema([(name, "string") for name in table.columns])
    added = map(pyarrow.field, added_names(table.columns, table.types), table.types.values())
    schema = pyarrow.schema([*own, *added], own.metadata)
    # Only cells are kept, since a group's documents would take several times their memory.
    lines = map(table.cells, rows) if given else islice(table.lines(rows), 1, None)
    with pyarrow.parquet.ParquetWriter(out, schema) as writer:
        for batch in given or repeat(None):
            if not (cells := [*islice(lines, _ROWS_A_GROUP if batch is None else len(batch))]):
                break
            copied = [] if batch is None else batch.slice(0, len(cells)).columns
            writer.write_batch(pyarrow.record_batch([*copied, *zip(*cells, strict=True)], schema=schema))


TABLE_WRITERS: dict[str, Any] = {"csv": write_csv, "xlsx": _write_workbook, "parquet": _write_parquet}
