"""A rationale that holds a good part of the evidence, and is then grown until it gives the label alone.

A class such as `neutral` or `other` is what a model says when nothing points elsewhere. Its best words are
then arbitrary, and showing them as reasons would mislead. So such a verdict gets an empty rationale.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from agr_jax.core import causal
from agr_jax.core.facts import log_frequencies
from agr_jax.core.levels import RESOLUTION
from agr_jax.inference.calibration import log_softmax
from agr_jax.inference.decoders import Selections, in_units
from agr_jax.inference.evidence import log_odds
from agr_jax.inference.inquiry import Inquiry
from agr_jax.inference.protocol import Masks, Ranking
from agr_jax.inference.spans import Shape, ranking_of, spread, standardised

_SPANS_TRIED = 3  # This many spans compete in each round of growth.
_FIRST_STEP = 0.25  # In the first round, a span has this share of the rationale's tokens.
_FASTER = 1.5  # That share rises by this factor each round, so that a long text needs few rounds.
_SLIGHT = 0.05  # Evidence below this share of the strongest is within the error of its estimate.
_FEW_WORDS = 3  # Even in a short text, this many words may back each other up.
_TIE = 0.4  # Two sentences whose scores are this close both answer a query. It was chosen on dev claims.
_MOST_ANSWERS = 4  # Only this many of the best sentences may answer a query. Others have evidence by chance.
_UNMOVED = 0.1  # A query decides alone if its text moves the log-odds by less than this share.
_NOTHING = 1e-6  # A smaller change in log-odds is rounding.


class Order(NamedTuple):
    """The order in which one text's tokens join its rationale."""

    ranks: np.ndarray  # [T] The highest comes first. Only tokens that belong together share one.
    may_show: np.ndarray  # [T] Whether each token may be shown as a reason. The others come last.

    @classmethod
    def of(
        cls, priorities: np.ndarray, evidence: np.ndarray, shape: Shape, by_sentence: bool, most: int = 0
    ) -> "Order":
        """The order for one text. Tokens against the class, or far from any evidence, may not be shown.

        With `most`, nor may those that lack one of that many highest priorities.
        """
        units = shape.sentences if by_sentence else shape.units
        own = np.bincount(units, evidence)[units] if by_sentence and len(units) else evidence
        strongest = own.max(initial=0)
        has_support = strongest > max(_NOTHING, -_SLIGHT * own.min(initial=0))
        is_near_some = spread(np.abs(own), shape) > _NOTHING
        may_show = has_support & is_near_some & (own >= -_SLIGHT * strongest)
        if most:
            may_show &= np.isin(priorities, np.unique(priorities)[-most:])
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


def margins(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The log-odds of each row's class against the likeliest other, from [..., N, C] logits."""
    own = np.arange(logits.shape[-1]) == classes[:, None]
    return logits[..., own] - np.where(own, -np.inf, logits).max(axis=-1)


def confirmed(inquiry: Inquiry, orders: Sequence[Order], best: Masks) -> list[Order]:
    """The orders, in which a best sentence that was passed over comes first if it adds to its class.

    A sure model hardly misses any one token, so the sum of a sentence's evidence can have the wrong sign.
    Nor does it miss a sentence that others back up. So what the sentence adds to an empty text counts too.
    """
    found = [*orders]
    rows = np.flatnonzero([(mask & ~order.may_show).any() for mask, order in zip(best, orders, strict=True)])

    def lead(shown: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        masks = [shown(best[row]) for row in rows.tolist()]
        return margins(inquiry.logits(rows, masks), inquiry.classes[rows])

    to_the_rest = margins(inquiry.whole[rows], inquiry.classes[rows]) - lead(np.invert)
    to_nothing = lead(np.copy) - lead(np.zeros_like)
    for row in rows[to_the_rest + to_nothing.clip(0) > 0]:
        ranks, may_show = found[row]
        found[row] = Order(np.where(best[row], len(ranks), ranks), may_show | best[row])
    return found


def _rewards(whole: np.ndarray, before: np.ndarray, after: np.ndarray, classes: np.ndarray) -> np.ndarray:
    of_class = (log_softmax(each)[np.arange(len(classes)), classes] for each in (whole, before, after))
    return causal.reward(causal.attribution(*of_class), after.argmax(axis=1) == classes)  # type: ignore[no-any-return]


class Draft:
    """An inquiry's rationales while they change: their `masks`, and the [N, C] `logits` from each alone."""

    def __init__(self, inquiry: Inquiry, orders: Sequence[Order], masks: Masks) -> None:
        self._inquiry, self._orders = inquiry, [*orders]
        self.masks, self.logits = [*masks], inquiry.logits(inquiry.rows, masks)
        self._may_grow = inquiry.classes == inquiry.verdicts
        self._reads = inquiry.calls.growth.astype(float)  # Each text may try this many more masks.

    def grow(self) -> None:
        """While a rationale lacks its class, a few spans are tried and the best by reward (Eq. 7) joins it.

        The whole text is always enough. A model that has learned how common a class is gives that class to
        almost any word. So while a rationale has tokens left that may be shown, it must also get its class
        once that knowledge is taken away, if the whole text does.
        """
        inquiry, masks, logits = self._inquiry, self.masks, self.logits
        whole, classes, shifts, reader = inquiry.whole, inquiry.classes, inquiry.shifts, inquiry.reader
        common = 0 if reader.gives == "labels" else log_frequencies(reader.targets)[inquiry.targets]
        corrections = np.stack([shifts, shifts - common])
        holds = margins(whole + corrections, classes) >= 0
        rows, step = np.flatnonzero(self._may_grow), _FIRST_STEP
        while len(rows):
            lacking = (margins(logits[rows] + corrections[:, rows], classes[rows]) <= 0) & holds[:, rows]
            lacking[1] &= [(self._orders[row].may_show & ~masks[row]).any() for row in rows]
            rows = rows[lacking.any(axis=0) & ~np.array([masks[row].all() for row in rows])]
            tried = [self._orders[row].next_masks(masks[row], step, self._reads[row]) for row in rows]
            counts, candidates = np.array([*map(len, tried)], int), [mask for each in tried for mask in each]
            self._reads[rows] -= counts
            owners = np.repeat(rows, counts)
            found, shift = inquiry.logits(owners, candidates), shifts[owners]
            rewards = _rewards(whole[owners] + shift, logits[owners] + shift, found + shift, classes[owners])
            # A row's best candidate is written last, and so stays.
            for index in np.argsort(rewards, kind="stable"):
                masks[owners[index]], logits[owners[index]] = candidates[index], found[index]
            step *= _FASTER

    @cached_property
    def _of_nothing(self) -> np.ndarray:
        """[N, C] logits with every token hidden."""
        return self._inquiry.logits(self._inquiry.rows, [np.zeros_like(mask) for mask in self.masks])

    def _empty(self, rows: np.ndarray) -> None:
        for row in rows:
            self.masks[row], self.logits[row] = np.zeros_like(self.masks[row]), self._of_nothing[row]
        self._may_grow[rows] = False

    def empty_if_needless(self) -> None:
        """Empties each rationale whose words add little, if its verdict also holds without those words.

        They add little if the empty text has over half of the log-odds that they or the whole text get. With
        `versus` the user asked what tells two classes apart, so even a little is shown. So it is where a
        query picks the sentence, which is then not arbitrary, unless the text hardly moves the log-odds.
        """
        inquiry = self._inquiry
        of_whole, of_best, of_nothing = (
            log_odds(each + inquiry.shifts, inquiry.verdicts, None)
            for each in (inquiry.whole, self.logits, self._of_nothing)
        )
        adds_little = (of_nothing > 0) & (np.maximum(of_whole, of_best) < 2 * of_nothing)
        if inquiry.reader.sufficient.answers_query:
            adds_little &= np.abs(np.stack([of_whole, of_best]) - of_nothing).max(0) < _UNMOVED * of_nothing
        is_doubtful = (adds_little & (inquiry.reader.versus is None)) | [not x.any() for x in self.masks]
        rows = np.flatnonzero(self._may_grow & is_doubtful & inquiry.gets_verdict(self._of_nothing))
        self._reads[rows] = np.maximum(self._reads[rows] - 1, 0)
        rest = inquiry.logits(rows, [~self.masks[row] for row in rows])
        self._empty(rows[inquiry.gets_verdict(rest, rows)])

    def empty_if_run_out(self) -> None:
        """Empties each rationale that ran out of supporting words, if the empty text gets its verdict."""
        each = zip(self.masks, self._orders, strict=True)
        has_run_out = [(mask & ~order.may_show).any() for mask, order in each]
        self._empty(np.flatnonzero(self._inquiry.gets_verdict(self._of_nothing) & has_run_out))


def _parted(levels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The levels, with those outside the mask lowered so that a threshold gives the mask."""
    if mask.all() or not mask.any():
        return levels
    levels = levels.clip(1)
    overlap = max(0, 1 + levels[~mask].max() - levels[mask].min())
    return np.where(mask, levels, (levels - overlap).clip(0))


def _unspread(evidence: np.ndarray, shape: Shape) -> Ranking:
    return ranking_of(spread(standardised(evidence), shape, decay=0), shape)


def _with_ties(ranking: Ranking) -> np.ndarray:
    """The best sentence, and the next if it is almost as good."""
    levels, best = ranking
    second = levels[~best].max(initial=0)
    is_close = second >= levels[best].max(initial=0) - _TIE / RESOLUTION
    return best | (is_close & (levels == second))  # type: ignore[no-any-return]


def _first_draft(inquiry: Inquiry, rankings: Sequence[Ranking]) -> Draft:
    decoder, evidence, shapes = inquiry.reader.sufficient, inquiry.evidence, inquiry.shapes
    priorities, by_sentence = map(Ranking.priorities, rankings), decoder.unit == "sentence"
    most = _MOST_ANSWERS * decoder.answers_query
    orders = [Order.of(*each, by_sentence, most) for each in zip(priorities, evidence, shapes, strict=True)]
    if decoder.answers_query:
        orders = confirmed(inquiry, orders, [each.best for each in rankings])
        masks = [_with_ties(each) & order.may_show for each, order in zip(rankings, orders, strict=True)]
    elif inquiry.reader.gives == "labels":
        masks = [*map(Order.deciding_mask, orders, evidence, shapes)]
    else:
        masks = [*map(Order.first_mask, orders)]
    if decoder.start:
        marks = replace(decoder.start, unit=decoder.unit).masks(rankings, inquiry.targets)
        masks = [mask | marked for mask, marked in zip(masks, marks, strict=True)]
    masks = [mask | ~is_enough for mask, is_enough in zip(masks, inquiry.calls.is_enough, strict=True)]
    return Draft(inquiry, orders, masks)


def selected(inquiry: Inquiry) -> Selections:
    """The rationales that the reader's `Sufficient` decoder asks for."""
    reader = inquiry.reader
    # A label alone changes at few tokens, and says nothing of their neighbours. So those gain nothing.
    if reader.gives == "labels":
        ranked = [*map(_unspread, inquiry.evidence, inquiry.shapes)]
    else:
        ranked = reader.ranker(inquiry.documents, inquiry.targets, inquiry.evidence)
    rankings = in_units(reader.unit, inquiry.documents, ranked)
    draft = _first_draft(inquiry, rankings)
    if reader.sufficient.start:  # People mark words for every class, so no rationale is emptied here.
        draft.grow()
    else:
        draft.empty_if_needless()
        draft.grow()
        draft.empty_if_run_out()
    levels = [_parted(each.levels, mask) for each, mask in zip(rankings, draft.masks, strict=True)]
    return Selections(levels, draft.masks, draft.logits)
