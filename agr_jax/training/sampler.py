"""The batch of each training step."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from agr_jax.core.arrays import Batch, BatchTargets
from agr_jax.core.packing import GAP, token_slots
from agr_jax.core.strata import Strata
from agr_jax.text.texts import Texts


class Sampler:
    """Batches of one shape, which the members of a sweep share. Its texts do not depend on `devices`."""

    def __init__(
        self,
        texts: Texts,
        weights: np.ndarray,
        batch_size: int,
        seed: int,
        stage: int,
        devices: int = 1,
        draw_targets: Callable[[np.ndarray, np.random.Generator], BatchTargets | None] | None = None,
    ) -> None:
        self._texts, self._key, self._devices, self._draw_targets = (
            texts,
            (seed, stage),
            devices,
            draw_targets,
        )
        self.strata = Strata(texts.extents, weights, batch_size, self._key)

    @cached_property
    def _lanes(self) -> np.ndarray:
        lanes = self.strata.lanes(self._devices, GAP)
        return token_slots(lanes, self.strata.bounds, len(lanes), self.strata.width)

    def batch(self, step: int) -> Batch:
        rows, draw = self.strata.rows(step), self._draw_targets
        random = np.random.default_rng([*self._key, step, 1])  # the 1 keeps it apart from the passes' keys
        targets = draw(self._texts.labels[rows], random) if draw else None
        return self._texts.padded(rows, self.strata.width, targets)._replace(lanes=self._lanes)
