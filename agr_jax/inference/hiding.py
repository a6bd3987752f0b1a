"""Between a user's texts and what a model sees of them, as `core.redaction` has it."""

from operator import is_
from typing import NamedTuple

import numpy as np

from agr_jax.core.redaction import Redaction, on_own_tokens
from agr_jax.inference.protocol import Documents, Ranking

Places = np.ndarray | None  # as `Redaction.mapped` gives them


class Hiding(NamedTuple):
    redaction: Redaction

    def _of_all(self, documents: Documents) -> tuple[Documents, list[Places]]:
        each = [*map(self.redaction.mapped, documents)]
        seen = [own for own, _ in each]
        # If nothing is hidden, the same Documents are returned, so that their cache is reused.
        return documents if all(map(is_, seen, documents)) else Documents(seen), [own for _, own in each]

    def __call__(self, documents: Documents) -> tuple[Documents, list[Places]]:
        """What is seen, and where each document's tokens are in it."""
        seen, places = documents.prepared(self._of_all)
        return seen.take(documents.rows), [places[row] for row in documents.rows]


def whole_ranking(ranking: Ranking, places: Places) -> Ranking:
    return Ranking(on_own_tokens(ranking.levels, places), on_own_tokens(ranking.best, places))
