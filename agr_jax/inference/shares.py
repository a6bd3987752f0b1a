"""The table from a threshold to the share of tokens that it selects."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from agr_jax.core.levels import LEVELS

_STORED_ROWS = 2001  # A stored table keeps the thresholds nearest to this many evenly spaced shares.


class ShareTable(NamedTuple):
    thresholds: np.ndarray  # falling levels; a token is selected at or above one
    totals: np.ndarray  # how many tokens each selects, up to a factor

    @classmethod
    def empty(cls) -> "ShareTable":
        return cls(np.array([LEVELS]), np.zeros(1))

    def with_more(self, priorities: Iterable[np.ndarray]) -> "ShareTable":
        """The table with more texts counted in. It never has more rows than there are levels."""
        levels = np.concatenate([self.thresholds, *priorities])
        counts = np.ones(len(levels))
        counts[: len(self.totals)] = np.diff(self.totals, prepend=0)
        rising, places = np.unique(levels, return_inverse=True)
        return ShareTable(rising[::-1], np.bincount(places, counts)[::-1].cumsum())

    @property
    def shares(self) -> np.ndarray:
        return self.totals / (self.totals[-1] or 1)

    def threshold(self, sparsity: float) -> int:
        """The threshold whose share is nearest to the sparsity."""
        return int(self.thresholds[np.argmin(np.abs(self.shares - sparsity))])

    def thinned(self) -> "ShareTable":
        """Few enough rows for a checkpoint: the nearest to every twentieth of a percent."""
        above = np.searchsorted(self.shares, np.linspace(0, 1, _STORED_ROWS))
        rows = np.unique(np.clip(np.concatenate([above - 1, above]), 0, len(self.totals) - 1))
        return ShareTable(self.thresholds[rows], self.totals[rows])
