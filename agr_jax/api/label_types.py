"""A run knows its classes as text. In Python, those that were numbers or booleans come back as such."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from agr_jax.core.lists import by_text
from agr_jax.inference.explainer import Explainer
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


class LabelTypes(NamedTuple):
    """From what a model answers to the user's own values."""

    # For each target, the value of each class's name. Under "" are a single label's, or multi-label data's.
    values: Mapping[str, Mapping[str, Any]]

    @classmethod
    def of(cls, explainer: Explainer) -> Self:
        """The types that its training recorded."""
        kinds = explainer.history.config.label_types if explainer.history else {}
        classes = {target.name: target.classes for target in explainer.targets}
        names = {"": explainer.target_names} if explainer.multi_label else classes
        return cls({target: _values(own, kinds.get(target, "")) for target, own in names.items()})

    def value(self, name: str, target: str = "") -> Any:
        return self.values.get(target, {}).get(name, name)

    def answer(self, answer: Any, explainer: Explainer) -> Any:
        """An answer of the explainer's `predict`, in the user's types."""
        if isinstance(answer, list):
            return sorted(map(self.value, answer))
        if isinstance(answer, dict):
            return {target: self.value(label, target) for target, label in answer.items()}
        return self.value(answer, _read_alone(explainer))

    def record(self, record: Explanation, explainer: Explainer) -> Explanation:
        for target, own in record.get("targets", {_read_alone(explainer): record}).items():
            retype(own, self.values.get(target, {}))
        if "labels" in record:
            record["labels"] = self.answer(record["labels"], explainer)
            record["targets"] = {self.value(name): own for name, own in record["targets"].items()}
        return record


def _read_alone(explainer: Explainer) -> str:
    return "" if explainer.only_target is None else explainer.targets[explainer.only_target].name


def _values(names: Sequence[str], kind: str) -> dict[str, Any]:
    """Each name as a value of `kind`. All stay text if they do not fit, as when a Config is reused."""
    try:
        values = {name: _READERS.get(kind, str)(name) for name in names}
    except ValueError:
        values = {}
    return values if [str(name_of(x)) for x in values.values()] == [*names] else {n: n for n in names}
