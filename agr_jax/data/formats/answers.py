"""Unpacks a label's cell, whatever its container, into one value, a list of labels, or a dictionary."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from agr_jax.core.errors import AgrError
from agr_jax.data.formats.cells import written_list, written_value

PATH_SEPARATOR = " > "

_ANNOTATOR = re.compile(r"(user|annotator|worker|rater|coder|labell?er)(_?id|_?name)?|completed_by", re.I)
_NUMBERED_ANNOTATOR = re.compile(r"(user|ann(otator)?|worker|rater|coder|labell?er)[ _-]?\d+", re.I)
_ANSWER_KEYS = ("value", "label", "labels", "answer", "choice", "choices", "taxonomy")
_WITHDRAWN = ("discarded", "draft", "rejected", "skipped")  # the statuses of answers that do not count
_BROKEN = re.compile(r"""[\[{]\s*['"{]|\[\s*\[""")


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
    if (
        len(items) == 1
        and isinstance(items[0], list)
        and (isinstance(next(iter(cell)), Mapping) or len(items[0]) < 2)
    ):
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
    return (
        isinstance(item, Mapping)
        and any(key in item for key in _ANSWER_KEYS)
        and (
            item.get("status") in ("submitted", *_WITHDRAWN) or any(map(_ANNOTATOR.fullmatch, map(str, item)))
        )
    )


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
