"""Writes workbooks and Parquet files. An input of the same format is copied, with the columns added."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from agr_jax.cli.writers.lines import added_cells, added_names, own_cells
from agr_jax.core.errors import AgrError
from agr_jax.data.formats import parquet, workbooks
from agr_jax.data.formats.files import Source
from agr_jax.inference.results import Result

_EXCEL_CHARACTERS = 32_767  # the most that Excel allows in a cell
_EXCEL_ROWS = 2**20  # the most that Excel allows in a sheet
# Excel writes these as `_xHHHH_`: what XML cannot hold or would alter, and a `_` that looks like that escape.
_ESCAPED_IN_EXCEL = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_workbook(
    results: Iterable[Result],
    out: IO[bytes],
    columns: Sequence[str],
    source: Source | None,
    ours: Mapping[str, str],
) -> None:
    import openpyxl

    if source and source.table and source.table.sheet:
        with workbooks.open_workbook(source.path) as file:
            book = openpyxl.load_workbook(file, rich_text=True)
        _extend(book[source.table.sheet], results, source, ours)
    else:
        book = openpyxl.Workbook()
        _put(book.active, 1, 1, [*columns, *added_names(columns, ours)])
        for row, result in enumerate(results, 2):
            own = own_cells(result.document, columns)
            _put(book.active, row, 1, [*own, *added_cells(result)])
    book.save(out)


def _extend(sheet: Any, results: Iterable[Result], source: Source, ours: Iterable[str]) -> None:
    assert source.table and source.table.header and source.columns
    used = [cell.column for row in sheet.iter_rows() for cell in row if cell.value not in (None, "")]
    first, free = min(used), max([*used, *(merged.max_col for merged in sheet.merged_cells.ranges)]) + 1
    if source.table.header.line:
        _put(sheet, source.table.header.line, free, added_names(source.names, ours))
    for result in results:
        record = result.document
        _put(sheet, record.line, free, added_cells(result))
        for name in source.columns.text:  # A cell that was explained as a text must not run as a formula.
            if sheet.cell(record.line, column := first + source.names.index(name)).data_type == "f":
                _put(sheet, record.line, column, own_cells(record, [name]))


def _put(sheet: Any, row: int, first_column: int, values: Iterable[str | float | None]) -> None:
    for column, value in enumerate(values, first_column):
        if isinstance(value, str):
            value = _ESCAPED_IN_EXCEL.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
        if row > _EXCEL_ROWS or len(str(value)) > _EXCEL_CHARACTERS:
            raise AgrError(
                f"Row {row:,} does not fit in a workbook, which has {_EXCEL_ROWS:,} rows at most and "
                f"{_EXCEL_CHARACTERS:,} characters a cell. Use --format=csv or --format=parquet."
            )
        cell = sheet.cell(row, column, value)
        if isinstance(value, str):
            cell.data_type = "s"  # openpyxl takes a text that starts with `=` for a formula


def write_parquet(
    results: Iterable[Result],
    out: IO[bytes],
    columns: Sequence[str],
    source: Source | None,
    ours: Mapping[str, str],
) -> None:
    import pyarrow
    import pyarrow.parquet

    table, own, added = None, [], []
    if source and source.format == parquet.FORMAT:
        with parquet.open_parquet(source.path) as file:
            table = file.read()
    for result in results:
        added.append(added_cells(result))
        if table is None:
            own.append(dict(zip(columns, own_cells(result.document, columns), strict=True)))
    if table is None:
        table = pyarrow.Table.from_pylist(own, pyarrow.schema([(name, "string") for name in columns]))
    for index, (name, kind) in enumerate(zip(added_names(columns, ours), ours.values(), strict=True)):
        table = table.append_column(name, pyarrow.array([cells[index] for cells in added], kind))
    pyarrow.parquet.write_table(table, out)
