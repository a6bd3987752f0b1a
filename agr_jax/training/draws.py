"""How often training draws each text, and for which target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agr_jax.core.arrays import BatchTargets
from agr_jax.core.facts import Target


@dataclass(frozen=True, eq=False)
class TargetDraws:
    """Draws each text's target, so that every class of every target comes equally often."""

    targets: Sequence[Target]

    @cached_property
    def _class_weights(self) -> np.ndarray:
        """[A, C + 1] weights of the classes. The last column is 0, for the unknown label -1."""
        table = np.zeros((len(self.targets), 1 + max(len(each.classes) for each in self.targets)), np.float32)
        for row, target in zip(table, self.targets, strict=True):
            row[: len(target.classes)] = 1 / (target.frequencies * len(target.classes))
        return table

    def text_weights(self, labels: np.ndarray) -> np.ndarray:
        """[N]: how often to draw each text, up to a factor, from the [N, A] labels."""
        if not self.targets[0].name:
            return 1 / self.targets[0].frequencies[labels[:, 0]]
        each = zip(self._class_weights, labels.T, strict=True)
        return sum((weights[label] for weights, label in each), np.zeros(len(labels)))

    def __call__(self, labels: np.ndarray, random: np.random.Generator) -> BatchTargets | None:
        """Draws a target for each row of a batch's [B, A] labels. It is None for a single label."""
        if not self.targets[0].name:
            return None
        weights = self._class_weights[np.arange(len(self.targets)), labels]
        target = np.argmax(weights / random.exponential(size=weights.shape), axis=1).astype(np.int32)
        return BatchTargets(target, labels.astype(np.int32), weights / weights.sum(axis=1, keepdims=True))
