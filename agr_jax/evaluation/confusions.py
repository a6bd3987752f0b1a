"""Which classes a model gets wrong, and what it takes them for. These scores need verdicts alone.

`choices` and `labels` are [N, A] classes, and a label is -1 where it is unknown. A `target` of None stands
for all the labels of multi-label data.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from agr_jax.core.facts import labels_of
from agr_jax.evaluation import label_scores
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.results import Result

Scores = dict[str, Any]
Confusion = tuple[str | None, str | None]  # the label, and what it was taken for

NO_LABEL = "(no label)"  # People read this for the None in a confusion.
MOST_LISTED = 10  # A terminal and a model card list this many confusions of a target.
_HEADLINE = {
    "accuracy": "Accuracy",
    "commonest_accuracy": "… the commonest class",
    "balanced_accuracy": "Balanced accuracy",
    "label_f1": "Label F1",
}


def verdicts_of(explainer: Explainer, results: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
    """The `choices` and the `labels` of the results."""
    documents = [result.document for result in results]
    return np.array([result.choices for result in results]), labels_of(documents, explainer.targets)


def _exchanged(choices: np.ndarray, labels: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs each label that one text missed with each that it wrongly got. -1 stands in if there is none."""
    missed, added = (np.flatnonzero((labels == truth) & (choices != truth)).tolist() for truth in (1, 0))
    return product(missed or [-1], added or [-1])


def rows_of_each(
    explainer: Explainer, target: int | None, choices: np.ndarray, labels: np.ndarray
) -> dict[Confusion, list[int]]:
    """The rows of each confusion. The commonest comes first, and ties are in the order of the classes."""
    wrong, found = (labels >= 0) & (choices != labels), defaultdict(list)
    if target is None:
        names = [*explainer.target_names, None]
        for row in np.flatnonzero(wrong.any(axis=1)).tolist():
            for pair in _exchanged(choices[row], labels[row]):
                found[pair].append(row)
    else:
        names = [*explainer.targets[target].classes, None]  # An outside model may answer with no class.
        for row in np.flatnonzero(wrong[:, target]).tolist():
            found[labels[row, target], min(choices[row, target], len(names) - 1)].append(row)
    order = sorted(found, key=lambda pair: (-len(found[pair]), pair))
    return {(names[label], names[chosen]): found[label, chosen] for label, chosen in order}


def _of_classes(names: Sequence[str], counts: np.ndarray, rows: Mapping[Confusion, Sequence[int]]) -> Scores:
    """`classes` from their [3, C] `class_counts`, and `confusions` from the rows of each."""
    classes = {
        name: {
            "examples": examples,
            "predicted": predicted,
            "precision": right / predicted if predicted else None,
            "recall": right / examples if examples else None,
            "f1": 2 * right / max(predicted + examples, 1),
        }
        for name, (right, predicted, examples) in zip(names, counts.T.tolist(), strict=True)
    }
    listed = [{"label": label, "predicted": other, "count": len(own)} for (label, other), own in rows.items()]
    return {"classes": classes, "confusions": listed}


def of_target(explainer: Explainer, target: int, choices: np.ndarray, labels: np.ndarray) -> Scores:
    """One target's scores on the rows that have its label. It is empty if none has."""
    known, classes = labels[:, target] >= 0, explainer.targets[target].classes
    if not known.any():
        return {}
    chosen, given = choices[known, target], labels[known, target]
    counts = label_scores.class_counts(chosen, given, len(classes))
    return {
        "labelled": len(given),
        **label_scores.scores(chosen, given, explainer.multi_label),
        "commonest_class": classes[int(np.bincount(given).argmax())],
        "commonest_accuracy": label_scores.of_guessing(given)["commonest_accuracy"],
        **_of_classes(classes, counts, rows_of_each(explainer, target, choices, labels)),
    }


def across_labels(explainer: Explainer, choices: np.ndarray, labels: np.ndarray) -> Scores:
    """For multi-label data: `classes` and `confusions`, with each label as a class."""
    if not (explainer.multi_label and (labels >= 0).any()):
        return {}
    given, chosen = labels == 1, (choices == 1) & (labels >= 0)
    counts = np.stack([given & chosen, chosen, given]).sum(axis=1)
    return _of_classes(explainer.target_names, counts, rows_of_each(explainer, None, choices, labels))


def to_record(explainer: Explainer, choices: np.ndarray, labels: np.ndarray) -> Scores:
    """The part of `agr evaluate`'s scores that a folder keeps. It holds counts and class names, no text."""
    every = enumerate(explainer.targets)
    each = {name: own for a, (name, *_) in every if (own := of_target(explainer, a, choices, labels))}
    if not (each and explainer.target_names):
        return each.get("", {})
    means = {key: statistics.fmean(own[key] for own in each.values()) for key in _HEADLINE}
    labelled = int((labels >= 0).any(axis=1).sum())
    return {"labelled": labelled, **means, **across_labels(explainer, choices, labels), "targets": each}


def headline(scores: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Recorded scores as the rows of a table, in the form of `History.held_out`."""
    rows = {**scores["targets"], "(mean)": scores} if "targets" in scores else {"All classes": scores}
    return {name: {title: own[key] for key, title in _HEADLINE.items()} for name, own in rows.items()}


def by_column(scores: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The parts of the scores that have `classes` and `confusions`: each label column's, or "" for all."""
    each = {"": scores} if "classes" in scores else scores.get("targets", {})
    return {name: own for name, own in each.items() if "classes" in own}


def worst_first(classes: Mapping[str, Scores]) -> list[tuple[str, Scores]]:
    """The classes by rising F1. Those that neither occur nor are predicted have none, and come last."""
    each = [
        (name, own if own["examples"] or own["predicted"] else own | {"f1": None})
        for name, own in classes.items()
    ]
    return sorted(each, key=lambda pair: np.inf if pair[1]["f1"] is None else pair[1]["f1"])


def commonest(scores: Mapping[str, Any]) -> list[tuple[str, str, int]]:
    """The first confusions of one column as the rows of a table: the label, the prediction and the count."""
    listed = scores["confusions"][:MOST_LISTED]
    return [(each["label"] or NO_LABEL, each["predicted"] or NO_LABEL, each["count"]) for each in listed]
