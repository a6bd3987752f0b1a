"""Excel workbooks, through openpyxl."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from agr_jax.core.errors import AgrError
from agr_jax.core.extras import require_extra
from agr_jax.core.settings.groups import FileSettings
from agr_jax.core.wording import listing
from agr_jax.data import limits
from agr_jax.data.formats.headers import HEAD_ROWS, Header, no_header, numbered, stated_header
from agr_jax.data.formats.streams import open_bytes
from agr_jax.data.formats.tables import Cells, Notes, Table, named_rows

Rows = list[tuple[int, list[str]]]


class _Formula(str):
    """A cell that starts with `=` and was never calculated. pandas saves such a text as a formula."""


@contextmanager
def open_workbook(path: Path) -> Iterator[IO[bytes]]:
    """Opens and checks a workbook for openpyxl, and turns whatever openpyxl raises into an AgrError."""
    with open_bytes(path) as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles.
        try:
            members = zipfile.ZipFile(file).infolist()
            if not any(member.filename == "xl/workbook.xml" for member in members):
                raise AgrError(
                    f"{path} is a zip archive, not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV."
                )
            limits.check_unpacked_size(
                sum(member.file_size for member in members), path, limits.MAX_BYTES_AT_ONCE
            )
            require_extra("excel", f"{path} is an Excel workbook, which", "openpyxl")
            yield file
        except (AgrError, MemoryError):
            raise
        except Exception as error:  # zipfile, the XML parser and openpyxl each raise their own kinds.
            raise AgrError(
                f"{path} is an Excel workbook or a zip archive, but damaged ({error!r:.100}). Save it again."
            ) from None


def open_table(path: Path, spec: FileSettings, is_later: bool) -> Table:
    sheets = _sheets(path, spec.sheet, is_later)
    heads = {
        title: [Header(number, cells) for number, cells in rows[: 2 * HEAD_ROWS] if "".join(cells).strip()]
        for title, rows in sheets.items()
    }
    headers = {title: stated_header([head], spec, is_later) for title, head in heads.items()}
    tables = [title for title, header in headers.items() if header] or list(sheets)
    if len(tables) > 1:
        raise AgrError(
            f"{path}: the table could be in any of the sheets {listing(tables)}. Choose with --sheet."
        )
    title = tables[0]
    rows = sheets[title]
    if spec.header and not headers[title]:
        raise no_header(f"{path}, row", [heads[title]], spec)
    header = headers[title] or numbered(max(len(cells) for _, cells in rows))

    def read(notes: Notes, needed: Sequence[str]) -> Cells:
        for number, cells in rows:
            if number < header.line and "".join(cells).strip():
                notes.add("skipped: above the header", number)
            elif any(isinstance(cell, _Formula) for cell in cells):
                notes.add("with a formula that was never calculated, and is read as text", number)
        return named_rows((row for row in rows if row[0] > header.line), header, notes, needed)

    return Table(f"Excel workbook, sheet {title!r}", read, header.names, header, "row", title)


def _sheets(path: Path, wanted: str, is_later: bool) -> dict[str, Rows]:
    """Reads the sheet that is wanted, or else every visible sheet that is not empty."""
    with open_workbook(path) as file:
        import openpyxl

        values, formulas = (openpyxl.load_workbook(file, True, data_only=only) for only in (True, False))
        titles = [sheet.title for sheet in values.worksheets]
        chosen = [title for title in titles if title.strip().casefold() == wanted.strip().casefold()]
        if wanted and not chosen and not is_later:
            raise AgrError(f"{path}: --sheet={wanted} is not among the sheets {listing(titles)}. Correct it.")
        chosen = chosen or [title for title in titles if values[title].sheet_state == "visible"]
        sheets = {title: rows for title in chosen if (rows := _rows(path, values[title], formulas[title]))}
    if not sheets:
        raise AgrError(f"{path} has no examples: the sheet is empty. Give one with a text in each row.")
    return sheets


def _rows(path: Path, values: Any, formulas: Any) -> Rows:
    """Returns the rows from the first filled one to the last, padded to one width. An empty row is []."""
    from openpyxl.utils import get_column_letter
    from openpyxl.utils.escape import unescape

    def text(cell: Any, written: Any) -> str:
        value = cell.value
        if value is None:
            return _Formula(written) if isinstance(written, str) and cell.data_type == "n" else ""
        if isinstance(value, datetime.datetime) and value.time() == datetime.time():
            return str(value.date())
        return unescape(value) if isinstance(value, str) else str(value)

    values.reset_dimensions()  # Some programs record a wrong size for the sheet.
    formulas.reset_dimensions()
    rows = [list(map(text, *pair)) for pair in zip(values.rows, formulas.values, strict=True)]
    used = [number for number, cells in enumerate(rows) if any(cells)]
    if not used:
        return []
    columns = {column for cells in rows for column, cell in enumerate(cells) if cell}
    width, padding = max(columns) + 1, [""] * (max(columns) + 1)
    if width * len(used) > limits.MAX_SHEET_CELLS:
        raise AgrError(
            f"{path}: {len(used):,} rows as far as column {get_column_letter(width)} are over the limit of "
            f"{limits.MAX_SHEET_CELLS:,} cells. Clear any stray cell in that column, or save as CSV."
        )
    return [
        (number + 1, (rows[number] + padding)[min(columns) : width] if any(rows[number]) else [])
        for number in range(used[0], used[-1] + 1)
    ]
