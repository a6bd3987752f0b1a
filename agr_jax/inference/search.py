"""Each part's evidence for a black-box model, within a budget of calls. A part is a token or a sentence.

A pass halves the text again and again, starting with the span of the largest effect (Eq. 5). Each half is
then followed in the context where its effect was larger: alone if the other half can replace it, and beside
the other if they need each other. Later passes order the parts by the evidence so far, and add or remove them
in that order. In every pass the parts' credits sum to what the whole text adds to the empty one. The evidence
is a weighted mean of the passes' credits.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from agr_jax.core import causal

_Result = TypeVar("_Result")
# A search is a Python generator. It yields masks over the parts, and is sent the model's value for each.
Asking = Generator[list[np.ndarray], Sequence[float], _Result]

# When a pass halves a span, it shows the model the halves that are named here.
_ADDING = (0,)  # Showing the first half measures adding the parts in order.
_REMOVING = (1,)  # Showing the second half measures removing them in order.
_BOTH = (0, 1)  # The first pass shows each half.
_LATER_PASSES = (_REMOVING, _ADDING, _REMOVING) * 3
_LEAST = 16  # A later pass gets half of the calls that are left, but at least this many.
_FEW_CAUSES = 4  # If at most this many parts have an effect, each gets a pass in which it comes last.
_FIRST_WEIGHT = 3  # The first pass counts this many times in the mean of the passes.
_TURNS = 4  # The mean is refined this many times, as each pass divides its spans by the others' evidence.
_NOTHING = 1e-6  # A smaller effect on the log-odds is rounding.
# A span may hide cancelling effects, which are guessed from this share of the largest one seen.
_UNSEEN = 0.3
_OF_SIZE = 0.3  # A span's priority for halving grows with this power of its length.


class Found(NamedTuple):
    evidence: np.ndarray  # for each part
    whole: float  # the model's value with every part shown


class _Span(NamedTuple):
    """Some parts that are neighbours in a pass's order."""

    parts: np.ndarray
    company: np.ndarray  # the mask of what is shown with them
    before: float  # the model's value for the company alone
    after: float  # its value for the company with these parts
    share: float = 1.0  # their credit, as a share of `after - before`


class _Pass(NamedTuple):
    owners: np.ndarray  # for each part, its span
    credits: np.ndarray  # for each span

    def of_parts(self, evidence: np.ndarray) -> np.ndarray:
        """Each part's credit. Within a span, it is divided by the other passes' `evidence`."""
        sizes = np.abs(evidence) + np.abs(evidence).mean() / 10 + 1e-9
        missing = (self.credits - np.bincount(self.owners, evidence)) / np.bincount(self.owners, sizes)
        return evidence + missing[self.owners] * sizes


def _attributions(whole: float, spans: Sequence[_Span]) -> np.ndarray:
    """Eq. 5 for each span, where the values are a class's log-odds."""
    log_odds = np.transpose([(whole, span.before, span.after) for span in spans])
    return causal.attribution(*-np.logaddexp(0, -log_odds))  # type: ignore[no-any-return]


class _Search:
    def __init__(self, joints: np.ndarray, budget: int) -> None:
        self._joints, self._budget, self._count = joints, budget, len(joints)
        self._known: dict[bytes, float] = {}
        self._evidence = np.zeros(self._count)

    def _values(self, masks: Sequence[np.ndarray]) -> Asking[list[float]]:
        if new := {key: mask for mask in masks if (key := mask.tobytes()) not in self._known}:
            self._known.update(zip(new, (yield [*new.values()]), strict=True))
        return [self._known[mask.tobytes()] for mask in masks]

    def _halves(self, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Splits the parts near the middle, at an easy joint. Parts with more evidence count as longer."""
        sizes = np.abs(self._evidence[parts])
        sizes += sizes.mean() + 1e-9
        unevenness = np.abs(2 * sizes.cumsum()[:-1] / sizes.sum() - 1)
        is_apart = (np.diff(parts) != 1) | (np.diff(self._evidence[parts]) != 0)
        ease = np.where(is_apart, 1, self._joints[parts[1:]])
        middle = 1 + np.argmax(ease - 2 * unevenness**2)
        return parts[:middle], parts[middle:]

    def _promise(self, whole: float, spans: Sequence[_Span], is_thorough: bool) -> np.ndarray:
        """The priority of halving each span. A long span of little effect may hide parts that cancel."""
        shares, changes, sizes = np.transpose([(s.share, s.after - s.before, len(s.parts)) for s in spans])
        seen = shares * (np.abs(_attributions(whole, spans)) + np.abs(changes))
        unseen = _UNSEEN * (seen.max() + 1e-9) * np.sqrt(sizes / self._count)
        return (sizes > 1) * (is_thorough | (seen > _NOTHING)) * (seen + unseen) * sizes**_OF_SIZE

    def _pass(self, root: _Span, sides: Sequence[int], limit: float, is_thorough: bool) -> Asking[_Pass]:
        spans = [root]
        while (room := int(limit - len(self._known)) // len(sides)) > 0:
            is_all_paid = room >= self._count - len(spans)
            if not (promise := self._promise(root.after, spans, is_thorough or is_all_paid)).any():
                break
            best = np.argsort(-promise, kind="stable")[: room if is_all_paid else max(1, room // 4)]
            best = best[promise[best] > (0 if is_all_paid else promise.max() / 2)]
            chosen = [(spans[place], self._halves(spans[place].parts)) for place in best]
            masks = [_with(span.company, halves[side]) for span, halves in chosen for side in sides]
            values = np.reshape((yield from self._values(masks)), (len(chosen), -1))
            spans = [span for place, span in enumerate(spans) if place not in best]
            for (span, halves), own in zip(chosen, values, strict=True):
                spans += _divided(span, halves, dict(zip(sides, own, strict=True)))
        owners = np.zeros(self._count, int)
        for number, span in enumerate(spans):
            owners[span.parts] = number
        return _Pass(owners, np.array([span.share * (span.after - span.before) for span in spans]))

    def _plan(self) -> Iterator[tuple[np.ndarray, Sequence[int], bool]]:
        """Each pass's order, what it asks, and whether it also halves the spans that do nothing."""
        yield np.arange(self._count), _BOTH, False
        causes = np.flatnonzero(np.abs(self._evidence) > _NOTHING)
        # With few causes, one may mask another. Adding each one last shows what it alone contributes.
        for cause in causes if len(causes) <= _FEW_CAUSES else ():
            order = np.argsort(-self._evidence, kind="stable")
            yield np.r_[order[order != cause], cause], _ADDING, False
        for sides in _LATER_PASSES:
            yield np.argsort(-self._evidence, kind="stable"), sides, True

    def run(self) -> Asking[Found]:
        nothing = np.zeros(self._count, bool)
        passes: list[_Pass] = []
        whole, empty = yield from self._values([~nothing, nothing])
        for order, sides, is_thorough in self._plan() if self._count else ():
            if (left := self._budget - len(self._known)) < len(sides):
                break
            allowed = max(left / 2, min(left, _LEAST)) if passes else left
            root = _Span(order, nothing, empty, whole)
            found = yield from self._pass(root, sides, len(self._known) + allowed, is_thorough)
            if passes and len(self._known) == self._budget - left:  # The pass asked nothing new.
                continue
            passes.append(found)
            weights = [_FIRST_WEIGHT] + [1] * (len(passes) - 1)
            for _ in range(_TURNS):
                self._evidence = np.average([each.of_parts(self._evidence) for each in passes], 0, weights)
        return Found(self._evidence, whole)


def _with(mask: np.ndarray, parts: np.ndarray) -> np.ndarray:
    mask = mask.copy()
    mask[parts] = True
    return mask


def _divided(span: _Span, halves: Sequence[np.ndarray], values: dict[int, float]) -> list[_Span]:
    """The two halves as spans. `values` has, by half, the model's value for the company with that half."""
    found = []
    for side, parts in enumerate(halves):
        ways = [(span.company, span.before, values[side])] if side in values else []
        if 1 - side in values:
            ways.append((_with(span.company, halves[1 - side]), values[1 - side], span.after))
        changes = np.array([after - before for _, before, after in ways])
        best = int(np.abs(changes).argmax())
        share = changes.mean() / changes[best] if changes[best] else 1
        found.append(_Span(parts, *ways[best], span.share * share))
    return found


def searched(
    values_of: Callable[[np.ndarray, list[np.ndarray]], np.ndarray],
    joints: Sequence[np.ndarray],
    budgets: Sequence[int],
) -> list[Found]:
    """Searches some texts side by side, so that each round is one batch.

    Args:
        values_of: from some of the texts, by row, and a mask over the parts for each, to their values.
        joints: for each part of each text, how easily the text comes apart before it, from 0 to 1.
        budgets: the most masks to ask about, for each text. Two are the whole text and the empty one.
    """
    searches = [_Search(*each).run() for each in zip(joints, budgets, strict=True)]
    waiting, found = dict(enumerate(map(next, searches))), {}
    while waiting:
        sizes = [*map(len, waiting.values())]
        values = values_of(np.repeat([*waiting], sizes), [*chain.from_iterable(waiting.values())])
        for row, own in zip([*waiting], np.split(values, np.cumsum(sizes)[:-1]), strict=True):
            try:
                waiting[row] = searches[row].send(own.tolist())
            except StopIteration as end:
                found[row] = end.value
                del waiting[row]
    return [found[row] for row in range(len(searches))]
