"""A run knows its classes as text. In Python, those that were numbers or booleans come back as such."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from agr_jax.core.facts import Target
from agr_jax.core.lists import by_text
from agr_jax.inference.explanation import Explanation, retype

_READERS: dict[str, Callable[[str], Any]] = {"bool": lambda name: name == "True", "int": int, "float": float}


def name_of(label: Any) -> Any:
    """The label, with a whole float as an int, so that 1.0 and 1 name one class."""
    is_fraction = isinstance(label, numbers.Real) and not isinstance(label, numbers.Integral)
    return int(label) if is_fraction and float(label).is_integer() else label


def types_of(columns: Mapping[str, Iterable[Any]]) -> dict[str, str]:
    """The setting `label_types`, from each target's labels. Those of multi-label data are under ""."""
    found = {name: {type(x).__name__ for x in own if x is not None} for name, own in columns.items()}
    found = {name: {"float"} if kinds == {"int", "float"} else kinds for name, kinds in found.items()}
    return {name: min(kinds) for name, kinds in found.items() if len(kinds) == 1 and min(kinds) in _READERS}


def labels_by_target(labels: Any, multi_label: bool) -> dict[str, list[Any]]:
    """The labels that `train` takes, as `types_of` takes them. The 0s and 1s of a matrix are left out."""
    rows = [row for row in by_text("labels", labels) if row is not None]
    is_matrix = all(isinstance(row, list) and len(row) == len(rows[0]) > 1 for row in rows)
    if is_matrix and all(cell in (0, 1, None) for row in rows for cell in row):
        return {}
    columns: dict[str, list[Any]] = {}
    for row in rows:
        for name, cell in row.items() if isinstance(row, Mapping) else [("", row)]:
            columns.setdefault(str(name), []).extend(cell if isinstance(cell, list | set) else [cell])
    return {name: own for name, own in columns.items() if not (multi_label and name)}


class LabelTypes:
    """From what a model answers to the user's own values."""

    def __init__(self, types: Mapping[str, str], targets: Sequence[Target], multi_label: bool) -> None:
        names = [target.name for target in targets]
        self.targets = _values(names, types.get("", "") if multi_label else "")
        self.classes = {own.name: _values(own.classes, types.get(own.name, "")) for own in targets}

    def answer(self, answer: Any, target: str) -> Any:
        """An answer of `predict` in the user's types. `target` is the one that was read alone, if any."""
        if isinstance(answer, list):
            return sorted(self.targets[name] for name in answer)
        if isinstance(answer, dict):
            return {name: self.classes[name][label] for name, label in answer.items()}
        return self.classes[target][answer]

    def record(self, record: Explanation, target: str) -> Explanation:
        for name, own in record.get("targets", {target: record}).items():
            retype(own, self.classes[name])
        if "labels" in record:
            record["labels"] = self.answer(record["labels"], target)
            record["targets"] = {self.targets[name]: own for name, own in record["targets"].items()}
        return record


def _values(names: Sequence[str], kind: str) -> dict[str, Any]:
    """Each name as a value of `kind`. All stay text if they do not fit, as when a Config is reused."""
    try:
        values = {name: _READERS.get(kind, str)(name) for name in names}
    except ValueError:
        values = {}
    return values if [str(name_of(x)) for x in values.values()] == [*names] else {n: n for n in names}
