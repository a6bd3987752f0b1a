"""One text's rationale, as a mask or as half-open spans of tokens."""

from collections.abc import Iterable

import numpy as np


def spans_of(mask: np.ndarray) -> list[tuple[int, int]]:
    """The runs of a 0/1 mask."""
    bounded = np.zeros(len(mask) + 2, bool)
    bounded[1:-1] = mask
    edges = (bounded[1:] != bounded[:-1]).nonzero()[0].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def mask_of(spans: Iterable[tuple[int, int]], length: int) -> np.ndarray:
    """The mask of the spans. Whatever lies past `length` is dropped."""
    mask = np.zeros(length, bool)
    for start, end in spans:
        mask[start:end] = True
    return mask
