"""The predictor's linear part: weights on words, on pairs of words, and on the letters within words.

A few thousand texts are too few for a network to learn every telling word, and a linear model needs each
only twice. It reads the words that a mask shows, and of the others only how many there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from agr_jax.core.facts import columns_of
from agr_jax.core.text.texts import EncodedTexts, some_rows
from agr_jax.core.tokenizer import fold, hashed
from agr_jax.inference.protocol import Documents, Masks
from agr_jax.models.players.features import Features
from agr_jax.models.players.linear_machine import fit_machine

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


def _present(texts: EncodedTexts, units: _Units, rows: np.ndarray, masks: Sequence[np.ndarray] | None) -> Any:
    """Returns [rows, units]: 1 / √(length + 1) where a unit is shown in a text, however often, and else 0."""
    shown = [np.arange(n) for n in texts.lengths[rows]] if masks is None else [*map(np.flatnonzero, masks)]
    lines = np.repeat(np.arange(len(rows)), [*map(len, shown)] or 0)
    tokens = np.concatenate([np.zeros(0, int), *shown]) + texts.starts[rows][lines]
    paired = np.flatnonzero((np.diff(tokens) == 1) & (np.diff(lines) == 0))
    at = np.r_[lines, lines[paired]], np.r_[units.words[tokens], units.pairs[tokens[paired]]]
    found = sparse.csr_matrix((np.ones(len(at[0]), bool), at), (len(rows), units.size))
    return sparse.diags((texts.lengths[rows] + 1.0) ** -0.5) @ found


class WordNgrams(NamedTuple):
    """The fitted linear model. Features are stored as hashes, so a run folder holds no training phrase."""

    keys: np.ndarray  # the sorted hashes, ending in a sentinel that is above all others and has no weight
    weights: np.ndarray  # [keys, C]
    bias: np.ndarray  # [C]

    @classmethod
    def fit(cls, texts: EncodedTexts, classes: int, row_weights: np.ndarray) -> "WordNgrams":
        """Fits each target. `classes` is the number of all targets' classes. `row_weights` are [N, A]."""
        units, rows = _units(texts), some_rows(texts.lengths, texts.labels, _MOST_TOKENS)
        keys, first, columns = np.unique(units.keys, True, True)
        parts = sparse.csr_matrix((np.ones(len(columns)), (units.owners, columns)), (units.size, len(keys)))
        inputs, labels = _present(texts, units, rows, None) @ parts, texts.labels[rows]
        seen = inputs.getnnz(axis=0)
        common = np.argsort(-seen, kind="stable")[: min(np.sum(seen > 1), _MOST_WEIGHTS // classes)]
        kept = np.sort(common)
        weights, bias = np.zeros((len(kept) + 1, classes), np.float32), np.zeros(classes, np.float32)
        if len(kept):
            inputs, letters = inputs[:, kept], units.letters[first[kept]]
            each = map(partial(fit_machine, inputs, kinds=letters), labels.T, row_weights[rows].T)
            weights[:-1], bias[:] = (np.concatenate(part, axis=-1) for part in zip(*each, strict=True))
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
        places = np.searchsorted(keys, units.keys)
        known = keys[places] == units.keys
        at = units.owners[known], places[known]
        parts = sparse.csr_matrix((np.ones(len(at[0]), np.float32), at), (units.size, len(keys)))
        return texts, units, parts @ self.model.weights

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        texts, units, weights = documents.prepared(self._prepare)
        return (_present(texts, units, documents.rows, masks) @ weights + self.model.bias)[:, self._columns]

    def evidence(self, documents: Documents, targets: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        """Returns each token's evidence. A word or a pair counts once in a text, so its repeats split it."""
        texts, units, weights = documents.prepared(self._prepare)
        found = []
        for row, target, direction in zip(documents.rows, targets, directions, strict=True):
            own = slice(texts.starts[row], texts.starts[row] + texts.lengths[row])
            each = units.words[own], units.pairs[own][:-1]
            word, pair = (_shared(weights, present, self._columns[target], direction) for present in each)
            word[1:] += pair
            word[:-1] += pair
            found.append(word / np.sqrt(len(word) + 1))
        return found


def _shared(weights: np.ndarray, units: np.ndarray, columns: np.ndarray, direction: np.ndarray) -> np.ndarray:
    distinct, places, counts = np.unique(units, return_inverse=True, return_counts=True)
    return (weights[distinct[:, None], columns] @ direction / counts)[places]
