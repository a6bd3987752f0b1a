"""Finds the row that is a table's header. If that row could as well be data, the user is asked."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import FileSettings
from agr_jax.core.wording import listing, matching, normal
from agr_jax.data.formats.names import ID, LABEL, RATIONALE, TEXT, TITLE, by_ending, evident, exact, several
from agr_jax.data.formats.own_tables import added_columns, as_given, audit_columns

HEAD_ROWS = 30  # The header is searched for among this many of the first rows.

# The usual names of columns, which are a sign that a row is a header.
_KNOWN = (*TEXT, *TITLE, *LABEL, *RATIONALE, *ID, "date time name author user score url index")
# These words make `Customer Feedback` a column's name, while `Billing question` may still be a text.
_QUALIFIERS = ("customer consumer client user guest ticket email issue product full raw clean original",)


class Header(NamedTuple):
    """A row that may be the header. Line 0 stands for a table that has none."""

    line: int
    cells: list[str]
    delimiter: str = ""

    @property
    def names(self) -> list[str]:
        """The cells as distinct column names, without the unnamed columns that Excel leaves at the right."""
        cells = [*map(as_given, self.cells)] if self.has_inert_cells else list(self.cells)
        while self.delimiter and cells and not cells[-1].strip():
            cells.pop()
        seen: Counter[str] = Counter()
        names = []
        for cell in cells:
            seen[cell] += 1
            names.append(cell if seen[cell] == 1 else f"{cell} ({seen[cell]})")
        return names

    @property
    def has_inert_cells(self) -> bool:
        """Whether agr wrote the table as CSV, and so escaped formulas. An audit may be a workbook by now."""
        return bool((added_columns if self.delimiter else audit_columns)(self.cells))

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def is_prose(self) -> bool:
        """Whether a cell starts with a space, which suggests a sentence that was split at its commas."""
        return any(cell.startswith(" ") for cell in self.filled[1:])


def numbered(width: int, delimiter: str = "") -> Header:
    return Header(0, [str(column + 1) for column in range(width)], delimiter)


class _Signs(NamedTuple):
    """How much a row looks like a header."""

    likely: bool  # It names a text column.
    certain: bool  # Its names leave no doubt, so it is the header even below rows that are as wide.
    firm: bool  # It cannot be a title above the table, so the search for the header ends at it.
    asked: bool = False  # It has the name that --text_column gives.


def _signs(row: Header, spec: FileSettings, below: Sequence[Header] = ()) -> _Signs:
    cells = row.filled[:200]
    if cells[:1] == ["1"] and added_columns(cells):  # agr wrote it, for a table that had no header.
        return _Signs(True, True, True)
    asked = any(matching(cells, name) for name in (spec.text_column, *re.split("[,.]", spec.text_column)))
    text = asked or bool(exact(cells, (*TEXT, *TITLE)))
    label = bool(any(several(cells, spec.label_column)) or exact(cells, LABEL))
    endings = by_ending(cells, (*TEXT, *TITLE))
    if not (text or endings or (label and "data" in cells)):
        return _Signs(False, False, False)
    known = [cell for cell in cells if exact([cell], _KNOWN)]
    full = label or bool(by_ending(cells, LABEL))
    supported = label or known or (not row.is_prose and (full or by_ending(cells, ID)))
    likely = bool(text or supported or any(map(_is_plain_name, endings)))
    certain = len(cells) > 1 and text and (label or len(known) == len(cells))
    literal = asked or bool(exact(cells, TEXT[:2]))
    named = full or (len(cells) > 1 and bool(exact(cells, TEXT)))
    if not (literal or full or certain) and _is_like_its_rows(row, below):
        return _Signs(False, False, False)
    return _Signs(likely, certain, certain or (likely and (literal or named) and not row.is_prose), asked)


def _is_like_its_rows(row: Header, below: Sequence[Header]) -> bool:
    """Whether the row looks like the data below it. `question` can name a column, but can also be a label."""
    rest = [each.cells for each in below if len(each.cells) == len(row.cells) and each.cells != row.cells]
    if not rest or len(row.cells) < 2:
        return False
    columns = {cell: under for cell, *under in zip(row.cells, *rest, strict=True) if cell.strip()}
    names = evident(list(columns), (*TEXT, *TITLE))
    others = {cell: under for cell, under in columns.items() if cell not in names}
    phrases = [cell for cell, under in columns.items() if any(" " in each.strip() for each in under)]
    if not set(phrases) & set(names) and any(" " in cell and not _is_plain_name(cell) for cell in phrases):
        return True
    is_numbered = next(iter(columns)).isdecimal() and not exact(names, TEXT)
    return is_numbered or any(cell in under for cell, under in others.items())


def _is_plain_name(cell: str) -> bool:
    words = normal(cell).split("_")
    is_one_word = re.fullmatch(r"[\w.]*\w", cell.strip())
    return bool(is_one_word) or all(exact([word], _KNOWN + _QUALIFIERS) for word in words)


def find_header(readings: Sequence[Sequence[Header]], spec: FileSettings) -> Header | None:
    """Finds the header in `readings`, which are the first filled rows as each delimiter splits them."""
    found: Header | None = None
    starts: set[int] = set()
    places = [(rows, index) for rows in readings for index in range(min(len(rows), HEAD_ROWS))]
    for rows, index in sorted(places, key=lambda at: (at[0][at[1]].line, -len(at[0][at[1]].names))):
        row, signs = rows[index], _signs(rows[index], spec, rows[index + 1 :])
        # A line inside a quoted cell starts no row.
        if not signs.likely or (found and (row.line == found.line or row.line not in starts)):
            continue
        if index == 0 or _stands_below_a_title(rows, index, signs, found is not None):
            found, starts = row, {each.line for each in rows}
            if signs.firm:
                break
    return found


def _stands_below_a_title(rows: Sequence[Header], index: int, signs: _Signs, has_rival: bool) -> bool:
    row, width = rows[index], len(rows[index].filled)
    as_wide = [above for above in rows[:index] if len(above.filled) >= width]
    set_apart = row.line > rows[index - 1].line + 1
    if signs.asked and (signs.certain or width == index == 1):
        return True
    if signs.certain:
        # Two rows as wide above it are already a table without a header, unless they are sentences.
        return set_apart or (len(as_wide) < 3 and sum(not each.is_prose for each in as_wide) < 2)
    if width == 1:
        return signs.firm and set_apart and not has_rival
    below = rows[index + 1 :]
    regular = 2 * sum(len(each.cells) == len(row.cells) for each in below) >= len(below)
    return not as_wide and not row.is_prose and regular


def stated_header(readings: Sequence[Sequence[Header]], spec: FileSettings, is_later: bool) -> Header | None:
    """Like `find_header`, but obeys --noheader. A file read after training may still have a clear header."""
    if spec.header:
        return find_header(readings, spec)
    header = find_header(readings, FileSettings())
    is_sure = header and (_signs(header, FileSettings()).certain or exact(header.cells, TEXT[:2]))
    return header if header and is_sure and (is_later or added_columns(header.cells)) else None


def no_header(place: str, readings: Sequence[Sequence[Header]], spec: FileSettings) -> AgrError:
    """Words the error for a table with no clear header. `place` is as in "reviews.csv, line"."""
    rows = [row for each in readings for row in each]
    first = min(rows, key=lambda row: (row.line, -len(row.names)))
    doubted = by_ending(first.cells, (*TEXT, *TITLE))
    row = first if doubted else min(rows, key=lambda row: (len(row.names) < 2, row.line, -len(row.names)))
    if spec.text_column:
        cause = f"--text_column={spec.text_column} is not among the columns {listing(row.names)}"
    elif doubted:
        cause = f"the header is in doubt, since {doubted[0]!r} may be a column's name or a text"
    else:
        cause = f"no text column among {listing(row.names)}"
    return AgrError(
        f"{place} {row.line}: {cause}. If that is the header, name the text's column with --text_column. "
        "If the file has no header, give --noheader."
    )
