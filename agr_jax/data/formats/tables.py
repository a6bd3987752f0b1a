"""What the readers share: a table of cells under column names, its parsed rows, and notes on them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import agreeing, counted
from agr_jax.data.formats.headers import Header
from agr_jax.data.formats.own_tables import as_given

_LINES_SHOWN = 5  # line numbers that are listed for each remark

Cells = Iterator[tuple[int, Mapping[str, Any]]]  # each row, with its number

DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}


class Notes:
    """Counts a file's skipped or repaired rows under each remark, so that none is changed in silence."""

    def __init__(self, path: Path, unit: str = "line") -> None:
        self.path, self.unit = path, unit
        self._counts: Counter[str] = Counter()
        self._lines: dict[str, list[int]] = defaultdict(list)

    def add(self, remark: str, line: int) -> None:
        self._counts[remark] += 1
        if self._counts[remark] <= _LINES_SHOWN:
            self._lines[remark].append(line)

    def summary(self) -> list[str]:
        sentences = []
        for remark, count in self._counts.items():
            lines = ", ".join(map(str, self._lines[remark])) + (", ..." if count > _LINES_SHOWN else "")
            sentences.append(f"{counted(count, 'row')} {remark} ({agreeing(count, self.unit)} {lines})")
        return sentences

    def report(self, level: int = logging.WARNING) -> None:
        for sentence in self.summary():
            log.log(level, "%s: %s", self.path, sentence)


class Row(NamedTuple):
    """What a reader gives for each row of a file."""

    document: Document
    cells: Mapping[str, Any]
    given: Any = None  # the label's cell in a table, which may hold one label or several


class Table(NamedTuple):
    """What every format of a user's file is first read as."""

    format: str
    read: Callable[[Notes, Sequence[str]], Cells]  # reads all rows, given the columns that each must have
    names: Sequence[str] | None = None  # None where each row has keys of its own
    header: Header | None = None
    unit: str = "line"  # what a row's number counts
    sheet: str = ""
    class_names: Mapping[str, Sequence[str]] = {}  # by column, where cells hold class numbers


def named_rows(
    rows: Iterable[tuple[int, list[str]]], header: Header, notes: Notes, needed: Sequence[str]
) -> Cells:
    """Names the cells of the rows below a header. A short row passes if it has the `needed` columns."""
    names, is_inert = header.names, header.has_inert_cells
    least = 1 + max((names.index(name) for name in needed if name in names), default=0)
    blanks: list[int] = []
    for number, cells in rows:
        if not "".join(cells).strip():
            # In a file of one column, an empty row between others is an empty text.
            if len(names) == 1 and not cells:
                blanks.append(number)
                continue
            if len(names) > 1:
                if cells:
                    notes.add("skipped: every cell is empty", number)
                continue
        yield from ((blank, {names[0]: ""}) for blank in blanks)
        blanks.clear()
        if header.line and cells == header.cells and len(names) > 1:
            notes.add("skipped: repeats the header", number)
            continue
        if len(cells) < least or "".join(cells[len(names) :]).strip():
            model = f"the header on line {header.line}" if header.line else "the first row"
            raise AgrError(
                f"{notes.path}, line {number}: {counted(len(cells), 'cell')} where {model} "
                f"has {len(names)}. Put double quotes around a text that holds "
                f"{DELIMITERS.get(header.delimiter, 'the delimiter')} or line breaks, or remove the line."
            )
        cells = [*map(as_given, cells)] if is_inert else cells
        yield number, dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))
