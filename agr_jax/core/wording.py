"""Counts and users' words in our messages, and the names that they type."""

import re
import unicodedata
from collections.abc import Sequence

# C0 and C1 controls could move the cursor or recolour the terminal; bidirectional overrides reorder a line.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line with no control codes: white space becomes a space, and the rest is spelled out."""
    return _CONTROLS.sub(lambda code: " " if code[0].isspace() else ascii(code[0])[1:-1], text)


def listing(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:most]) + (", ..." if len(names) > most else "")


def agreeing(count: int, one: str, many: str = "") -> str:
    """The form that goes with the count. By default, `many` is `one` with an s."""
    return one if count == 1 else many or f"{one}s"


def counted(count: int, one: str, many: str = "") -> str:
    """`1 row` or `1,200 rows`."""
    return f"{count:,} {agreeing(count, one, many)}"


def normal(name: str) -> str:
    """`Review Text`, `review-text` and `reviewText` are all `review_text`."""
    # A repeated header arrives as `text (2)`, and is as much a candidate as the first.
    name = re.sub(r" \(\d+\)$", "", unicodedata.normalize("NFKC", name))
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def matching(names: Sequence[str], wanted: str) -> list[str]:
    """The names that a flag's value stands for."""
    if wanted and wanted in names:
        return [wanted]
    key = normal(wanted).replace("_", "")
    return [name for name in names if key and normal(name).replace("_", "") == key]


def as_words(name: str) -> str:
    """A name such as `card_arrival` or `CardArrival`, with spaces between its words."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name)
