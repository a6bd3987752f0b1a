"""Whether what a phrase means has to do with a class, by an encoder that has never seen these labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.head import unit

_FEWEST_ROWS = 10  # With fewer rows of a class that lack a phrase, rows with the phrase removed are used too.


@dataclass(frozen=True, eq=False)
class Meaning:
    """`rows` are some of the texts, with their `vectors`. `words` are ordinary ones, to compare with."""

    encoder: SentenceEncoder
    rows: np.ndarray
    vectors: np.ndarray
    words: Sequence[str]

    def of(self, documents: Sequence[Document]) -> np.ndarray:
        return unit(self.encoder.sums(self.encoder.tokenizer(documents)))  # type: ignore[no-any-return]

    @cached_property
    def _of_words(self) -> np.ndarray:
        return self.of([*map(Document.of, self.words)])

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
        inside = inside if len(inside) >= _FEWEST_ROWS else np.concatenate([inside, self.of(stripped())])
        direction = inside.mean(axis=0) - (outside if len(outside) else self.vectors).mean(axis=0)
        usual = self._of_words @ direction
        deviation = 1.48 * np.median(np.abs(usual - np.median(usual)))
        return float((vector @ direction - np.median(usual)) / (deviation + 1e-9))
