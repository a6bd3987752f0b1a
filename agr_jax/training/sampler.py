"""The batch of each training step."""

from collections.abc import Callable

import numpy as np

from agr_jax.core.arrays import Batch, BatchTargets
from agr_jax.text.texts import MOST_BUCKETS, Texts, bucket_widths

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Sampler:
    """Batches that draw each text by its weight, as a function of the seed, the stage and the step.

    There is no iterator state, so resuming needs the step alone. The bucket does not depend on the seed,
    so the members of a sweep share shapes. `cheap_padding` changes a batch's width and never its texts.
    """

    def __init__(
        self,
        texts: Texts,
        weights: np.ndarray,
        batch_size: int,
        seed: int,
        stage: int,
        cheap_padding: bool = False,
        draw_targets: Callable[[np.ndarray, np.random.Generator], BatchTargets | None] | None = None,
    ) -> None:
        self._draw_targets = draw_targets
        self._texts, self._batch_size, self._key = texts, batch_size, (seed, stage)
        self.widths = bucket_widths(texts.extents, batch_size)
        self._padded_widths = bucket_widths(texts.extents, batch_size, cheap_padding)
        self._weights = weights
        self._buckets = np.searchsorted(self.widths, texts.extents)
        self._sizes = np.bincount(self._buckets)
        self._edges = np.cumsum(np.bincount(self._buckets, self._weights))[:-1] / self._weights.sum()
        self._schedule = self._visits = np.zeros(0, np.int64)
        self._passes: dict[int, tuple[int, np.ndarray]] = {}

    def rows(self, step: int) -> tuple[np.ndarray, int]:
        """The rows of a step's batch, and its width."""
        if step >= len(self._schedule):
            self._plan(2 * step + 1024)
        bucket = int(self._schedule[step])
        drawn = self._visits[step] * self._batch_size + np.arange(self._batch_size)
        numbers, places = np.divmod(drawn, self._sizes[bucket])
        rows = [self._pass(bucket, int(number))[places[numbers == number]] for number in np.unique(numbers)]
        return np.concatenate(rows), self.widths[bucket]

    def batch(self, step: int) -> Batch:
        rows, least = self.rows(step)
        draw, texts = self._draw_targets, self._texts
        random = np.random.default_rng([*self._key, MOST_BUCKETS, step])
        targets = draw(texts.labels[rows], random) if draw else None
        return texts.padded(rows, next(width for width in self._padded_widths if width >= least), targets)

    def _plan(self, steps: int) -> None:
        # Multiples of the golden ratio visit each bucket in proportion over any stretch of steps.
        self._schedule = np.searchsorted(self._edges, (np.arange(steps) * _GOLDEN_RATIO + 0.5) % 1)
        self._visits = np.zeros(steps, np.int64)
        for bucket in range(len(self.widths)):
            chosen = self._schedule == bucket
            self._visits[chosen] = np.arange(chosen.sum())

    def _pass(self, bucket: int, number: int) -> np.ndarray:
        """One shuffled pass over a bucket, in which each row comes as often as its weight says."""
        if bucket not in self._passes or self._passes[bucket][0] != number:
            random = np.random.default_rng([*self._key, bucket, number])
            rows = random.permutation(np.flatnonzero(self._buckets == bucket))
            ends = np.cumsum(self._weights[rows])
            marks = (np.arange(len(rows)) + random.random()) * ends[-1] / len(rows)
            self._passes[bucket] = number, random.permutation(rows[np.searchsorted(ends[:-1], marks)])
        return self._passes[bucket][1]
