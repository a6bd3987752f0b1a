"""A rationale that holds a good part of the evidence, and is then grown until it gives the label alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agr_jax.core import causal
from agr_jax.inference.calibration import log_softmax
from agr_jax.inference.protocol import Masks
from agr_jax.inference.removals import LogitsOf
from agr_jax.inference.spans import Shape, spread

_SPANS_TRIED = 3  # This many spans compete in each round of growth.
_FIRST_STEP = 0.25  # In the first round, a span has this share of the rationale's tokens.
_FASTER = 1.5  # That share rises by this factor each round, so that a long text needs few rounds.
_SLIGHT = 0.05  # Evidence below this share of the strongest is within the error of its estimate.
_FEW_WORDS = 3  # Even in a short text, this many words may back each other up.
_NOTHING = 1e-6  # A smaller change in log-odds is rounding.


class Order(NamedTuple):
    """The order in which one text's tokens join its rationale."""

    ranks: np.ndarray  # [T] The highest comes first. Only tokens that belong together share one.
    may_show: np.ndarray  # [T] Whether each token may be shown as a reason. The others come last.

    @classmethod
    def of(cls, priorities: np.ndarray, evidence: np.ndarray, shape: Shape, by_sentence: bool) -> "Order":
        """The order for one text. Tokens against the class, or far from any evidence, may not be shown."""
        units = shape.sentences if by_sentence else shape.units
        own = np.bincount(units, evidence)[units] if by_sentence and len(units) else evidence
        strongest = own.max(initial=0)
        has_support = strongest > max(_NOTHING, -_SLIGHT * own.min(initial=0))
        is_near_some = spread(np.abs(own), shape) > _NOTHING
        may_show = has_support & is_near_some & (own >= -_SLIGHT * strongest)
        keys = np.stack([-units, priorities, may_show])
        order, ranks = np.lexsort(keys), np.zeros(len(units), int)
        ranks[order[1:]] = np.diff(keys[:, order]).any(axis=0).cumsum()
        return cls(ranks, may_show)

    def first_mask(self, least: int = 1) -> np.ndarray:
        """The starting rationale, of the best tokens: 3 of 12, 5 of 25, 17 of 150, or 62 of 800.

        Its size depends on the text's length alone. Evidence is more scattered for some labels than for
        others, so a size that followed the evidence would give the label away.
        """
        count = len(self.ranks)
        return self._best(self.may_show, max(least, round(max(count**0.7 / 2, count / 13))))

    def deciding_mask(self, evidence: np.ndarray, shape: Shape) -> np.ndarray:
        """`first_mask` for a model that gives only labels. It has only words at which the label changed."""
        own = spread(evidence, shape, decay=0)
        return self.first_mask(_FEW_WORDS) & (own > _SLIGHT * own.max(initial=0))  # type: ignore[no-any-return]

    def _best(self, among: np.ndarray, size: int) -> np.ndarray:
        if not among.any():
            return among.copy()
        return among & (self.ranks >= np.sort(self.ranks[among])[-min(size, among.sum())])

    def next_masks(self, mask: np.ndarray, step: float, reads: float) -> list[np.ndarray]:
        """The candidates for the next round: the mask joined with each of the next best sets of tokens.

        With few `reads` left it tries one larger set, so that the last read covers all that may be shown.
        With none left it gives the whole text, whose answer is known.
        """
        if not reads:
            return [np.ones_like(mask)]
        left = self.may_show & ~mask if (self.may_show & ~mask).any() else ~mask
        taken, count = max(mask.sum(), 1), _SPANS_TRIED if reads > 2 * _SPANS_TRIED else 1
        hurried = ((mask | left).sum() / taken) ** (1 / reads) - 1
        size = len(mask) if reads == 1 else max(1, round(taken * max(step, hurried)))
        found: list[np.ndarray] = []
        while left.any() and len(found) < count:
            found.append(mask | (span := self._best(left, size)))
            left &= ~span
        return found


class Begun(NamedTuple):
    """The rationales that growth starts from."""

    masks: Masks
    logits: np.ndarray  # [N, C], from each alone
    rows: np.ndarray  # Only the rationales of these rows may grow.
    reads: np.ndarray  # [N] Each text may try this many more masks.


def margins(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The log-odds of each row's class against the likeliest other, from [..., N, C] logits."""
    own = np.arange(logits.shape[-1]) == classes[:, None]
    return logits[..., own] - np.where(own, -np.inf, logits).max(axis=-1)


def confirmed(
    logits_of: LogitsOf, whole: np.ndarray, classes: np.ndarray, orders: Sequence[Order], best: Masks
) -> list[Order]:
    """The orders, in which a best sentence that was passed over comes first if its class falls without it.

    A sure model hardly misses any one token, so the sum of a sentence's evidence can have the wrong sign.
    """
    found = [*orders]
    rows = np.flatnonzero([(mask & ~order.may_show).any() for mask, order in zip(best, orders, strict=True)])
    without = logits_of(rows, [~best[row] for row in rows.tolist()])
    for row in rows[margins(without, classes[rows]) < margins(whole[rows], classes[rows])]:
        ranks, may_show = found[row]
        found[row] = Order(np.where(best[row], len(ranks), ranks), may_show | best[row])
    return found


def _rewards(whole: np.ndarray, before: np.ndarray, after: np.ndarray, classes: np.ndarray) -> np.ndarray:
    of_class = (log_softmax(each)[np.arange(len(classes)), classes] for each in (whole, before, after))
    return causal.reward(causal.attribution(*of_class), after.argmax(axis=1) == classes)  # type: ignore[no-any-return]


def grown(
    logits_of: LogitsOf,
    whole: np.ndarray,
    classes: np.ndarray,
    corrections: np.ndarray,
    orders: Sequence[Order],
    begun: Begun,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each text's rationale, and the [N, C] logits from it alone.

    While a rationale does not get its class, a few spans are tried and the one of the highest reward (Eq. 7)
    joins it. The whole text is always enough.

    Args:
        whole: [N, C] logits of the whole texts.
        corrections: [L, N, C], each added to the logits in turn. The first decides the verdict. While it has
            tokens left that may be shown, a rationale must also get its class under every other one that
            leaves the whole text that class.
        orders: in which each text's spans are tried.
    """
    holds = margins(whole + corrections, classes) >= 0
    masks, logits, rows = [*begun.masks], begun.logits.copy(), begun.rows
    left, step = begun.reads.astype(float), _FIRST_STEP
    while len(rows):
        lacking = (margins(logits[rows] + corrections[:, rows], classes[rows]) <= 0) & holds[:, rows]
        lacking[1:] &= np.array([(orders[row].may_show & ~masks[row]).any() for row in rows], bool)
        rows = rows[lacking.any(axis=0) & holds[0, rows] & [not masks[row].all() for row in rows]]
        if not len(rows):
            break
        tried = [orders[row].next_masks(masks[row], step, left[row]) for row in rows]
        left[rows] -= [*map(len, tried)]
        owners, candidates = np.repeat(rows, [*map(len, tried)]), [mask for each in tried for mask in each]
        found, shift = logits_of(owners, candidates), corrections[0, owners]
        rewards = _rewards(whole[owners] + shift, logits[owners] + shift, found + shift, classes[owners])
        # A row's best candidate is written last, and so stays.
        for index in np.argsort(rewards, kind="stable"):
            masks[owners[index]], logits[owners[index]] = candidates[index], found[index]
        step *= _FASTER
    return masks, logits


def parted(levels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The levels, with those outside the mask lowered so that a threshold gives the mask."""
    if mask.all() or not mask.any():
        return levels
    levels = levels.clip(1)
    overlap = max(0, 1 + levels[~mask].max() - levels[mask].min())
    return np.where(mask, levels, (levels - overlap).clip(0))
