"""A classifier reads a long text in several windows."""

from collections.abc import Sequence

import numpy as np


def mean_by_text(logits: np.ndarray, rows: Sequence[int]) -> np.ndarray:
    """[N, C], from the logits of each window and the row of its text. Every text has one."""
    sums = np.zeros((max(rows) + 1, logits.shape[1]))
    np.add.at(sums, rows, logits)
    return sums / np.bincount(rows)[:, None]
