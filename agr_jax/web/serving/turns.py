"""Shares a user's own classifier among the server's threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from agr_jax.inference.protocol import Documents, Masks, Scorer

_CHARACTERS_A_TURN = 50_000  # A turn holds hundreds of short texts, and still ends soon.


class InTurns:
    """A scorer that asks another from one thread, since users' code need not be safe on several.

    A large call is cut into turns, so that the calls of other requests come between them.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._thread = scorer, ThreadPoolExecutor(1, "classifier")

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        turns = np.cumsum([len(each.text) for each in documents]) // _CHARACTERS_A_TURN
        found = []
        for rows in np.split(np.arange(len(turns)), np.flatnonzero(np.diff(turns)) + 1):
            asked = documents.take(rows), [masks[row] for row in rows]
            found.append(self._thread.submit(self._scorer, *asked).result())
        return np.concatenate(found)
