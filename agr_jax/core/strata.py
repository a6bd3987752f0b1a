"""Draws training batches whose texts always fit the same lanes, so that a run compiles one shape."""

import math
from bisect import bisect_left

import numpy as np

from agr_jax.core.packing import Lanes, packed

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples spread the strata evenly over a batch's rows.
_WIDTH_STEP = 16  # Widths are rounded up to it, so that runs on similar data share their programs.
_LANE_STEP = 4  # Lanes' widths are rounded up to this finer step, since every slot of a lane costs time.


class Strata:
    """Draws texts by their weight, as a function of the key and the step, so resuming needs the step alone.

    The texts are sorted by length and cut into as many strata of equal weight as a batch has rows. Each row
    draws from one stratum. So every batch is a fair sample, and no row is ever longer than its `bounds`.
    """

    def __init__(
        self, lengths: np.ndarray, weights: np.ndarray, batch_size: int, key: tuple[int, ...]
    ) -> None:
        self._lengths, self._weights, self._key = lengths, weights, key
        self._steps_a_pass = math.ceil(len(lengths) / batch_size)
        # Each short stratum stands beside a long one, so that devices get equal work. An odd one is alone.
        shorter = np.argsort(np.argsort(np.arange(-(-batch_size // 2)) * _GOLDEN_RATIO % 1))
        self._strata = np.stack([shorter, batch_size - 1 - shorter], axis=1).ravel()
        self._strata = self._strata[np.sort(np.unique(self._strata, return_index=True)[1])]
        ends = np.minimum((self._strata + 1) / batch_size + 1e-9, 1)
        self.bounds = lengths[self._at(np.arange(len(lengths)), ends)]
        self._last_pass = -1, np.zeros(0, int)

    def _at(self, shuffled: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The texts at those shares of the total weight. Those of one length lie as in `shuffled`."""
        order = shuffled[np.argsort(self._lengths[shuffled], kind="stable")]
        ends = np.cumsum(self._weights[order], dtype=float)
        return order[np.searchsorted(ends[:-1], shares * ends[-1])]

    def rows(self, step: int) -> np.ndarray:
        number, place = divmod(step, self._steps_a_pass)
        if self._last_pass[0] != number:
            random = np.random.default_rng([*self._key, number])
            shuffled, count = random.permutation(len(self._lengths)), self._steps_a_pass * len(self._strata)
            # Systematic sampling: evenly spaced points draw each text as often as its weight says.
            drawn = self._at(shuffled, (np.arange(count) + random.random()) / count)
            self._last_pass = number, random.permuted(drawn.reshape(len(self._strata), -1), axis=1)
        return self._last_pass[1][self._strata, place]

    @property
    def width(self) -> int:
        return _WIDTH_STEP * math.ceil(max(self.bounds.max(), 1) / _WIDTH_STEP)

    def lanes(self, devices: int, gap: int, width: int = 0, least: int = 0) -> Lanes:
        """The rows in each lane. Each device gets as many lanes as the others, with its own rows alone."""
        shares = np.arange(len(self.bounds)).reshape(devices, -1)
        each = [
            [own[lane].tolist() for lane in packed(self.bounds[own], width or self.width, gap)]
            for own in shares
        ]
        return [lane for own in each for lane in own + [[]] * (max(least, *map(len, each)) - len(own))]

    def width_for(self, lanes: int, devices: int, gap: int) -> int:
        """The least width at which each device's rows fit in so many lanes."""
        widths = range(self.width, self.width + int(np.sum(self.bounds + gap)) + _LANE_STEP, _LANE_STEP)
        return widths[
            bisect_left(widths, True, key=lambda w: len(self.lanes(devices, gap, w)) <= lanes * devices)
        ]
