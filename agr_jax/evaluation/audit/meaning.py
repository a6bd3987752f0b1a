"""Whether what a phrase means has to do with a class, by an encoder that has never seen these labels."""

from collections.abc import Callable, Sequence

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.head import unit

_FEWEST_ROWS = 10  # With fewer rows of a class that lack a phrase, rows with the phrase removed are used too.

Encoding = tuple[SentenceEncoder, np.ndarray, np.ndarray]  # an encoder, some rows, and their [N, F] vectors


def vectors_of(encoder: SentenceEncoder, documents: Sequence[Document]) -> np.ndarray:
    return unit(encoder.sums(encoder.tokenizer(documents)))  # type: ignore[no-any-return]


class Meaning:
    """`words` are ordinary ones, to compare with."""

    def __init__(self, encoding: Encoding, words: Sequence[str]) -> None:
        self.encoder, self.rows, self.vectors = encoding
        self._of_words = vectors_of(self.encoder, [*map(Document.of, words)])

    def bearing(
        self,
        vector: np.ndarray,
        own: np.ndarray,
        rest: np.ndarray,
        stripped: Callable[[], Sequence[Document]],
    ) -> float:
        """How much nearer a phrase is to the `own` rows than to the `rest`, in deviations of ordinary words.

        Both masks leave out the rows that have the phrase. If too few `own` rows remain, `stripped` gives
        those rows with the phrase removed.
        """
        inside, outside = (self.vectors[mask[self.rows]] for mask in (own, rest))
        if len(inside) < _FEWEST_ROWS:
            inside = np.concatenate([inside, vectors_of(self.encoder, stripped())])
        direction = inside.mean(axis=0) - (outside if len(outside) else self.vectors).mean(axis=0)
        usual = self._of_words @ direction
        deviation = 1.48 * np.median(np.abs(usual - np.median(usual)))
        return float((vector @ direction - np.median(usual)) / (deviation + 1e-9))
