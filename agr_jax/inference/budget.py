"""Explaining a model that costs something to ask: how its calls are shared out."""

import numbers
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.inference.protocol import Documents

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

    @classmethod
    def endless(cls, count: int) -> "Shares":
        """For a model that costs nothing to ask."""
        return cls(np.full(count, np.inf), np.full(count, np.inf), np.ones(count, bool))


def checked_calls(calls: object, fewest: int) -> int:
    if isinstance(calls, bool) or not isinstance(calls, numbers.Integral) or calls < fewest:
        raise AgrError(f"calls is {calls!r:.40}. Give a whole number, {fewest} or more.")
    return int(calls)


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
