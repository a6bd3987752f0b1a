"""A rationale that holds a good part of the evidence, and is then grown until it gives the label alone."""

from collections.abc import Sequence

import numpy as np

from agr_jax.core import program_cache
from agr_jax.inference.protocol import Masks
from agr_jax.inference.removals import LogitsOf

_SPANS_TRIED, _FIRST_STEP, _FASTER = 3, 0.25, 1.5  # a step is a share of the rationale, and rises
_REWARDS_AT_ONCE = 256  # one shape, so one compilation


def first_mask(priorities: np.ndarray) -> np.ndarray:
    """The best tokens: 3 of 12, 5 of 25, 17 of 150, 62 of 800.

    The number does not go by the evidence. That is more scattered for some labels than for others, and a
    rationale's size alone would then tell its label.
    """
    if not (count := len(priorities)):
        return np.zeros(0, bool)
    return priorities >= np.sort(priorities)[-max(1, round(max(count**0.7 / 2, count / 13)))]


def margins(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The log-odds of each row's class against the likeliest other, from [..., N, C] logits."""
    own = np.arange(logits.shape[-1]) == classes[:, None]
    return logits[..., own] - np.where(own, -np.inf, logits).max(axis=-1)


def _next_spans(priorities: np.ndarray, mask: np.ndarray, step: float, reads: float) -> list[np.ndarray]:
    """The mask with each of the next best few sets of tokens. Equal priorities stay together.

    With few `reads` left, it tries one set, and hurries so as to end at the whole text, which is known.
    """
    if not reads:
        return [np.ones_like(mask)]
    found: list[np.ndarray] = []
    left, count = ~mask, _SPANS_TRIED if reads > 2 * _SPANS_TRIED else 1
    size = max(1, round(mask.sum() * max(step, mask.mean() ** (-1 / (reads + 1)) - 1)))
    while left.any() and len(found) < count:
        span = left & (priorities >= np.sort(priorities[left])[-min(size, left.sum())])
        found.append(mask | span)
        left &= ~span
    return found


def _rewards(*arguments: np.ndarray) -> np.ndarray:
    from agr_jax.rewards import causal_reward  # here, since predicting needs none of its imports

    count, found = len(arguments[0]), []
    with program_cache.borrowed():
        for start in range(0, count, _REWARDS_AT_ONCE):
            rows = np.minimum(np.arange(start, start + _REWARDS_AT_ONCE), count - 1)
            found.append(causal_reward(*(each[rows] for each in arguments)))  # type: ignore[arg-type]
    return np.concatenate(found)[:count]


def compile_reward(classes: int) -> None:
    """Or the first rationale that has to grow waits for that."""
    _rewards(*np.zeros((3, 1, classes)), np.zeros(1, int))


def grown(
    logits_of: LogitsOf,
    whole: np.ndarray,
    classes: np.ndarray,
    corrections: np.ndarray,
    priorities: Sequence[np.ndarray],
    firsts: Masks,
    reads: np.ndarray | float = np.inf,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each text's rationale, and the [N, C] logits from it alone.

    While a rationale does not get its class, a few spans are tried and the one of the highest reward (Eq. 7)
    joins it. The whole text is always enough. A class that the whole text does not get is not grown for.

    Args:
        whole: [N, C] logits of the whole texts.
        corrections: [L, N, C], each added to the logits in turn. The first decides the verdict, and a
            rationale must get its class under every one that leaves the whole text that class.
        priorities: each text's spans are tried from the highest down.
        firsts: the masks to start from.
        reads: [N] the most masks to try beyond those.
    """
    holds = margins(whole + corrections, classes) >= 0
    masks, rows, step = [*firsts], np.arange(len(whole)), _FIRST_STEP
    logits, left = logits_of(rows, masks), np.zeros(len(rows)) + reads
    while True:
        lacking = (margins(logits[rows] + corrections[:, rows], classes[rows]) <= 0) & holds[:, rows]
        rows = rows[lacking.any(axis=0) & holds[0, rows] & [not masks[row].all() for row in rows]]
        if not len(rows):
            return masks, logits
        tried = [_next_spans(priorities[row], masks[row], step, left[row]) for row in rows]
        left[rows] -= [*map(len, tried)]
        owners, candidates = np.repeat(rows, [*map(len, tried)]), [mask for each in tried for mask in each]
        found, shift = logits_of(owners, candidates), corrections[0, owners]
        rewards = _rewards(whole[owners] + shift, logits[owners] + shift, found + shift, classes[owners])
        for index in np.argsort(rewards, kind="stable"):  # a row's best comes last
            masks[owners[index]], logits[owners[index]] = candidates[index], found[index]
        step *= _FASTER
