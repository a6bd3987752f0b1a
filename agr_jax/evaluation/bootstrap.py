"""Scores that can be resampled by text, and the paired bootstrap test of a difference between two."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_ROUNDS = 20  # Resamples are drawn in rounds, so that a large test set needs little memory.
_RESAMPLES_A_ROUND = 100
_ENDS = 0.025, 0.975  # the quantiles that bound a 95% interval

# One run's part of a score: for each target, [N, G, 3] counts of what is right, predicted and wanted.
# The score is the mean over the targets of the mean F1 of the G groups that occur.
Tally = Sequence[np.ndarray]


class Spread(NamedTuple):
    """The mean and spread of one score over the seeds."""

    mean: float
    sd: float | None  # the sample standard deviation; None for a single run
    values: list[float]

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(statistics.fmean(values), statistics.stdev(values) if values[1:] else None, values)


class Difference(NamedTuple):
    difference: float
    low: float  # the lower end of the 95% interval
    high: float
    p: float  # two-sided


def resampled(tally: Tally, weights: np.ndarray) -> np.ndarray:
    """[R]: the score when each text counts as often as a row of the [R, N] weights says."""
    each = []
    for counts in tally:
        right, predicted, wanted = np.moveaxis(np.tensordot(weights, counts, 1), -1, 0)
        both = predicted + wanted
        each.append((2 * right / both.clip(1)).sum(axis=1) / np.count_nonzero(both, axis=1).clip(1))
    return np.mean(each, axis=0)


def value(tally: Tally) -> float:
    return float(resampled(tally, np.ones((1, len(tally[0]))))[0])


def _weights(random: np.random.Generator, texts: int) -> Iterator[np.ndarray]:
    """For each round, [R, N]: how often each resample has each text."""
    for _ in range(_ROUNDS):
        yield random.multinomial(texts, np.full(texts, 1 / texts), _RESAMPLES_A_ROUND).astype(float)


def interval(tally: Tally) -> tuple[float, float]:
    """The score's 95% interval over the texts. The same input gives the same one."""
    found = [resampled(tally, weights) for weights in _weights(np.random.default_rng(0), len(tally[0]))]
    low, high = np.quantile(found, _ENDS)
    return float(low), float(high)


def paired_test(first: Sequence[Tally], second: Sequence[Tally]) -> Difference:
    """The mean over the seeds of `second`, less that of `first`. The same input gives the same result.

    Each resample draws the texts once for both, and each side's seeds anew.
    """
    random, texts, found = np.random.default_rng(0), len(first[0][0]), []

    def mean_of_drawn_seeds(seeds: Sequence[Tally], weights: np.ndarray) -> np.ndarray:
        scores = np.stack([resampled(tally, weights) for tally in seeds], axis=1)
        return np.take_along_axis(scores, random.integers(len(seeds), size=scores.shape), axis=1).mean(axis=1)

    for weights in _weights(random, texts):
        found.append(mean_of_drawn_seeds(second, weights) - mean_of_drawn_seeds(first, weights))
    differences = np.concatenate(found)
    low, high = np.quantile(differences, _ENDS)
    against = min(np.sum(differences <= 0), np.sum(differences >= 0))
    observed = np.mean([*map(value, second)]) - np.mean([*map(value, first)])
    p = min(1, 2 * (against + 1) / (len(differences) + 1))
    return Difference(*map(float, (observed, low, high, p)))
