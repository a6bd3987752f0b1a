"""Class probabilities from networks that were trained on balanced batches."""

from collections.abc import Sequence

import numpy as np


def class_probabilities(logits: np.ndarray, class_counts: Sequence[int]) -> np.ndarray:
    """[N, C]. Balanced sampling divides the classes' frequencies out; this multiplies them back in."""
    corrected = logits.astype(np.float64) + np.log(class_counts)
    return np.exp(corrected - np.logaddexp.reduce(corrected, axis=-1, keepdims=True))
