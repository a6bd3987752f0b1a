"""Several targets. A step sees a text with one of them, which is a task of one label again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy.special import expit

from agr_jax.core.records import Aims, Target
from agr_jax.tasks.single_label import SingleLabel

_SHIFTS, _BLUR = np.linspace(-6, 6, 121), 0.25


def columns_of(class_counts: Sequence[int]) -> list[slice]:
    """Where each target's classes are, among those of all targets side by side."""
    return [slice(*edges) for edges in pairwise(accumulate(class_counts, initial=0))]


def best_shifts(margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[A]: what to add to each label's [N, A] log-odds, so that 0 is its threshold of the best F1.

    A row near a threshold counts in part, or the few dev rows of a rare label would decide it alone.
    """
    shifts = np.zeros(labels.shape[1])
    for target, (margin, label) in enumerate(zip(margins.T, labels.T, strict=True)):
        if label.max() > 0:
            present = expit((margin[label >= 0] + _SHIFTS[:, None]) / _BLUR)
            f1 = present @ label[label >= 0] / (present.sum(axis=1) + np.sum(label > 0))
            shifts[target] = _SHIFTS[f1.argmax()]
    return shifts


class MultiLabel(SingleLabel):
    """Whether a text has one of many labels. Most have not, so `label_f1` is the F1 of those that do."""

    def scores(self, probabilities: np.ndarray, label: np.ndarray) -> dict[str, float]:
        return super().scores(probabilities, label) | {"label_f1": self.class_f1(probabilities, label)[1]}


@dataclass(frozen=True, eq=False)
class TargetDraws:
    """Draws a target for each text of a batch, so that every class of every target comes equally often."""

    targets: Sequence[Target]
    labels: np.ndarray  # [N, A], of the training texts

    @cached_property
    def _class_weights(self) -> np.ndarray:
        """[A, C + 1]. The last is 0, for the label -1."""
        table = np.zeros((len(self.targets), 1 + max(len(each.counts) for each in self.targets)), np.float32)
        for row, (*_, counts) in zip(table, self.targets, strict=True):
            row[: len(counts)] = 1 / np.multiply(counts, len(counts))
        return table

    def text_weights(self) -> np.ndarray:
        each = zip(self._class_weights, self.labels.T, strict=True)
        return sum((weights[label] for weights, label in each), np.zeros(len(self.labels)))

    def drawn(self, labels: np.ndarray, random: np.random.Generator) -> Aims:
        """For a batch's [B, A] labels."""
        weights = self._class_weights[np.arange(len(self.targets)), labels]
        target = np.argmax(weights / random.exponential(size=weights.shape), axis=1).astype(np.int32)
        return Aims(target, labels.astype(np.int32), weights / weights.sum(axis=1, keepdims=True))
