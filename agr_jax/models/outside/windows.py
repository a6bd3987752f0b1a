"""Combines the windows in which a classifier reads a text that is too long for it."""

from collections.abc import Sequence

import numpy as np


def mean_by_text(logits: np.ndarray, rows: Sequence[int]) -> np.ndarray:
    """Averages the windows' logits into [N, C]. `rows` gives each window's text, and omits no text."""
    sums = np.zeros((max(rows) + 1, logits.shape[1]))
    np.add.at(sums, rows, logits)
    return sums / np.bincount(rows)[:, None]
