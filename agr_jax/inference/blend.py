"""A weighted sum of scorers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agr_jax.core.facts import Target, log_frequencies
from agr_jax.inference.evidence import evidence_of
from agr_jax.inference.protocol import Aim, Documents, Masks, Scorer


@dataclass(frozen=True, eq=False)
class Blend:
    """Sums its parts' logits. Each part's `weights` are [folds, A], as in `calibration.py`, or else 1."""

    parts: Mapping[str, Scorer]
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    typicality: Callable[[Documents], np.ndarray] | None = None  # as `calibration.typicality_of` takes it

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        return self.summed(
            {name: part(documents, masks) for name, part in self.parts.items()}, documents.folds
        )

    def evidence(self, documents: Documents, targets: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        each = []
        for name, part in self.parts.items():
            factors = self.weights[name][documents.folds, targets, None] if self.weights else 1
            each.append(evidence_of(part, documents, targets, factors * directions))
        return [np.sum(own, axis=0) for own in zip(*each, strict=True)]

    def read_ahead(self, documents: Documents, target: int, aim: Aim) -> None:
        """Tells the head which evidence will be asked for, given its logits. The other parts read first."""
        head: Any = self.parts.get("head")
        if not hasattr(head, "read_ahead"):
            return
        others = documents.prepared(self._of_others)

        def of_head(own: Documents, logits: np.ndarray) -> np.ndarray:
            every = {name: each[own.rows] for name, each in others.items()} | {"head": logits}
            factors = self.weights["head"][own.folds, target, None] if self.weights else 1
            return factors * aim(own, self.summed(every, own.folds))

        head.read_ahead(documents, target, of_head)

    def _of_others(self, documents: Documents) -> dict[str, np.ndarray]:
        return {
            name: part(documents, documents.whole()) for name, part in self.parts.items() if name != "head"
        }

    def summed(self, logits: Mapping[str, np.ndarray], folds: np.ndarray) -> np.ndarray:
        """The weighted sum of the parts' [N, A, C] logits."""
        weights = {name: each[folds, :, None] for name, each in self.weights.items()}
        return sum((weights.get(name, 1.0) * logits[name] for name in sorted(logits)), np.zeros(1))


class Frequencies:
    """A scorer that knows only how common each class is. It corrects one that trained on balanced batches."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self._logits = log_frequencies(targets)

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        return np.broadcast_to(self._logits, (len(documents), *self._logits.shape))

    def evidence(self, documents: Documents, *_: np.ndarray) -> list[np.ndarray]:
        return [np.zeros(len(document.tokens)) for document in documents]
