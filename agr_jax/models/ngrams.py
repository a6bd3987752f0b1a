"""A linear model of n-grams: which ones a text has, how they are fitted, and what each token earns from them.

The default model takes its n-grams from word pieces, and trained players from words. Both list them as
`Runs`, and keep a sorted table of hashes that ends in a sentinel, which is above all and has no weight.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Runs(NamedTuple):
    """Every n-gram of one length in some texts, which lie end to end. A list of them starts at length 1."""

    rows: np.ndarray  # its text
    starts: np.ndarray  # its first place
    keys: np.ndarray  # a number that equal n-grams share


def length_factor(length: Any) -> Any:
    """The factor by which an n-gram counts less in a longer text."""
    return (length + 1) ** -0.5


def places_in(table: Any, hashes: Any) -> Any:
    """Each hash's place in the table, or the sentinel's if it has none. NumPy or JAX arrays."""
    arrays = hashes.__array_namespace__()
    found = arrays.searchsorted(table, hashes)
    return arrays.where(table[found] == hashes, found, len(table) - 1)


def presence(runs: Sequence[Runs], lengths: np.ndarray, width: int) -> Any:
    """Sparse [N, width], by key: an n-gram counts once in a text, however often it is there."""
    rows, _, keys = map(np.concatenate, zip(*runs, strict=True))
    found = sparse.csr_matrix((np.ones(len(rows), bool), (rows, keys)), (len(lengths), width))
    scales = np.repeat(length_factor(lengths), np.diff(found.indptr))
    return sparse.csr_matrix((scales, found.indices, found.indptr), found.shape)


def shared_out(
    runs: Sequence[Runs],
    worth: Callable[[np.ndarray, np.ndarray], np.ndarray],
    begins: np.ndarray,
    texts: int,
) -> tuple[np.ndarray, np.ndarray]:
    """What each place and each text earns, given the `worth` of an n-gram by its row and key.

    The repeats of an n-gram in a text split its worth. Each gives its part once to every token that it
    touches, and `begins` says at which places a token begins.
    """
    of_places, of_texts = np.zeros(len(begins)), np.zeros(texts)
    for size, (rows, starts, keys) in enumerate(runs, 1):
        _, same, repeats = np.unique(keys * np.int64(texts) + rows, return_inverse=True, return_counts=True)
        parts = worth(rows, keys) / repeats[same]
        of_texts += np.bincount(rows, parts, texts)
        for step in range(size):
            of_places[starts + step] += parts * (begins[starts + step] | (step == 0))
    return of_places, of_texts


def commonest(counts: np.ndarray, among: np.ndarray, most: int) -> np.ndarray:
    """The `most` features with the highest counts, of those at the places `among`, in order."""
    return np.sort(among[np.argsort(-counts[among], kind="stable")[:most]])


def fit_machines(
    inputs: Any, labels: np.ndarray, row_weights: np.ndarray, kinds: np.ndarray, factors: Any = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """[G, K] weights and [K] biases, by a support vector machine for each class against its target's others.

    `labels` and `row_weights` are [N, A]. The [G] `kinds` put the features in two groups, and the [A, G]
    `factors` weigh them.
    """
    from sklearn.svm import LinearSVC  # It is imported late, since it takes a second to load.

    weights, biases = [], []
    for target, factor in enumerate(np.broadcast_to(factors, (labels.shape[1], len(kinds)))):
        known = labels[:, target] >= 0
        own, label = inputs if known.all() else inputs[known], labels[known, target]
        scales = _scales(own, label, factor, kinds)
        with warnings.catch_warnings(action="ignore"):  # It warns of convergence, and of rare classes.
            machine = LinearSVC(C=0.7, dual=True, tol=0.1, random_state=0)
            machine.fit(own @ sparse.diags(scales), label, row_weights[known, target])
        sides = np.array([-1, 1]) if label.max() == 1 else 1
        weights.append(sides * scales[:, None] * machine.coef_.T)
        biases.append(sides * machine.intercept_)
    return np.hstack(weights), np.hstack(biases)


def _scales(inputs: Any, labels: np.ndarray, factors: Any, kinds: np.ndarray) -> np.ndarray:
    """Scales up rare features and those that lean to a class, and gives both kinds the same total weight."""
    members = sparse.csr_matrix((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    counts = 1 + (members @ (inputs > 0)).toarray()
    rest = counts.sum(axis=0) - counts - len(counts) + 2
    ratio = np.log(counts / counts.sum(axis=1, keepdims=True) / rest * rest.sum(axis=1, keepdims=True))
    rarity = 1 + np.log((1 + len(labels)) / (1 + inputs.getnnz(axis=0)))
    scales = factors * np.sqrt(rarity * (1e-3 + np.abs(ratio).max(axis=0)))
    energy = scales**2 * np.ravel(inputs.power(2).mean(axis=0))
    return scales / np.sqrt(2 * np.bincount(kinds, energy).clip(1e-30)[kinds.astype(int)])
