"""Between whole documents and what a model with --ignore sees of them."""

from typing import NamedTuple

import numpy as np

from agr_jax.core.ignoring import Ignored
from agr_jax.core.levels import from_levels
from agr_jax.inference.protocol import Documents, Ranking
from agr_jax.inference.results import Rationale, Result


class Hiding(NamedTuple):
    ignored: Ignored

    def _of_all(self, documents: Documents) -> tuple[Documents, list[np.ndarray]]:
        kept = [self.ignored.kept(each.tokens) for each in documents]
        return Documents([*map(self.ignored.hidden, documents)]), kept

    def __call__(self, documents: Documents) -> tuple[Documents, list[np.ndarray]]:
        """What is seen, and the mask of it in each document."""
        seen, kept = documents.prepared(self._of_all)
        return seen.take(documents.rows), [kept[row] for row in documents.rows]


def _spread(values: np.ndarray, kept: np.ndarray, elsewhere: object = 0) -> np.ndarray:
    found = np.full(len(kept), elsewhere, values.dtype)
    found[kept] = values
    return found


def whole_ranking(ranking: Ranking, kept: np.ndarray) -> Ranking:
    return Ranking(_spread(ranking.levels, kept), _spread(ranking.best, kept))


def whole_rationales(result: Result, kept: np.ndarray) -> dict[int, Rationale]:
    """An ignored token has no evidence and the lowest score, and is in no span."""
    found = {}
    for target, (mask, scores, own) in result.rationales.items():
        if own:
            flip = own.flip and own.flip._replace(mask=_spread(own.flip.mask, kept))
            own = own._replace(
                evidence=_spread(own.evidence, kept), against=_spread(own.against, kept), flip=flip
            )
        found[target] = Rationale(
            _spread(mask, kept), _spread(scores, kept, from_levels(np.zeros(1, int))[0]), own
        )
    return found
