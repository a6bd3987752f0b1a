"""The predictor's linear part: weights on words, on pairs of words, and on the letters within words.

A few thousand texts are too few for a network to learn every telling word, and a linear model needs each
only twice. It reads the words that a mask shows, and of the others only how many there are.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from agr_jax.core.facts import columns_of
from agr_jax.core.text.texts import EncodedTexts, some_rows
from agr_jax.core.tokenizer import fold, hashed
from agr_jax.inference.protocol import Documents, Masks
from agr_jax.models import ngrams
from agr_jax.models.players.runner import Features

_LETTERS = (3, 4, 5)  # the lengths of the runs of letters that are features
_LONGEST_WORD = 40  # Runs are taken from only this many of a word's first letters.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # A pair's key is first · this + second, so their order matters.
_MOST_WEIGHTS = 8_000_000  # The rarest features are dropped until features × classes fits in this.
_MOST_TOKENS = 6_000_000  # A larger training set is sampled down to this size.


@lru_cache(2**16)
def _keys(token: str) -> bytes:
    """Returns the hash of the word, followed by the hashes of its runs of letters."""
    word = fold(token)
    edged = f"<{word[:_LONGEST_WORD]}>"
    runs = dict.fromkeys(edged[i : i + n] for n in _LETTERS for i in range(len(edged) - n + 1))
    return hashed(word) + b"".join(hashed(f" {run}") for run in runs)


class _Units(NamedTuple):
    """The units of some texts: their distinct words, followed by their distinct pairs of words."""

    words: np.ndarray  # for each token, its unit
    pairs: np.ndarray  # for each token, the unit that it makes with the next; -1 at the end of a text
    owners: np.ndarray  # for each feature of a unit, that unit
    keys: np.ndarray  # for each feature, its hash
    letters: np.ndarray  # for each feature, whether it is a run of letters
    size: int


def _units(texts: EncodedTexts) -> _Units:
    each = [np.frombuffer(_keys(form), "<u8") for form in texts.forms]
    own, first, of_form = np.unique(np.array([keys[0] for keys in each], np.uint64), True, True)
    words, inner = of_form[texts.form_ids], np.ones(len(texts.form_ids), bool)
    inner[(texts.starts + texts.lengths - 1)[texts.lengths > 0]] = False
    joined, of_token = np.unique((own[words] * _MIXER + own[np.roll(words, -1)])[inner], return_inverse=True)
    pairs = np.full(len(words), -1)
    pairs[inner] = len(own) + of_token
    count, runs = len(own) + len(joined), [each[form][1:] for form in first]
    owners = np.concatenate([np.arange(count), np.repeat(np.arange(len(own)), [*map(len, runs)] or 0)])
    keys = np.concatenate([own, joined, *runs])
    return _Units(words, pairs, owners, keys, np.arange(len(owners)) >= count, count)


def _runs(texts: EncodedTexts, units: _Units, rows: np.ndarray, masks: Masks | None) -> list[ngrams.Runs]:
    """Returns the shown words of those rows, and the pairs that are shown whole. Their keys are units."""
    shown = [np.arange(n) for n in texts.lengths[rows]] if masks is None else [*map(np.flatnonzero, masks)]
    lines = np.repeat(np.arange(len(rows)), [*map(len, shown)] or 0)
    tokens = np.concatenate([np.zeros(0, int), *shown]) + texts.starts[rows][lines]
    paired = np.flatnonzero((np.diff(tokens) == 1) & (np.diff(lines) == 0))
    return [
        ngrams.Runs(lines, np.arange(len(lines)), units.words[tokens]),
        ngrams.Runs(lines[paired], paired, units.pairs[tokens[paired]]),
    ]


class WordNgrams(NamedTuple):
    """The fitted linear model. Features are stored as hashes, so a run folder holds no training phrase."""

    keys: np.ndarray  # the sorted hashes, and a sentinel
    weights: np.ndarray  # [keys, C]
    bias: np.ndarray  # [C]

    @classmethod
    def fit(cls, texts: EncodedTexts, classes: int, row_weights: np.ndarray) -> "WordNgrams":
        """Fits each target. `classes` is the number of all targets' classes. `row_weights` are [N, A]."""
        units, rows = _units(texts), some_rows(texts.lengths, texts.labels, _MOST_TOKENS)
        keys, first, columns = np.unique(units.keys, True, True)
        parts = sparse.csr_matrix((np.ones(len(columns)), (units.owners, columns)), (units.size, len(keys)))
        inputs = ngrams.presence(_runs(texts, units, rows, None), texts.lengths[rows], units.size) @ parts
        seen = inputs.getnnz(axis=0)
        kept = ngrams.commonest(seen, np.flatnonzero(seen > 1), _MOST_WEIGHTS // classes)
        weights, bias = np.zeros((len(kept) + 1, classes), np.float32), np.zeros(classes, np.float32)
        if len(kept):
            inputs, labels, letters = inputs[:, kept], texts.labels[rows], units.letters[first[kept]]
            weights[:-1], bias[:] = ngrams.fit_machines(inputs, labels, row_weights[rows], letters)
        return cls(np.append(keys[kept], ~np.uint64(0)), weights, bias)


@dataclass(frozen=True, eq=False)
class WordNgramScorer:
    model: WordNgrams
    features: Features

    @cached_property
    def _columns(self) -> np.ndarray:
        return columns_of(self.features.facts.targets)

    def _prepare(self, documents: Documents) -> tuple[EncodedTexts, _Units, np.ndarray]:
        """Returns the encoded texts, their units, and each unit's [units, C] weight for each class."""
        texts, keys = documents.prepared(self.features), self.model.keys
        units = _units(texts)
        at = units.owners, ngrams.places_in(keys, units.keys)
        parts = sparse.csr_matrix((np.ones(len(units.keys), np.float32), at), (units.size, len(keys)))
        return texts, units, parts @ self.model.weights

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        texts, units, weights = documents.prepared(self._prepare)
        runs, lengths = _runs(texts, units, documents.rows, masks), texts.lengths[documents.rows]
        return (ngrams.presence(runs, lengths, units.size) @ weights + self.model.bias)[:, self._columns]

    def evidence(self, documents: Documents, targets: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        texts, units, weights = documents.prepared(self._prepare)
        runs, lengths = _runs(texts, units, documents.rows, None), texts.lengths[documents.rows]

        def worth(rows: np.ndarray, keys: np.ndarray) -> Any:
            # Taken class by class, the memory does not grow with the classes.
            each = zip(self._columns[targets].T, directions.T, strict=True)
            return sum(weights[keys, column[rows]] * direction[rows] for column, direction in each)

        found, _ = ngrams.shared_out(runs, worth, np.ones(lengths.sum(), bool), len(lengths))
        return [own * ngrams.length_factor(len(own)) for own in np.split(found, lengths.cumsum()[:-1])]
