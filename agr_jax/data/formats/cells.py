"""Tells what a cell holds: a list in any spelling, annotators' answers, nested fields, spans or words."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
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

PATH_SEPARATOR = " > "  # between the steps of a taxonomy's path

_ANNOTATOR = re.compile(r"(user|annotator|worker|rater|coder|labell?er)(_?id|_?name)?|completed_by", re.I)
_NUMBERED_ANNOTATOR = re.compile(r"(user|ann(otator)?|worker|rater|coder|labell?er)[ _-]?\d+", re.I)
_ANSWER_KEYS = ("value", "label", "labels", "answer", "choice", "choices", "taxonomy")
_WITHDRAWN = ("discarded", "draft", "rejected", "skipped")  # the statuses of answers that do not count
_BROKEN = re.compile(r"""[\[{]\s*['"{]|\[\s*\[""")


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


class Verbatim(str):
    """The name of a trained class, which is never unpacked even if it looks like a list or an object."""


def unpacked(cell: Any) -> Any:
    """Unpacks a label's cell. It gives None if the annotators disagree or withdrew. It is idempotent."""
    if isinstance(cell, str):
        return cell if isinstance(cell, Verbatim) else _of_string(cell)
    if isinstance(cell, Mapping):
        if "taxonomy" in cell and isinstance(cell["taxonomy"], list):
            return [*map(path_name, cell["taxonomy"])]
        if cell and all(_NUMBERED_ANNOTATOR.fullmatch(str(key)) for key in cell):
            return _agreed([{"value": value} for value in cell.values()])
        if is_answer(cell):
            return _agreed([cell])
        return unpacked(cell["choices"]) if "choices" in cell else cell  # as Label Studio writes it
    if not isinstance(cell, list | tuple | set | frozenset):
        return cell
    if cell and all(map(is_answer, cell)):
        return _agreed([*cell])
    items = [unpacked(item) for item in cell]
    if not any(isinstance(item, list | Mapping) for item in items):
        return items
    is_wrapped = len(items) == 1 and isinstance(items[0], list)
    if is_wrapped and (isinstance(next(iter(cell)), Mapping) or len(items[0]) < 2):
        return items[0]
    raise AgrError(
        f"the label {cell!r:.60} holds lists or objects, which could be paths or annotators' answers. Give "
        'one label or a flat list, a path as "Billing > Refund", or a dotted name to --label_column.'
    )


def _of_string(cell: str) -> Any:
    if (value := written_value(cell)) is not None:
        return unpacked(value)
    if _BROKEN.match(cell):
        raise AgrError(f"the label {cell!r:.60} starts a list or an object that cannot be read. Correct it.")
    return cell


def path_name(steps: Any) -> str:
    """Joins all the steps of a taxonomy's path, since a name like `Other` may occur under several parents."""
    names = map(str, steps if isinstance(steps, list) else [steps])
    return PATH_SEPARATOR.join(repr(name) if ">" in name else name for name in names)


def is_answer(item: Any) -> bool:
    """Whether the item is an object that holds an answer, with its annotator or its status."""
    if not isinstance(item, Mapping) or not any(key in item for key in _ANSWER_KEYS):
        return False
    return item.get("status") in ("submitted", *_WITHDRAWN) or any(map(_ANNOTATOR.fullmatch, map(str, item)))


def _agreed(answers: Sequence[Mapping[str, Any]]) -> Any:
    values = []
    for answer in answers:
        key = next(key for key in _ANSWER_KEYS if key in answer)
        if str(answer.get("status")).lower() in _WITHDRAWN or answer.get("was_cancelled"):
            continue
        if any(isinstance(answer[name], list) for name in answer if _ANNOTATOR.fullmatch(str(name))):
            raise AgrError(f"the label {answer!r:.60} has several annotators' answers. Give each text one.")
        if (value := unpacked({key: answer[key]} if key == "taxonomy" else answer[key])) is not None:
            values.append(value)
    distinct = {frozenset(map(repr, each if isinstance(each, list) else [each])) for each in values}
    return values[0] if len(distinct) == 1 else None


def label_cell(cells: Mapping[str, Any], name: str) -> Any:
    """Returns a row's label cell, with the status that Argilla's flat export keeps in another column."""
    cell = cells.get(name)
    if "annotation_agent" in cells and str(cells.get("status")).lower() in _WITHDRAWN:
        return {"value": cell, "status": "discarded"}
    if not name.endswith(".responses") or not (values := written_list(cell)):
        return cell
    states = written_list(cells.get(f"{name}.status")) or ()
    return [
        {"value": value, "user": place, "status": states[place] if place < len(states) else None}
        for place, value in enumerate(values)
    ]


def with_nested(cells: Mapping[str, Any], dotted: Sequence[str]) -> Mapping[str, Any]:
    """Adds to a row the `dotted` fields that it has, and all the texts and answers of an Argilla export."""
    if isinstance(cells.get("fields"), dict) and "responses" in cells:
        parts = {key: cells[key] for key in ("fields", "responses") if isinstance(cells[key], dict)}
        dotted = [*(f"{key}.{name}" for key, part in parts.items() for name in part), *dotted]
    if not dotted:
        return cells
    whole = {"data": cells, **cells}  # A Label Studio task is already flattened, but `data.x` must work.
    found = {name: each[0] for name in dotted if name not in cells and (each := _reached(whole, name))}
    return {**cells, **found} if found else cells


def _reached(value: Any, name: str) -> list[Any]:
    """Returns [the value at a dotted name], or [] if there is none. A key may itself hold dots."""
    value = written_value(value) if isinstance(value, str) else value
    if isinstance(value, list) and not name.partition(".")[0].isdecimal():
        # An annotator's answer keeps its other keys, which later tell who gave it and whether it stands.
        each = [
            item | {"value": found} if is_answer(item) else found
            for item in value
            for found in _reached(item, name)
        ]
        return [each] if each else []
    fields = {str(place): item for place, item in enumerate(value)} if isinstance(value, list) else value
    if not isinstance(fields, Mapping):
        return []
    if name in fields:
        return [fields[name]]
    keys = [key for key in fields if name.startswith(f"{key}.")]
    return [found for key in keys for found in _reached(fields[key], name.removeprefix(f"{key}."))]
