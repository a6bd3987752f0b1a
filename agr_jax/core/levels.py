"""The grid on which tokens' scores lie, so that a histogram of constant size counts any amount of text."""

from typing import Any

import numpy as np

BITS = 20
LEVELS = 2**BITS
LIMIT = 64.0
RESOLUTION = 2 * LIMIT / LEVELS


def to_levels(scores: Any) -> Any:
    """Of a NumPy or a JAX array."""
    numpy = scores.__array_namespace__()
    return numpy.clip(numpy.floor(scores / RESOLUTION) + LEVELS // 2, 0, LEVELS - 1).astype(np.int32)


def from_levels(levels: np.ndarray) -> np.ndarray:
    """Four decimals tell all levels apart."""
    return np.round((levels - LEVELS // 2) * RESOLUTION, 4)
