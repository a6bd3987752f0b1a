"""The grid on which tokens' scores lie, so that a histogram of constant size counts any amount of text."""

from typing import Any

import numpy as np

BITS = 20  # A level has this many bits.
LEVELS = 2**BITS
LIMIT = 64.0  # The levels span the scores from -LIMIT to LIMIT.
RESOLUTION = 2 * LIMIT / LEVELS


def to_levels(scores: Any) -> Any:
    """The level of each score, for a NumPy or a JAX array."""
    numpy = scores.__array_namespace__()
    return numpy.clip(numpy.floor(scores / RESOLUTION) + LEVELS // 2, 0, LEVELS - 1).astype(np.int32)


def from_levels(levels: np.ndarray) -> np.ndarray:
    """The score of each level, to four decimals, which tell all levels apart."""
    return np.round((levels - LEVELS // 2) * RESOLUTION, 4)
