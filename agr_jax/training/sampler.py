"""The batch of each training step."""

from collections.abc import Callable
from functools import cached_property

import jax
import numpy as np

from agr_jax.core.arrays import Batch, BatchTargets
from agr_jax.core.packing import GAP, token_slots
from agr_jax.core.strata import Strata
from agr_jax.core.text.texts import EncodedTexts

# These fill a CPU's vector registers. Other counts multiply at half the speed.
_FAST_LANE_COUNTS = (1, 4, 8, 16, 32, 48, 64)
_LANES_A_STEP_COSTS = 11  # A GRU step has a fixed cost, which equals that of this many lanes.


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
        strata, devices = self.strata, self._devices
        count, steps = 0, strata.width
        if self._texts.inputs is None and jax.default_backend() == "cpu":  # A GRU reads the lanes, on a CPU.
            shapes = [(count, strata.width_for(count, devices, GAP)) for count in _FAST_LANE_COUNTS]
            count, steps = min(shapes, key=lambda shape: (shape[0] + _LANES_A_STEP_COSTS) * shape[1])
        lanes = strata.lanes(devices, GAP, steps, count)
        return token_slots(lanes, strata.bounds, len(lanes), strata.width, steps)

    def batch(self, step: int) -> Batch:
        rows, draw = self.strata.rows(step), self._draw_targets
        # The 1 keeps this key apart from those of Strata.
        random = np.random.default_rng([*self._key, step, 1])
        targets = draw(self._texts.labels[rows], random) if draw else None
        return self._texts.padded(rows, self.strata.width, targets)._replace(lanes=self._lanes)
