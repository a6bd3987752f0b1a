"""Dealing rows into folds, for every fit that holds some out."""

import numpy as np


def dealt_by_class(labels: np.ndarray, count: int, copies: np.ndarray | None = None) -> np.ndarray:
    """Each row's fold, from 0. Rows are dealt like cards, class by class, so each fold has its share of each.

    Args:
        labels: [N], or [N, A] for several targets.
        count: of the folds.
        copies: [N] numbers. Rows that have the same one get the same fold.
    """
    keys = np.arange(len(labels)) if copies is None else copies
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.lexsort(np.atleast_2d(labels[first].T)))[groups] % count  # type: ignore[no-any-return]
