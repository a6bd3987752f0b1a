"""Under --supervise: a ranker that has learned from people's marks which of the evidence to show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from agr_jax.inference.protocol import Documents, Ranking
from agr_jax.inference.spans import Shape, ranking_of, shapes_of, spread, standardised
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.head import unit
from agr_jax.models.ngrams import length_factor

_DECAYS = (0.0, 0.5, 0.9)  # The evidence is smoothed over neighbours at each of these decays, as features.
_OF_RESULT = 0.3  # The Marker's own scores are smoothed at this decay.
_RIDGE = 10.0  # This is the penalty of the ridge regression.
_SCALE = 8.0  # This factor brings a predicted share of marks to the size of a logit.


def _features(
    encoder: SentenceEncoder, documents: Documents, evidence: Sequence[np.ndarray]
) -> Iterator[tuple[np.ndarray, Shape]]:
    """For each token: the evidence at and around it, its place, its embedding, and its sentence's."""
    table, tokenizer = encoder.weights["embeddings"]["pieces"], encoder.tokenizer
    shapes = map(documents.prepared(shapes_of).__getitem__, documents.rows)
    each = tokenizer.of(documents).texts, tokenizer.owners_of(documents), evidence, shapes
    for ids, owners, own, shape in zip(*each, strict=True):
        words, sentences = np.zeros((2, len(own), table.shape[1]), np.float32)
        np.add.at(words, owners, table[np.where(ids < len(table), ids, tokenizer.splitter.unknown)])
        np.add.at(sentences, shape.sentences, words)
        strength, places = standardised(own), np.arange(len(own))
        around = [spread(part, shape, decay) for part in (strength, np.abs(strength)) for decay in _DECAYS]
        of_length = np.full(len(own), length_factor(len(own)))
        layout = places == 0, places == len(own) - 1, shape.words, of_length, np.ones(len(own))
        yield np.column_stack([*around, *layout, unit(words), unit(sentences)[shape.sentences]]), shape


@dataclass(frozen=True, eq=False)
class Marker:
    encoder: SentenceEncoder
    weights: np.ndarray

    @classmethod
    def fit(
        cls,
        encoder: SentenceEncoder,
        documents: Documents,
        evidence: Sequence[np.ndarray],
        marks: Sequence[np.ndarray],
    ) -> "Marker":
        """Fits the weights by ridge regression from every token's features to its mark."""
        inputs = np.concatenate([own for own, _ in _features(encoder, documents, evidence)], dtype=np.float32)
        squares = (inputs.T @ inputs).astype(float) + _RIDGE * np.eye(inputs.shape[1])
        return cls(encoder, _SCALE * np.linalg.solve(squares, np.concatenate(marks) @ inputs))

    def __call__(
        self, documents: Documents, targets: np.ndarray, evidence: Sequence[np.ndarray] | None
    ) -> list[Ranking]:
        assert evidence is not None
        each = _features(self.encoder, documents, evidence)
        return [ranking_of(spread(own @ self.weights, shape, _OF_RESULT), shape) for own, shape in each]
