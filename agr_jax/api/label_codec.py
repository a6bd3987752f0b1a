"""From scikit-learn's `y` to a run's labels, and from what a model answers back to the form of `y`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from agr_jax.core.errors import AgrError
from agr_jax.data.examples import Example
from agr_jax.data.labels import clean_label, listing, with_classes
from agr_jax.data.lists import by_text
from agr_jax.data.several_labels import is_several


def names_of(labels: Sequence[Any]) -> list[str]:
    """What a run calls each class. It must not merge or drop any, as it would those of a file."""
    spelled = with_classes([Example((), clean_label(label)) for label in labels], None, "y")
    names: list[Any] = [example.label for example in spelled]
    if unclear := [
        str(x) for x, name in zip(labels, names, strict=True) if not name or names.count(name) > 1
    ]:
        raise AgrError(f"The labels {listing(unclear)} are blank, or spellings of one class. Mend them in y.")
    return names


def in_order(probabilities: np.ndarray, found: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """A class whose texts were all empty is not among those `found`, and gets 0."""
    columns = dict(zip(found, probabilities.T, strict=True))
    return np.stack([columns.get(name, np.zeros(len(probabilities))) for name in wanted], axis=1)


def one_label(y: Any) -> tuple[np.ndarray, list[str], list[str]]:
    """The classes, their names in a run, and each row's."""
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    classes, indices = np.unique(y, return_inverse=True)
    names = names_of(classes.tolist())
    return classes, names, [names[index] for index in indices]


@dataclass
class SeveralLabels:
    """A `y` of several targets: a table with a column for each, or a list of labels for each text."""

    targets: list[str]
    classes: Any  # for a table of classes, an array for each column; else one array of the labels
    multi_label: bool
    as_lists: bool = False

    @classmethod
    def of(cls, y: Any, multi_label: bool | None) -> "tuple[SeveralLabels, list[Any]] | None":
        """With the rows as `train` takes them. None for one label a text."""
        y = y.toarray() if hasattr(y, "toarray") else y
        rows = by_text("labels", y) if np.iterable(y) else []
        if not (any(map(is_several, rows)) or multi_label):
            return None
        is_table = getattr(y, "ndim", 1) == 2 or all(isinstance(row, dict) for row in rows)
        if not (
            is_table
            or all(isinstance(row, list) and len(row) == len(rows[0]) and {*row} <= {0, 1} for row in rows)
        ):
            rows = [row if isinstance(row, list | set) else [row] for row in rows]
            classes = MultiLabelBinarizer().fit(rows).classes_
            names = dict(zip(classes.tolist(), names_of(classes.tolist()), strict=True))
            return cls([*names.values()], classes, True, as_lists=True), [
                [*map(names.get, row)] for row in rows
            ]
        rows = [
            row if isinstance(row, dict) else {str(n): cell for n, cell in enumerate(row)} for row in rows
        ]
        values = {name: {row.get(name) for row in rows} - {None} for name in rows[0]}
        if multi_label or (multi_label is None and all(each <= {0, 1} for each in values.values())):
            return cls([*values], np.arange(len(values)), True), rows
        return cls([*values], [np.array(sorted(each)) for each in values.values()], False), rows

    def probabilities(self, model: Any, found: Any) -> Any:
        """[N, A] for multi-label data, else an [N, C] array for each column."""
        if self.multi_label:
            return in_order(found, model.targets, self.targets)
        each = zip(self.targets, self.classes, strict=True)
        return [in_order(found[name], model.classes[name], names_of(own.tolist())) for name, own in each]

    def predicted(self, probabilities: Any) -> Any:
        if not self.multi_label:
            columns = [
                own[each.argmax(axis=1)] for own, each in zip(self.classes, probabilities, strict=True)
            ]
            alike = len({column.dtype.kind for column in columns}) == 1
            return np.stack(columns, axis=1, dtype=None if alike else object)
        present = probabilities > 0.5
        return [self.classes[row].tolist() for row in present] if self.as_lists else present.astype(int)

    def all_right(self, y: Any, predicted: Any) -> list[bool]:
        """For each text, whether every label that is known is right."""
        rows = by_text("labels", y.toarray() if hasattr(y, "toarray") else y)
        if self.as_lists:
            return [
                {*(row if isinstance(row, list | set) else [row])} == {*ours}
                for row, ours in zip(rows, predicted, strict=True)
            ]
        rows = [[*map(row.get, self.targets)] if isinstance(row, dict) else row for row in rows]
        return [
            all(a is None or a == b for a, b in zip(*pair, strict=True))
            for pair in zip(rows, predicted, strict=True)
        ]

    def retype(self, explanation: Any, target: str | None) -> None:
        """Gives each column's label the type that it had in `y`."""
        parts = explanation["targets"] if target is None else {target: explanation}
        for name, own in () if self.multi_label else zip(self.targets, self.classes, strict=True):
            if name in parts:
                parts[name]["label"] = own.tolist()[names_of(own.tolist()).index(parts[name]["label"])]
