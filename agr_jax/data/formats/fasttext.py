"""fastText's lines, in which a word that starts with `__label__` is a label and the rest is the text."""

import re
from collections.abc import Sequence
from pathlib import Path

from agr_jax.data.formats.streams import read_lines
from agr_jax.data.formats.tables import Cells, Table
from agr_jax.data.notes import Notes

# fastText's own scripts leave a comma after the label.
LABEL = re.compile(r"(?<![^\s,])__label__([^\s,]+)(?:\s?,)?\s*")
_GLUED = re.compile(r"[;|]?__label__")  # separates labels that have no space between them


def is_labelled(lines: Sequence[str]) -> bool:
    """Whether a line starts with a label, or most lines have one. A plain text may merely mention one."""
    return any(map(LABEL.match, lines)) or 2 * sum(bool(LABEL.search(line)) for line in lines) > len(lines)


def open_table(path: Path) -> Table:
    def read(notes: Notes, needed: Sequence[str]) -> Cells:
        for number, line in read_lines(path):
            if line.strip():
                labels = [label for word in LABEL.findall(line) for label in _GLUED.split(word)]
                text = LABEL.sub("", line).partition(" __comment__")[0].strip()  # doccano appends these.
                yield number, {"label": labels[0] if len(labels) == 1 else labels or None, "text": text}

    return Table("fastText lines", read, ("label", "text"))
