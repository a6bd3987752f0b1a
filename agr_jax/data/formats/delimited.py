"""CSV and TSV as spreadsheets and scripts save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from agr_jax.core.errors import AgrError
from agr_jax.data import limits
from agr_jax.data.formats.headers import Header, numbered
from agr_jax.data.formats.names import TEXT, exact
from agr_jax.data.formats.streams import read_lines
from agr_jax.data.formats.tables import DELIMITERS, Cells, Notes, Table, named_rows

Lines = Sequence[tuple[int, str]]

_UNDIVIDED = "\0"  # the delimiter for a table of one column, since no line can hold a NUL
_SEP_LINE = re.compile(r'"?sep=([^"\s])"?[,;\t]*\s*|sep=\t\s*', re.IGNORECASE)  # Excel's `sep=;` line
_CODE = re.compile(r"[\w.+-]+", re.ASCII)
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


def readings(head: Lines) -> list[list[Header]]:
    """Splits the first lines by each delimiter that the file may have. The header later decides which."""
    delimiters = list(DELIMITERS)
    if len(head) > 1 and (declared := _SEP_LINE.fullmatch(head[0][1])):
        delimiters, head = [declared[1] or "\t"], head[1:]
    return [list(_first_rows(head, delimiter)) for delimiter in delimiters]


def _first_rows(head: Lines, delimiter: str) -> Iterator[Header]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARACTERS))
    reader, start = csv.reader((line[:100_000] for _, line in head), delimiter=delimiter), 0
    for cells in reader:
        if "".join(cells).strip():
            yield Header(head[start][0], cells, delimiter)
        start = reader.line_num


def numbered_header(head: Lines, suffix: str, is_divided: bool) -> Header:
    """Makes up the header 1, 2, ... for a table that has none, and guesses the delimiter from its rows.

    A comma before a space is taken for punctuation, unless `is_divided` says that the file has columns.
    """
    import clevercsv

    options = {rows[0].delimiter: rows for rows in readings(head) if any(len(row.cells) > 1 for row in rows)}
    if suffix in (".tsv", ".tab") and "\t" in options:
        return numbered(len(options["\t"][0].cells), "\t")
    # A delimiter that most lines lack is only punctuation within the texts.
    options = {
        mark: rows
        for mark, rows in options.items()
        if 2 * sum(len(row.cells) > 1 and (is_divided or not _is_sentence(row)) for row in rows) > len(rows)
    }
    if not options:
        return numbered(1, _UNDIVIDED)
    dialect = clevercsv.Sniffer().sniff("".join(line[:2000] for _, line in head), list(options))
    delimiter = dialect.delimiter if dialect and dialect.delimiter in options else next(iter(options))
    return numbered(len(options[delimiter][0].cells), delimiter)


def has_columns(readings: Sequence[Sequence[Header]]) -> bool:
    """Whether lines without a header are a table, although the file's name, such as .txt, does not say so.

    They are if half of them have a tab, or another delimiter that sets off a label or an id at one end.
    """
    for rows in readings:
        split = [row for row in rows if len(row.filled) > 1 and not _is_sentence(row)]
        if len(split) >= max(2, len(rows) / 2):
            ends = ([row.filled[end].strip() for row in split] for end in (0, -1))
            if rows[0].delimiter == "\t" or any(map(_are_labels, ends)):
                return True
    return False


def _are_labels(cells: Sequence[str]) -> bool:
    return all(map(_CODE.fullmatch, cells)) or 1 < len({*cells}) <= len(cells) / 2


def _is_sentence(row: Header) -> bool:
    return row.delimiter in ",;" and all(cell.startswith(" ") for cell in row.cells[1:])


def open_table(path: Path, header: Header) -> Table:
    padded = header.delimiter != "\t" and header.is_prose
    if padded:
        header = header._replace(cells=[cell.lstrip(" ").strip('"') for cell in header.cells])
    if len(header.cells) == 1 and exact(header.cells, TEXT[:2]):
        header = header._replace(delimiter=_UNDIVIDED)
    quoting = csv.QUOTE_NONE if _quotes_are_text(path, header) else csv.QUOTE_MINIMAL

    def read(notes: Notes, needed: Sequence[str]) -> Cells:
        return named_rows(_rows(path, header, quoting, padded, notes), header, notes, needed)

    separated = f"separated by {DELIMITERS.get(header.delimiter, repr(header.delimiter))}"
    kind = "of one column" if header.delimiter == _UNDIVIDED else separated
    return Table(f"table {kind}", read, header.names, header)


def _rows(
    path: Path, header: Header, quoting: int, padded: bool, notes: Notes
) -> Iterator[tuple[int, list[str]]]:
    lines = (line for _, line in read_lines(path))
    above = list(islice(lines, max(0, header.line - 1)))
    for number, line in enumerate(above, 1):
        if line.strip(" \r\n" + header.delimiter) and not _SEP_LINE.fullmatch(line):
            notes.add("skipped: above the header", number)
    dialect = {"delimiter": header.delimiter, "quoting": quoting, "skipinitialspace": padded}
    reader, start = csv.reader(lines, strict=True, **dialect), len(above) + 1  # type: ignore[arg-type]
    try:
        for cells in reader:
            is_declaration = start == 1 and _SEP_LINE.fullmatch(header.delimiter.join(cells))
            if start > header.line and not is_declaration:
                yield start, cells
            start = len(above) + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise AgrError(
                f"{path}, line {start}: a cell is longer than the limit of {limits.MAX_LINE_CHARACTERS:,} "
                "characters. Split the text up, or close its quote."
            ) from None
        raise AgrError(
            f"{path}, line {start}: a quoted cell does not end where it should ({error}). "
            'Close the quote, and write a quote within a cell as "".'
        ) from None


def _quotes_are_text(path: Path, header: Header) -> bool:
    """Whether a TSV is unquoted, as scripts write it: every line is a whole row, and a quote is stray."""
    if header.delimiter != "\t":
        return False
    stray, usual = False, None
    for number, line in read_lines(path):
        content = line.rstrip("\r\n")
        usual = usual or line[len(content) :]
        if number > header.line and line.strip():
            cells = content.split("\t")
            if len(cells) != len(header.cells):
                return False
            if any(cell.startswith('"') and not _QUOTED.fullmatch(cell) for cell in cells):
                if line[len(content) :] not in (usual, ""):  # An odd line ending lies in a quoted cell.
                    return False
                stray = True
    return stray
