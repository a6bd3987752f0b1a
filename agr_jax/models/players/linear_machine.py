"""A linear support vector machine on sparse features, for each class against the rest."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse


def fit_machine(
    inputs: Any, labels: np.ndarray, counted: np.ndarray, factors: Any = 1.0, *, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the weights and the bias.

    `counted` weighs the rows, `factors` weigh the features, and `kinds` puts the features in two groups.
    """
    from sklearn.svm import LinearSVC  # It is imported late, since it takes a second to load.

    if labels.min() < 0:
        inputs, counted, labels = inputs[labels >= 0], counted[labels >= 0], labels[labels >= 0]
    scales = _scales(inputs, labels, factors, kinds)
    with warnings.catch_warnings(action="ignore"):  # It warns of convergence, and of classes with few rows.
        machine = LinearSVC(C=0.7, dual=True, tol=0.1, random_state=0)
        machine.fit(inputs @ sparse.diags(scales), labels, counted)
    sides = np.array([-1, 1]) if labels.max() == 1 else 1
    return sides * scales[:, None] * machine.coef_.T, sides * machine.intercept_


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
