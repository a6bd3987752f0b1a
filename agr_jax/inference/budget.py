"""Explaining a model that costs something to ask: how its calls are shared out, and the search by them."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.inference.protocol import Documents
from agr_jax.inference.removals import MOST_REMOVED, LogitsOf, Removal
from agr_jax.inference.search import searched
from agr_jax.inference.spans import Shape, shapes_of

FEWEST_CALLS = 8  # A user may not give a text fewer calls than this.
USUAL_CALLS = (100, 400)  # By default a text gets one call for each token, within these limits.
_FOR_FINDINGS = 3  # This many calls are kept back, to read the rationale, the rest and one flip.
_FOR_ALL = 2  # The whole text and the empty one are read once, for all of a text's labels.
_TO_GROW = 16, 9  # Growing a rationale gets one call in 16, and 9 at most.


class Shares(NamedTuple):
    """How the calls for each rationale are divided."""

    search: np.ndarray
    growth: np.ndarray  # for growing a rationale that does not get its label yet
    is_enough: np.ndarray  # If not, nothing more may be read, and the rationale is the whole text.


def checked_calls(calls: object, fewest: int) -> int:
    if isinstance(calls, bool) or not isinstance(calls, numbers.Integral) or calls < fewest:
        raise AgrError(f"calls is {calls!r:.40}. Give a whole number, {fewest} or more.")
    return int(calls)


def _joints(shape: Shape) -> np.ndarray:
    """How well a text splits before each token: best at a sentence, then after punctuation, never in `was
    n't`.
    """
    begins_sentence, begins_word = (np.diff(each, prepend=-1) > 0 for each in (shape.sentences, shape.units))
    return np.select([begins_sentence, ~np.roll(shape.words, 1), begins_word], [1, 0.5, 0.2], 0)


@dataclass(frozen=True)
class Budget:
    """`calls` is the most texts that the model reads for each one explained."""

    calls: int | None = None

    def of(self, documents: Documents) -> np.ndarray:
        lengths = np.array([len(each.tokens) for each in documents])
        return lengths.clip(*USUAL_CALLS) if self.calls is None else np.full(len(lengths), self.calls)

    def shares(self, documents: Documents) -> Shares:
        """A text that is here several times, once for each of its labels, divides its calls among them."""
        counts = np.bincount(documents.rows)[documents.rows]
        calls = _FOR_ALL + (self.of(documents) - _FOR_ALL) // counts
        is_enough = calls >= FEWEST_CALLS
        growth = np.minimum(calls // _TO_GROW[0], _TO_GROW[1])
        return Shares(np.where(is_enough, calls - growth - _FOR_FINDINGS, _FOR_ALL), growth, is_enough)

    def evidence(
        self,
        logits_of: LogitsOf,
        log_odds: Callable[[np.ndarray, np.ndarray], np.ndarray],
        documents: Documents,
        unit: str,
    ) -> tuple[list[np.ndarray], list[list[Removal]]]:
        """Like `Reader.evidence`, by a search. `log_odds` takes some rows and their logits."""
        shapes = [*map(documents.prepared(shapes_of).__getitem__, documents.rows)]
        by_token = unit == "token"
        owners = [np.arange(len(each.words)) if by_token else each.sentences for each in shapes]
        joints = [_joints(each) if by_token else np.ones(len({*each.sentences})) for each in shapes]
        removals: list[list[Removal]] = [[] for _ in shapes]

        def values_of(rows: np.ndarray, masks: list[np.ndarray]) -> np.ndarray:
            masks = [mask[owners[row]] for row, mask in zip(rows, masks, strict=True)]
            logits = logits_of(rows, masks)
            for row, mask, own in zip(rows, masks, logits, strict=True):
                if 0 < np.count_nonzero(~mask) <= MOST_REMOVED:
                    removals[row].append(Removal(~mask, own))
            return log_odds(rows, logits)

        if not (shares := self.shares(documents)).is_enough.all():
            log.warning(
                "A text has too many labels for its calls, so each of its rationales is the whole text. "
                "Raise calls= or --calls, or name one label."
            )
        found = zip(searched(values_of, joints, shares.search.tolist()), owners, strict=True)
        return [(each.evidence / np.bincount(own))[own] for each, own in found], removals
