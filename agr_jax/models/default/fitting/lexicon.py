"""Under --supervise: what the marks say of every piece of the vocabulary, by way of its embedding.

A few marked reviews have `great` and `dull`. Their embeddings tell that `superb` would be marked too, and
for which class, though no training text has it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agr_jax.inference.estimates import likeliest_weights
from agr_jax.inference.protocol import Documents
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.fitting.marks import partial_marks
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.head import unit
from agr_jax.models.default.ngrams import Ngrams, bucket_of, joined, runs_of
from agr_jax.models.default.pieces import Encoded

_RIDGE = 3.0  # This is the penalty of each regression from the pieces' embeddings.
_GUESSED = 3  # A guess at how often a piece is marked counts as this many sightings of it.
_TEXTS_TO_TRUST = 3  # With this many marked texts, the scales are taken half-way.
_MOST_WEIGHTS = 500_000  # Only the pieces likeliest to be marked get weights, and at most this many.
_MOST_PIECES = 10_000  # They are also at most this many pieces.
_USUAL_WEIGHTS = np.array([1.5, 1.0])  # With few held-out rows, the SVM and a lexicon are mixed about so.


class Lexicon:
    """How likely each piece is to be marked, and for which class.

    Attributes:
        scales: [A, V] the root of how much likelier than usual each piece is to be marked for each target.
        pieces: the ids of the likeliest ones.
    """

    def __init__(self, rows: Rows, encoder: SentenceEncoder) -> None:
        tokenizer, marks, self._rows = encoder.tokenizer, partial_marks(rows), rows
        size, table = len(tokenizer.splitter.spellings), unit(encoder.weights["embeddings"]["pieces"])
        self._vectors = np.zeros((size, table.shape[1]), np.float32)  # An added character has no embedding.
        self._vectors[: len(table)] = unit(table - table.mean(axis=0))[:size]
        self.scales, self._marked = np.ones((len(rows.targets), size)), {}
        for target in {target for _, target in marks}:
            places = np.array([row for row, own in marks if own == target])
            documents = Documents(rows.listed(places))
            texts, owners = tokenizer.of(documents).texts, tokenizer.owners_of(documents)
            ids = np.concatenate(texts)
            is_marked = np.concatenate(
                [marks[row, target][own] for row, own in zip(places, owners, strict=True)]
            )
            self._marked[target] = ids[is_marked], places.repeat([*map(len, texts)])[is_marked]
            power = 0.5 / (1 + _TEXTS_TO_TRUST / len(places))
            self.scales[target] = self._likeliness(ids, is_marked) ** power
        count = min(_MOST_PIECES, _MOST_WEIGHTS // rows.size)
        self.pieces = np.argsort(-self.scales.max(axis=0), kind="stable")[:count]

    def _slopes(self, ids: np.ndarray, values: np.ndarray) -> np.ndarray:
        """[F, C], by ridge regression from embeddings to [N, C] values. A piece counts twice at most."""
        met, places, counts = np.unique(ids, return_inverse=True, return_counts=True)
        sums, vectors = np.zeros((len(met), values.shape[1])), self._vectors[met]
        np.add.at(sums, places, values)
        weighed = vectors.T * (2 / (counts + 1))
        squares = weighed * counts @ vectors + _RIDGE * np.eye(len(weighed))
        return np.linalg.solve(squares, weighed @ sums).astype(np.float32)

    def _likeliness(self, ids: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
        """[V]: each piece's chance of being marked, over the usual one."""
        seen, marked = (np.bincount(ids, own, len(self._vectors)) for own in (None, is_marked))
        usual = np.average(is_marked, weights=1 / (seen[ids] + 1)) + 1e-6
        slopes = self._slopes(ids, is_marked[:, None] - usual)[:, 0]
        guess = (usual + self._vectors @ slopes).clip(usual / 5, 1)
        # A piece that was seen once keeps its guess, or a rare name could be read from the model.
        return np.where(seen > 1, (marked + _GUESSED * guess) / (seen + _GUESSED), guess) / usual

    def _weights(self, trial: np.ndarray) -> np.ndarray:
        """[pieces, K] on no particular scale, from the marks of the trial's rows."""
        rows, found = self._rows, np.zeros((len(self.pieces), self._rows.size), np.float32)
        for target, (ids, holders) in self._marked.items():
            columns, used = rows.columns[target], np.isin(holders, trial)
            sides = (rows.labels[holders[used], target, None] == np.arange(len(columns))) - 1 / len(columns)
            leans = self._vectors[self.pieces] @ self._slopes(ids[used], sides)
            found[:, columns] = leans * self.scales[target, self.pieces, None] ** 4
        return found

    def factors(self, encoded: Encoded, model: Ngrams) -> np.ndarray:
        """[A, G + 1]: each n-gram of these texts gets the largest of its pieces' scales. A query's get 1."""
        ids, found = joined(encoded.texts), np.ones((len(self.scales), len(model.buckets)))
        scales = np.c_[self.scales, np.zeros(len(found))]  # An edge, whose id is -1, finds this last column.
        for size, (_, starts, buckets) in enumerate(runs_of(ids, int(model.longest)), 1):
            places, firsts = np.unique(model.places(buckets), return_index=True)
            found[:, places] = scales[:, ids[starts[firsts, None] + np.arange(size)]].max(axis=2)
        return found

    def added_to(
        self, model: Ngrams, folds: Sequence[np.ndarray], trials: Sequence[np.ndarray], inputs: Any
    ) -> Ngrams:
        """Adds the lexicon to each trial's fit, as strongly as the held-out rows bear out.

        `inputs` has the known n-grams of each row, by its number.
        """
        rows, weights, bias = self._rows, np.zeros_like(model.weights), np.zeros_like(model.bias)
        for own, shift, trial in zip(weights, bias, trials, strict=True):
            own[model.places(bucket_of(0, self.pieces))] = self._weights(trial)
            scores = inputs[np.setdiff1d(trial, rows.parts)] @ own
            for columns in rows.columns:
                factor = 1 / (np.sqrt(scores[:, columns].var(axis=0).mean()) + 1e-6)
                own[:, columns] *= factor
                shift[columns] = -factor * scores[:, columns].mean(axis=0)

        def held_out(slopes: np.ndarray, shifts: np.ndarray) -> np.ndarray:
            return np.concatenate([inputs[fold] @ slopes[n] + shifts[n] for n, fold in enumerate(folds)])

        held = np.concatenate(folds)
        both = np.stack([held_out(model.weights, model.bias), held_out(weights, bias)])
        for target, columns in enumerate(rows.columns):
            given = rows.labels[held, target].clip(0), rows.weights[None, held, target]
            ((of_machine, of_lexicon),) = likeliest_weights(both[..., columns], *given, _USUAL_WEIGHTS)
            weights[..., columns] *= of_lexicon / of_machine
            bias[..., columns] *= of_lexicon / of_machine
        return model._replace(weights=model.weights + weights, bias=model.bias + bias)
