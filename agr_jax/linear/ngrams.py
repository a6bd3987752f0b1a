"""The predictor's linear part: weights on words, on pairs of words, and on the letters within words.

A few thousand texts are too few for a network to learn every telling word, and a linear model needs each
only twice. It reads the words that a mask shows, and of the others only how many there are.
"""

import hashlib
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from agr_jax.data.batching import Texts
from agr_jax.data.text.tokenizer import fold

_LETTERS = (3, 4, 5)
_LONGEST_WORD = 40
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that the order of a pair's words matters
_MOST_WEIGHTS, _MOST_TOKENS = 8_000_000, 6_000_000


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


@lru_cache(2**16)
def _keys(token: str) -> bytes:
    """The word's own key, then those of its runs of letters."""
    word = fold(token)
    edged = f"<{word[:_LONGEST_WORD]}>"
    runs = dict.fromkeys(edged[i : i + n] for n in _LETTERS for i in range(len(edged) - n + 1))
    return _key(word) + b"".join(_key(f" {run}") for run in runs)


def word_keys(forms: Sequence[str]) -> np.ndarray:
    return np.frombuffer(b"".join(_key(fold(form)) for form in forms), "<u8")


class _Units(NamedTuple):
    """The distinct words of some texts, then their distinct pairs."""

    words: np.ndarray  # for each token, its unit
    pairs: np.ndarray  # for each token, the unit that it makes with the next; -1 at the end of a text
    owners: np.ndarray  # for each feature of a unit, that unit
    keys: np.ndarray  # and the feature's key
    letters: np.ndarray  # and whether it is a run of letters
    size: int


def _units(texts: Texts) -> _Units:
    each = [np.frombuffer(_keys(form), "<u8") for form in texts.forms]
    own, first, of_form = np.unique(np.array([keys[0] for keys in each], np.uint64), True, True)
    words, inner = of_form[texts.form_ids], np.ones(len(texts.form_ids), bool)
    inner[(texts.starts + texts.lengths - 1)[texts.lengths > 0]] = False
    joined, of_token = np.unique((own[words] * _MIXER + own[np.roll(words, -1)])[inner], return_inverse=True)
    pairs = np.full(len(words), -1)
    pairs[inner] = len(own) + of_token
    count, runs = len(own) + len(joined), [each[form][1:] for form in first]
    owners = np.concatenate([np.arange(count), np.repeat(np.arange(len(own)), [*map(len, runs)] or 0)])
    return _Units(
        words, pairs, owners, np.concatenate([own, joined, *runs]), np.arange(len(owners)) >= count, count
    )


def _present(texts: Texts, units: _Units, rows: np.ndarray, masks: Sequence[np.ndarray] | None) -> Any:
    """[rows, units]: a unit counts once if it is shown, and less in a longer text."""
    shown = [np.arange(n) for n in texts.lengths[rows]] if masks is None else [*map(np.flatnonzero, masks)]
    lines = np.repeat(np.arange(len(rows)), [*map(len, shown)] or 0)
    tokens = np.concatenate([np.zeros(0, int), *shown]) + texts.starts[rows][lines]
    paired = np.flatnonzero((np.diff(tokens) == 1) & (np.diff(lines) == 0))
    at = np.r_[lines, lines[paired]], np.r_[units.words[tokens], units.pairs[tokens[paired]]]
    found = sparse.csr_matrix((np.ones(len(at[0]), bool), at), (len(rows), units.size))
    return sparse.diags((texts.lengths[rows] + 1.0) ** -0.5) @ found


class Evidence(NamedTuple):
    """What each word and pair of some texts says for each class."""

    texts: Texts
    units: _Units
    weights: np.ndarray  # [units, C]; for multi-label data [units, 2 A]
    bias: np.ndarray
    multi_label: bool

    @property
    def _pairs(self) -> np.ndarray | None:
        """For multi-label data, the [N, 2] columns of the label that each text is read for."""
        targets = self.texts.targets
        return None if targets is None or not self.multi_label else 2 * targets[:, None] + np.arange(2)

    def logits(self, rows: np.ndarray, masks: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """[rows, C], from what each row's mask shows."""
        logits = _present(self.texts, self.units, rows, masks) @ self.weights + self.bias
        return logits if (pairs := self._pairs) is None else np.take_along_axis(logits, pairs[rows], axis=1)

    def support(self, classes: np.ndarray) -> list[np.ndarray]:
        """For each token, how far it favours its text's class over the mean one. A pair's words share its."""
        texts, first = self.texts, 0 if (pairs := self._pairs) is None else pairs[:, 0]
        wanted = np.repeat(first + classes, texts.lengths)
        mean = self.weights.mean(axis=1)  # 0 for multi-label data, as it is for each of its labels
        word, pair = (self.weights[unit, wanted] - mean[unit] for unit in self.units[:2])
        pair = pair * (self.units.pairs >= 0) / 2
        return texts.each(word + pair + np.roll(pair, 1))


class Ngrams(NamedTuple):
    """Features go by hash, so a run folder holds no phrase of its training texts."""

    keys: np.ndarray  # rising; the last is above all others, and has no weight
    weights: np.ndarray  # [keys, C]
    bias: np.ndarray  # [C]

    @classmethod
    def fit(cls, texts: Texts, classes: int) -> "Ngrams":
        """With several targets, `classes` counts those of all, and their weights stand side by side."""
        units, rows = _units(texts), texts.some_rows(_MOST_TOKENS)
        keys, first, columns = np.unique(units.keys, True, True)
        parts = sparse.csr_matrix((np.ones(len(columns)), (units.owners, columns)), (units.size, len(keys)))
        inputs, labels = _present(texts, units, rows, None) @ parts, texts.labels[rows]
        seen = inputs.getnnz(axis=0)
        common = np.argsort(-seen, kind="stable")[: min(np.sum(seen > 1), _MOST_WEIGHTS // classes)]
        kept = np.sort(common)
        weights, bias = np.zeros((len(kept) + 1, classes), np.float32), np.zeros(classes, np.float32)
        if len(kept):
            inputs, letters = inputs[:, kept], units.letters[first[kept]]
            each = [_machine(inputs, label, letters) for label in np.atleast_2d(labels.T)]
            weights[:-1], bias[:] = (np.concatenate(part, axis=-1) for part in zip(*each, strict=True))
        return cls(np.append(keys[kept], ~np.uint64(0)), weights, bias)

    def only(self, columns: slice) -> "Ngrams":
        return Ngrams(self.keys, np.ascontiguousarray(self.weights[:, columns]), self.bias[columns])

    def evidence(self, texts: Texts, multi_label: bool = False) -> Evidence:
        units = _units(texts)
        places = np.searchsorted(self.keys, units.keys)
        known = self.keys[places] == units.keys
        at = units.owners[known], places[known]
        parts = sparse.csr_matrix((np.ones(len(at[0]), np.float32), at), (units.size, len(self.keys)))
        return Evidence(texts, units, parts @ self.weights, self.bias, multi_label)


def _machine(inputs: Any, labels: np.ndarray, letters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and bias of a linear support vector machine, for each class against the rest."""
    from sklearn.svm import LinearSVC  # here, since it takes a second to load

    if labels.min() < 0:
        inputs, labels = inputs[labels >= 0], labels[labels >= 0]
    scales = _scales(inputs, labels, letters)
    with warnings.catch_warnings(action="ignore"):  # of convergence, and of classes with few rows
        machine = LinearSVC(C=0.7, dual=True, tol=0.1, random_state=0)
        machine.fit(inputs @ sparse.diags(scales), labels)
    sides = np.array([-1, 1]) if labels.max() == 1 else 1
    return sides * scales[:, None] * machine.coef_.T, sides * machine.intercept_


def _scales(inputs: Any, labels: np.ndarray, letters: np.ndarray) -> np.ndarray:
    """Rare features and those that lean to a class count more. Words and letters count the same in all."""
    members = sparse.csr_matrix((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    counts = 1 + (members @ (inputs > 0)).toarray()
    rest = counts.sum(axis=0) - counts - len(counts) + 2
    ratio = np.log(counts / counts.sum(axis=1, keepdims=True) / rest * rest.sum(axis=1, keepdims=True))
    rarity = 1 + np.log((1 + len(labels)) / (1 + inputs.getnnz(axis=0)))
    scales = np.sqrt(rarity * (1e-3 + np.abs(ratio).max(axis=0)))
    energy = scales**2 * np.ravel(inputs.power(2).mean(axis=0))
    return scales / np.sqrt(2 * np.bincount(letters, energy).clip(1e-30)[letters.astype(int)])
