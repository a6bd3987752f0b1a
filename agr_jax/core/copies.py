"""Which texts are copies of each other, or nearly so. Splits, folds and the audit all go by this.

Near pairs are found by MinHash, so the time grows only as the texts do.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, compress, pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from agr_jax.core.documents import Document
from agr_jax.core.masks import spans_of
from agr_jax.core.redaction import Redaction
from agr_jax.core.tokenizer import fold, is_word

_SHINGLE = 4  # Texts are compared by their runs of this many characters.
_NEAR = 0.8  # Two texts are near if they have this share of all their runs in common.
_BANDS = 12  # With this many bands, two near texts agree in one of them 99 times in 100.
_BAND = 5  # A band has this many hashes.
_FACTORS = np.random.default_rng(0).integers(2**63, size=_BANDS * _BAND + _SHINGLE, dtype=np.uint64) * 2 + 1
_CHARACTERS_AT_ONCE = 50_000  # Texts are hashed in chunks of this size, which fit the processor's cache.

_TEXTS_OF_A_CODE = 5  # A number in this many texts, as in `error 5012`, is kept. A rarer one is an id.
_PASSAGE = 8  # A footer or a template is found by its runs of this many words.
_TEXTS_OF_A_TEMPLATE = 10  # A passage that fewer texts share is taken for a text and its copies.
_OWN_WORDS = 3  # Fewer words in a row are a name or a slip, and do not make a text of its own.
_WORDS_SEARCHED = 300_000  # Footers are counted in a sample of this size, beside the near texts.
_MOST_OF_ROWS = 0.1  # A group with a larger share of the rows may be a template.

_DIGITS = re.compile(r"\d+")


def _plain(texts: Sequence[Sequence[str]]) -> list[str]:
    """The words of each text, without letter case, punctuation and ids. One with no word keeps its signs."""
    forms = {token: fold(token) * is_word(token) for token in {*chain.from_iterable(texts)}}
    numbers = {token for token in forms if _DIGITS.search(token)}
    counts = Counter(chain.from_iterable(map(numbers.intersection, texts)))
    forms |= {token: _DIGITS.sub("0", forms[token]) for token in numbers if counts[token] < _TEXTS_OF_A_CODE}
    return [" ".join(filter(None, map(forms.__getitem__, text))) or "".join(text) for text in texts]


def _shingles(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The hash of every run of characters in the texts, and the place where each text's runs start."""
    letters = [text.replace(" ", "").ljust(_SHINGLE) for text in texts]
    codes = np.frombuffer("".join(letters).encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.uint64)
    mixed = np.lib.stride_tricks.sliding_window_view(codes, _SHINGLE) @ _FACTORS[-_SHINGLE:]
    ends = np.cumsum([*map(len, letters)])[:-1]
    mixed = np.delete(mixed, (ends[:, None] - np.arange(1, _SHINGLE)).ravel())  # These runs span two texts.
    return mixed ^ mixed >> np.uint64(32), np.r_[0, ends] - (_SHINGLE - 1) * np.arange(len(texts))


def _bands(texts: Sequence[str]) -> np.ndarray:
    """[bands, N] hashes. Texts that are near are likely to agree in some band."""
    shingles, starts = _shingles(texts)
    least = np.array([np.minimum.reduceat(shingles * factor, starts) for factor in _FACTORS[:-_SHINGLE]])
    return least.reshape(_BANDS, _BAND, -1).sum(axis=1)  # type: ignore[no-any-return]


def _are_near(one: str, other: str) -> bool:
    shingles, (_, middle) = _shingles([one, other])
    first, second = {*shingles[:middle].tolist()}, {*shingles[middle:].tolist()}
    return len(first & second) >= _NEAR * len(first | second)


def _numbered(values: Sequence[object]) -> tuple[list, np.ndarray]:
    """The distinct values, and the place of each value among them."""
    places: dict[object, int] = {}
    numbers = np.array([places.setdefault(value, len(places)) for value in values], int)
    return [*places], numbers


def _linked(texts: Sequence[str]) -> np.ndarray:
    """A number for each text, which near ones share. A text is compared with its neighbour in each band."""
    texts, places = _numbered(texts)
    chunks = np.cumsum([*map(len, texts)]) // _CHARACTERS_AT_ONCE
    edges = [0, *(1 + np.flatnonzero(np.diff(chunks))), len(texts)]
    candidates: set[tuple[int, int]] = set()
    for band in np.hstack([_bands(texts[start:end]) for start, end in pairwise(edges)]):
        order = np.argsort(band, kind="stable")
        same = np.flatnonzero(band[order[1:]] == band[order[:-1]])
        candidates.update(zip(order[same].tolist(), order[same + 1].tolist(), strict=True))
    near = np.array([pair for pair in candidates if _are_near(texts[pair[0]], texts[pair[1]])], int)
    links = sparse.coo_matrix((np.ones(len(near)), near.reshape(-1, 2).T), (len(texts), len(texts)))
    return connected_components(links, directed=False)[1][places]  # type: ignore[no-any-return]


def _passages(text: str) -> list[int]:
    """The hash of each run of words. Runs reach past both ends, so that every word is in as many."""
    words = [""] * (_PASSAGE - 1) + text.split() + [""] * (_PASSAGE - 1)
    return [*map(hash, zip(*(words[start:] for start in range(_PASSAGE)), strict=False))]


def _own_part(text: str, counts: Counter[int]) -> str:
    """The text without the footer or template that it shares with many others, if it has more to say."""
    words, shared = text.split(), np.array([counts[passage] for passage in _passages(text)], int)
    if (most := shared[_PASSAGE - 1 : len(words)].max(initial=0)) < _TEXTS_OF_A_TEMPLATE:
        return text
    is_own = np.convolve(shared >= most / 2, np.ones(_PASSAGE), "valid") == 0
    has_more = any(end - start >= _OWN_WORDS for start, end in spans_of(is_own))
    return " ".join(compress(words, is_own)) if has_more else text


def _groups(texts: Sequence[tuple[str, ...]]) -> np.ndarray:
    """Two texts are in one group if they are near as wholes, and also in the parts that are their own."""
    distinct, of_tokens = _numbered(texts)
    plain, of_words = _numbered(_plain(distinct))
    groups = _linked(plain)
    if near := np.flatnonzero(np.bincount(groups)[groups] > 1).tolist():
        step = 1 + sum(map(len, distinct)) // _WORDS_SEARCHED
        searched = {*near, *range(0, len(plain), step)}
        counts = Counter(chain.from_iterable({*_passages(plain[place])} for place in searched))
        groups[near] += len(plain) * _linked([_own_part(plain[place], counts) for place in near])
    return groups[of_words][of_tokens]  # type: ignore[no-any-return]


def copies_of(documents: Sequence[Document]) -> np.ndarray:
    """[N]: a number from 0 that copies share. Pairs are copies if both their texts and their queries are."""
    if not documents:
        return np.zeros(0, int)
    seen = [*map(Redaction(secrets=True).seen, documents)]
    groups = _groups([each.tokens for each in seen]).tolist()
    if any(each.query for each in seen):
        groups = [*zip(groups, _groups([each.query_tokens for each in seen]).tolist(), strict=True)]
    return _numbered(groups)[1]


def split_keys(documents: Sequence[Document]) -> list[bytes]:
    """For each text, a hash that it shares with all the texts that must stay on its side of a split.

    It is the least `Document.key` among its copies, so it depends on no seed and no order of the rows.
    """
    keys, groups = [each.key for each in documents], copies_of(documents)
    members: dict[int, set[bytes]] = defaultdict(set)
    of_classes: dict[tuple[str, str], set[int]] = defaultdict(set)
    for document, key, group in zip(documents, keys, groups.tolist(), strict=True):
        members[group].add(key)
        for name in document.classes:
            of_classes[name].add(group)
    # A template that fills much of the data, or all of a class, cannot be held out as a whole.
    large = np.flatnonzero(np.bincount(groups) > _MOST_OF_ROWS * len(keys)).tolist()
    templates = {group for group in large if len(members[group]) >= _TEXTS_OF_A_TEMPLATE}
    templates.update(*(own for own in of_classes.values() if len(own) == 1))
    least = {group: min(own) for group, own in members.items() if group not in templates}
    return [least.get(group, key) for key, group in zip(keys, groups.tolist(), strict=True)]
