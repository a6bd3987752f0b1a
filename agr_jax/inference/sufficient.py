"""Growing each text's rationale until it is enough."""

from collections.abc import Sequence

import numpy as np

from agr_jax.inference.predictor import Reading

_GROWTH = 1.25  # each size that is tried is at least this many times the one before
_LEAST_TRIED = 16  # a pass over fewer rationales than this takes as long
_SURE = 4.0  # no rationale needs a larger margin: odds of 55 to 1


def thresholds(priorities: np.ndarray, first: int) -> list[int]:
    """Falling, from `first` to the one that selects the whole text."""
    levels, counts = np.unique(np.minimum(priorities, first), return_counts=True)
    found, last = [], 0
    for level, size in zip(levels[::-1].tolist(), counts[::-1].cumsum().tolist(), strict=True):
        if size >= _GROWTH * last or size == len(priorities):
            found.append(level)
            last = size
    return found or [first]


def margins(verdicts: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The log-odds of each row's class against the likeliest other, from [..., N, C] verdicts."""
    own = np.arange(verdicts.shape[-1]) == classes[:, None]
    return verdicts[..., own] - np.where(own, -np.inf, verdicts).max(axis=-1)


def grown(
    reading: Reading, whole: np.ndarray, priorities: Sequence[np.ndarray], first: int, demand: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each text's first rationale that is enough, and the [N, C] verdicts on those rationales.

    One is enough if it gets the class of the `whole` text's verdict, by `demand` times that verdict's margin.
    That must also hold with the classes weighed equally, or any word would do for a common class. The whole
    text is always enough.
    """
    classes = whole.argmax(axis=1)
    frequencies = np.broadcast_to(reading.predictor.frequencies(reading.texts.targets), whole.shape)
    leanings = np.multiply.outer([0, 1], frequencies)
    of_whole = margins(whole - leanings, classes)
    needed = np.where(of_whole >= 0, demand * np.minimum(of_whole, _SURE), -np.inf)
    masks, verdicts = [np.ones(len(each), bool) for each in priorities], whole.copy()
    untried = {row: thresholds(each, first)[:-1] for row, each in enumerate(priorities)}
    while untried := {row: levels for row, levels in untried.items() if levels}:
        at_once = max(1, _LEAST_TRIED // len(untried))
        tried = [(row, priorities[row] >= level) for row, left in untried.items() for level in left[:at_once]]
        untried = {row: left[at_once:] for row, left in untried.items()}
        rows = np.array([row for row, _ in tried])
        found = reading.verdicts([mask for _, mask in tried], rows)
        for index in np.flatnonzero(
            (margins(found - leanings[:, rows], classes[rows]) > needed[:, rows]).all(axis=0)
        ):
            row, mask = tried[index]
            if untried.pop(row, None) is not None:
                masks[row], verdicts[row] = mask, found[index]
    return masks, verdicts
