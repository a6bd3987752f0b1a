"""The batch of each training step: which texts are drawn, and for which target."""

from collections.abc import Sequence
from functools import cached_property

import jax
import numpy as np

from agr_jax.core.arrays import Batch, BatchTargets
from agr_jax.core.facts import Target
from agr_jax.core.packing import GAP, token_slots
from agr_jax.core.strata import Strata
from agr_jax.core.text.texts import EncodedTexts

# These fill a CPU's vector registers. Other counts multiply at half the speed.
_FAST_LANE_COUNTS = (1, 4, 8, 16, 32, 48, 64)
_LANES_A_STEP_COSTS = 11  # A GRU step has a fixed cost, which equals that of this many lanes.


def _class_weights(targets: Sequence[Target]) -> np.ndarray:
    """[A, C + 1] weights with which every class of every target comes equally often. Label -1 gets 0."""
    table = np.zeros((len(targets), 1 + max(len(each.classes) for each in targets)), np.float32)
    for row, target in zip(table, targets, strict=True):
        row[: len(target.classes)] = 1 / (target.frequencies * len(target.classes))
    return table


def text_weights(targets: Sequence[Target], labels: np.ndarray) -> np.ndarray:
    """[N]: how often to draw each text, up to a factor, from the [N, A] labels."""
    if not targets[0].name:
        return 1 / targets[0].frequencies[labels[:, 0]]
    each = zip(_class_weights(targets), labels.T, strict=True)
    return sum((weights[label] for weights, label in each), np.zeros(len(labels)))


class Sampler:
    """Batches of one shape, which the members of a sweep share. Its texts do not depend on `devices`."""

    def __init__(
        self,
        texts: EncodedTexts,
        weights: np.ndarray,
        batch_size: int,
        seed: int,
        stage: int,
        devices: int = 1,
        targets: Sequence[Target] = (),
    ) -> None:
        self._texts, self._key, self._devices = texts, (seed, stage), devices
        self._class_weights = _class_weights(targets) if targets and targets[0].name else None
        self.strata = Strata(texts.extents, weights, batch_size, self._key)

    @cached_property
    def _lanes(self) -> np.ndarray:
        strata, devices = self.strata, self._devices
        count, steps = 0, strata.width
        if self._texts.inputs is None and jax.default_backend() == "cpu":  # A GRU reads the lanes, on a CPU.
            shapes = [(count, strata.width_for(count, devices, GAP)) for count in _FAST_LANE_COUNTS]
            count, steps = min(shapes, key=lambda shape: (shape[0] + _LANES_A_STEP_COSTS) * shape[1])
        lanes = strata.lanes(devices, GAP, steps, count)
        return token_slots(lanes, strata.bounds, len(lanes), strata.width, steps)

    def drawn_targets(self, labels: np.ndarray, step: int) -> BatchTargets | None:
        """Draws a target for each row of a batch's [B, A] labels. It is None for a single label."""
        if self._class_weights is None:
            return None
        random = np.random.default_rng([*self._key, step, 1])  # The 1 keeps it apart from Strata's keys.
        weights = self._class_weights[np.arange(labels.shape[1]), labels]
        target = np.argmax(weights / random.exponential(size=weights.shape), axis=1).astype(np.int32)
        return BatchTargets(target, labels.astype(np.int32), weights / weights.sum(axis=1, keepdims=True))

    def batch(self, step: int) -> Batch:
        rows = self.strata.rows(step)
        targets = self.drawn_targets(self._texts.labels[rows], step)
        return self._texts.padded(rows, self.strata.width, targets)._replace(lanes=self._lanes)
