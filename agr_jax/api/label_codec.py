"""From scikit-learn's `y` to a run's labels, and from what a model answers back to the form of `y`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.multiclass import check_classification_targets

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.lists import as_list, by_text
from agr_jax.core.wording import listing
from agr_jax.data.labels import clean_label, with_classes
from agr_jax.data.several_labels import is_several


def names_of(labels: Sequence[Any]) -> list[str]:
    """The name of each class in a run. It refuses labels that a file's reader would merge or drop."""
    cleaned = [*map(clean_label, labels)]
    # Each label is given twice, since a class that is seen once is taken for a typo.
    spelled = with_classes([Document((), label) for label in cleaned * 2], None, "y")
    names: list[Any] = [example.label for example in spelled[: len(labels)]]
    unclear = [str(x) for x, name in zip(labels, names, strict=True) if not name or names.count(name) > 1]
    if unclear:
        raise AgrError(f"The labels {listing(unclear)} are blank, or spellings of one class. Mend them in y.")
    return names


def in_order(probabilities: np.ndarray, found: Sequence[Any], wanted: Sequence[Any]) -> np.ndarray:
    """The columns in the `wanted` order. A class that is not `found`, as its texts were empty, gets 0."""
    columns = dict(zip(found, probabilities.T, strict=True))
    return np.stack([columns.get(name, np.zeros(len(probabilities))) for name in wanted], axis=1)


def one_label(y: Any) -> tuple[np.ndarray, list[str], list[str | None]]:
    """The classes, their names in a run, and each row's, which is None where its label is missing."""
    rows = as_list("y", y)
    known = [label for label in rows if label is not None]
    if len({isinstance(label, str) for label in known}) > 1:
        raise AgrError(
            f"y mixes text with numbers: {listing([*dict.fromkeys(known)], 5)}. Give labels of one type."
        )
    if not known:
        raise AgrError("y has no label. Give one for each text.")
    given = np.asarray(y).ravel() if hasattr(y, "dtype") and len(known) == len(rows) else np.array(known)
    classes = np.unique(np.array(known) if given.dtype == object and not isinstance(known[0], str) else given)
    with warnings.catch_warnings(action="ignore"):  # It would warn that every row has its own class.
        check_classification_targets(classes)
    names = dict(zip(classes.tolist(), names_of(classes.tolist()), strict=True))
    return classes, [*names.values()], [*map(names.get, rows)]


@dataclass
class SeveralLabels:
    """A `y` of several targets: a table with a column for each, or a list of labels for each text."""

    targets: list[str]
    classes: Any  # for a table of classes, an array for each column; else one array of the labels
    multi_label: bool
    as_lists: bool = False

    @classmethod
    def of(cls, y: Any, multi_label: bool | None) -> "tuple[SeveralLabels, Any] | None":
        """The form of `y`, and its labels as `train` takes them. It is None for one label a text."""
        y = y.toarray() if hasattr(y, "toarray") else y
        rows = by_text("labels", y) if np.iterable(y) else []
        if not (any(is_several(row) or row == [] for row in rows) or multi_label):
            return None
        is_table = getattr(y, "ndim", 1) == 2 or all(isinstance(row, dict) for row in rows)
        is_flags = (isinstance(row, list) and len(row) == len(rows[0]) and {*row} <= {0, 1} for row in rows)
        if not (is_table or all(is_flags)):
            rows = [row if row is None or isinstance(row, list | set) else [row] for row in rows]
            classes = MultiLabelBinarizer().fit(filter(None, rows)).classes_
            names = dict(zip(classes.tolist(), names_of(classes.tolist()), strict=True))
            named = [None if row is None else [*map(names.get, row)] for row in rows]
            return cls([*names.values()], classes, True, as_lists=True), named
        rows = [row if isinstance(row, dict) else {str(n): x for n, x in enumerate(row)} for row in rows]
        values = {name: {row.get(name) for row in rows} - {None} for name in rows[0]}
        if multi_label or (multi_label is None and all(each <= {0, 1} for each in values.values())):
            return cls([*values], np.arange(len(values)), True), rows
        columns = {name: [row.get(name) for row in rows] for name in values}
        classes = [np.array(sorted(each)) for each in values.values()]
        return cls([*values], classes, False), columns if len(columns) > 1 else rows

    def by_target(self) -> dict[str, list[Any]]:
        """The labels as `types_of` takes them. The 0s and 1s of a multi-label table are not labels."""
        if self.multi_label:
            return {"": self.classes.tolist()} if self.as_lists else {}
        return {name: own.tolist() for name, own in zip(self.targets, self.classes, strict=True)}

    def by_name(self, row: Any) -> Any:
        """One row of a table like `y`, as a dictionary by target. Any other answer stays as it is."""
        if self.as_lists or isinstance(row, str | dict) or not np.iterable(row):
            return row
        cells = as_list("y", row)
        is_row = len(cells) == len(self.targets) and not (self.multi_label and {*cells} - {0, 1, None})
        return dict(zip(self.targets, cells, strict=True)) if is_row else row

    def probabilities(self, model: Any, found: Any) -> Any:
        """[N, A] for multi-label data, else an [N, C] array for each column."""
        if self.multi_label:
            return in_order(found, model.targets, self.targets)
        return [in_order(found[name], model.classes[name], own) for name, own in self.by_target().items()]

    def predicted(self, answers: Sequence[Any]) -> Any:
        """The answers of the model's `predict`, in the form that `y` had."""
        if not self.multi_label:
            each = zip(self.targets, self.classes, strict=True)
            columns = [np.array([answer[target] for answer in answers], own.dtype) for target, own in each]
            alike = len({column.dtype.kind for column in columns}) == 1
            return np.stack(columns, axis=1, dtype=None if alike else object)
        present = np.array([[name in answer for name in self.targets] for answer in answers], bool)
        present = present.reshape(len(answers), len(self.targets))
        return [self.classes[row].tolist() for row in present] if self.as_lists else present.astype(int)

    def all_right(self, y: Any, predicted: Any) -> list[bool]:
        """For each text, whether every label that is known is right."""
        rows = by_text("labels", y.toarray() if hasattr(y, "toarray") else y)
        if self.as_lists:
            return [
                row is None or {*(row if isinstance(row, list | set) else [row])} == {*ours}
                for row, ours in zip(rows, predicted, strict=True)
            ]
        rows = [[*map(row.get, self.targets)] if isinstance(row, dict) else row for row in rows]
        return [
            all(a is None or a == b for a, b in zip(*pair, strict=True))
            for pair in zip(rows, predicted, strict=True)
        ]
