"""Tells what a cell holds: a list as JSON, Python, pandas or NumPy prints one, a number, or spans."""

import ast
import json
import re
import warnings
from typing import Any

from agr_jax.core.errors import AgrError

_CONTAINER_START = re.compile(r"\s*(?:[\[({]|(?:array|set|frozenset|c)\()")
_PIECE = re.compile(
    r"""\s*(?:
        (?P<dropped>,\s*dtype=(?:'[^']*'|[^,)]+)
          | (?:array|list|set|frozenset|c|np\.\w+)(?=\() | np\.(?=True_|False_))
      | (?P<value>'(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" | \.\.\. | [-+]?\d[\d.]*(?:e[-+]?\d+)?
          | True_? | False_? | None | nan)
      | (?P<opening>[\[({]) | (?P<closing>[\])}]) | (?P<mark>[,:]) | (?P<other>\S)
    )""",
    re.VERBOSE,
)
_NUMBER_OR_TRUTH = re.compile(
    r"[-+]?[\d.,]*\d(e[-+]?\d+)?%?|true|false|yes|no|[tfyn]|nan|n/?a|#n/a|null|none|-", re.IGNORECASE
)


def written_value(cell: str) -> Any:
    """Parses the list or object that a cell spells, even without commas as in `[0 1]`. Else gives None."""
    if not _CONTAINER_START.match(cell):
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        value = _python_value(cell.strip())
    if not isinstance(value, list | tuple | set):
        return value if isinstance(value, dict) else None
    if ... in value and len(value) > 6:
        raise AgrError(
            f"the list {cell!r:.60} was cut short with `...` when NumPy printed it. "
            "Write the file again from .tolist(), or as Parquet or JSON Lines."
        )
    return None if ... in value else sorted(value, key=str) if isinstance(value, set) else list(value)


def written_list(cell: Any) -> list[Any] | None:
    """The list that a cell is or spells, else None."""
    value = written_value(cell) if isinstance(cell, str) else cell
    return list(value) if isinstance(value, list | tuple) else None


def _python_value(cell: str) -> Any:
    source, after_value = [], False
    for piece in _PIECE.finditer(cell):
        kind = str(piece.lastgroup)
        if kind == "other":
            return None
        if kind != "dropped":
            spelled = "None" if piece[kind] == "nan" else piece[kind].rstrip("_")
            source.append("," * (after_value and kind in ("value", "opening")) + spelled)
            after_value = kind in ("value", "closing")
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of backslash escapes it does not know.
            # The outer brackets make `[1] [2]` two values, which fail to unpack, and not one tuple.
            (value,) = ast.literal_eval(f"[{''.join(source)}]")
        return value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def as_text(value: Any) -> str:
    """Formats a value from JSON or Parquet as the text of a table's cell."""
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def is_blank(value: Any) -> bool:
    return value is None or (value.strip() if isinstance(value, str) else value) in ("", [], "[]")


def is_character_span(item: Any) -> bool:
    """Whether it is a span as annotation tools write one: `[start, end, tag]`, or an object with ends."""
    if isinstance(item, dict):
        return item.keys() >= {"start", "end"} or item.keys() >= {"start_offset", "end_offset"}
    return isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[2], str)


def first_item(cell: Any) -> Any:
    """Returns the first item of the list in a cell, or None. That is enough to tell the column's kind."""
    try:
        return next(iter(written_list(cell) or ()), None)
    except AgrError:  # The error is raised again, with a line number, when the row is parsed.
        return None


def is_words(cell: Any) -> bool:
    """Whether the cell could be a text or its tokens, and is not a number, a boolean or an object."""
    if (item := first_item(cell)) is not None:
        return isinstance(item, str)
    return isinstance(cell, str) and not _NUMBER_OR_TRUTH.fullmatch(cell.strip())
