"""Texts that are the same or nearly so, found by MinHash in time that grows as the texts do."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from agr_jax.core.documents import Document
from agr_jax.core.tokenizer import fold, is_word

_SHINGLE, _NEAR = 4, 0.8  # characters; and the Jaccard index of two texts' shingles
_BANDS, _BAND = 12, 5  # two texts that are near share a band 99 times in 100
_FACTORS = np.random.default_rng(0).integers(2**63, size=_BANDS * _BAND + _SHINGLE, dtype=np.uint64) * 2 + 1
_AT_ONCE = 256


def _plain(document: Document) -> str:
    """Without case, spaces and punctuation, unless that is all that it has."""
    tokens = [*document.tokens, *document.query_tokens]
    return "".join(map(fold, [*filter(is_word, tokens)] or tokens)).ljust(_SHINGLE)


def _shingles(text: str) -> np.ndarray:
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.uint64)
    mixed = np.lib.stride_tricks.sliding_window_view(codes, _SHINGLE) @ _FACTORS[-_SHINGLE:]
    return np.unique(mixed ^ mixed >> np.uint64(32))


def _bands(texts: Sequence[str]) -> np.ndarray:
    """[bands, N]."""
    each = [*map(_shingles, texts)]
    joined, starts = np.concatenate(each), np.cumsum([0, *map(len, each[:-1])])
    least = np.array([np.minimum.reduceat(joined * factor, starts) for factor in _FACTORS[:-_SHINGLE]])
    return least.reshape(_BANDS, _BAND, -1).sum(axis=1)  # type: ignore[no-any-return]


def _are_near(one: str, other: str) -> bool:
    first, second = _shingles(one), _shingles(other)
    shared = len(np.intersect1d(first, second, assume_unique=True))
    return shared >= _NEAR * (len(first) + len(second) - shared)


def groups(documents: Sequence[Document]) -> list[list[int]]:
    """The places of two or more, in order. A text is compared with its neighbour in each band's bucket."""
    numbers: dict[str, int] = {}
    copies = np.array([numbers.setdefault(_plain(each), len(numbers)) for each in documents])
    texts, candidates = [*numbers], set[tuple[int, int]]()
    for band in np.hstack([_bands(texts[n : n + _AT_ONCE]) for n in range(0, len(texts), _AT_ONCE)]):
        order = np.argsort(band, kind="stable")
        same = np.flatnonzero(band[order[1:]] == band[order[:-1]])
        candidates.update(zip(order[same].tolist(), order[same + 1].tolist(), strict=True))
    near = [(one, other) for one, other in candidates if _are_near(texts[one], texts[other])]
    links = sparse.coo_matrix(
        (np.ones(len(near)), np.reshape(near, (-1, 2)).astype(int).T), (len(texts),) * 2
    )
    found: dict[int, list[int]] = {}
    for place, group in enumerate(connected_components(links, directed=False)[1][copies].tolist()):
        if documents[place].tokens:
            found.setdefault(group, []).append(place)
    return [places for places in found.values() if len(places) > 1]
