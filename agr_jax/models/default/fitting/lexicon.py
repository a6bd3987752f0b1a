"""Under --supervise: what the marks say of every piece of the vocabulary, by way of its embedding.

A few marked reviews have `great` and `dull`. Their embeddings tell that `superb` would be marked too, and
for which class, though no training text has it.
"""

import numpy as np

from agr_jax.core.facts import columns_of
from agr_jax.inference.protocol import Documents
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.fitting.marks import partial_marks
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.head import unit

_RIDGE = 3.0  # This is the penalty of each regression from the pieces' embeddings.
_GUESSED = 3  # A guess at how often a piece is marked counts as this many sightings of it.
_TEXTS_TO_TRUST = 3  # With this many marked texts, the scales are taken half-way.
_MOST_WEIGHTS = (
    500_000  # Only the pieces likeliest to be marked get a weight for each class, up to this many.
)
_MOST_PIECES = 10_000  # They are also at most this many pieces.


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
            self.scales[target] = self._likeliness(ids, is_marked) ** (
                0.5 / (1 + _TEXTS_TO_TRUST / len(places))
            )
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
        guess = (usual + self._vectors @ self._slopes(ids, is_marked[:, None] - usual)[:, 0]).clip(
            usual / 5, 1
        )
        # A piece that was seen once keeps its guess, or a rare name could be read from the model.
        return np.where(seen > 1, (marked + _GUESSED * guess) / (seen + _GUESSED), guess) / usual

    def weights(self, trial: np.ndarray) -> np.ndarray:
        """[pieces, K] on no particular scale, from the marks of the trial's rows."""
        rows, found = self._rows, np.zeros((len(self.pieces), self._rows.size), np.float32)
        for target, (ids, holders) in self._marked.items():
            columns, used = np.unique(columns_of(rows.targets)[target]), np.isin(holders, trial)
            sides = (rows.labels[holders[used], target, None] == np.arange(len(columns))) - 1 / len(columns)
            leans = self._vectors[self.pieces] @ self._slopes(ids[used], sides)
            found[:, columns] = leans * self.scales[target, self.pieces, None] ** 4
        return found
