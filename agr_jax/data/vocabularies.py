"""Builds a vocabulary from the training texts, with or without word vectors."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.text.vocabulary import RESERVED, UNKNOWN, Vocabulary
from agr_jax.core.tokenizer import fold
from agr_jax.data import limits
from agr_jax.data.corpus import Corpus
from agr_jax.data.vector_files import model_vectors, read_vectors


def build_vocabulary(corpus: Corpus, vectors: str = "") -> Vocabulary:
    """Builds a run's vocabulary. `vectors` is a file, `hf:<model>`, or "" for learned embeddings."""
    if not vectors:
        return _learned(count_tokens(corpus.train))
    counts = count_tokens(chain(corpus.train, corpus.dev))
    vocabulary = with_vectors(counts, vectors)
    share = coverage(vocabulary, counts)
    if share == 0:
        raise AgrError(f"{vectors} has none of the training words. Give vectors in the texts' language.")
    log.info("Vectors cover %.1f%% of the train and dev tokens.", 100 * share)
    if share < 0.5:
        log.warning("Most tokens have no vector in %s. Is it in the texts' language?", vectors)
    return vocabulary


def count_tokens(examples: Iterable[Document]) -> Counter[str]:
    return Counter(chain.from_iterable(e.tokens + e.query_tokens if e.query else e.tokens for e in examples))


def coverage(vocabulary: Vocabulary, counts: Counter[str]) -> float:
    """Returns the share of the counted token occurrences that the vocabulary knows."""
    known = vocabulary.encode(counts) != UNKNOWN
    return float(np.array(list(counts.values())) @ known / max(1, counts.total()))


def with_vectors(counts: Counter[str], vectors: str) -> Vocabulary:
    """Builds a vocabulary of the counted tokens, then of as many other words as the limits allow."""
    if vectors.startswith("hf:"):
        words, table = model_vectors(vectors.removeprefix("hf:"), counts)
    else:
        words, table = read_vectors(vectors)
    rows: dict[str, int] = {}
    for row, word in enumerate(words):
        rows.setdefault(word, row)
    used = {rows.get(token, rows.get(fold(token), -1)) for token in counts} - {-1}
    dimensions = table.shape[1]
    size = min(limits.MAX_VECTOR_WORDS, limits.MAX_VECTOR_BYTES // (4 * dimensions) - len(RESERVED))
    others = (row for row in rows.values() if row not in used)
    order = [*sorted(used), *islice(others, max(0, size - len(used)))]
    matrix = np.zeros((len(RESERVED) + len(order), dimensions), np.float32)
    np.take(table, order, axis=0, out=matrix[len(RESERVED) :], mode="clip")  # "clip" avoids a copy.
    matrix[UNKNOWN] = _unknown_vector(table)
    return Vocabulary([*RESERVED, *(words[row] for row in order)], matrix, len(RESERVED) + len(used))


def _unknown_vector(table: np.ndarray) -> np.ndarray:
    """Returns a fixed vector of typical length. A zero vector would look like a token that is masked."""
    signs = np.unpackbits(np.frombuffer(hashlib.shake_128(b"unknown").digest(table.shape[1]), np.uint8))
    length = round(float(np.median(np.linalg.norm(table[:1000], axis=1))), 3) or 1.0
    return (2.0 * signs[: table.shape[1]] - 1) * length / np.sqrt(table.shape[1])


def _learned(counts: Counter[str]) -> Vocabulary:
    folded: Counter[str] = Counter()
    for token, count in counts.items():
        folded[fold(token)] += count
    # Words seen once stay unknown, which is how the unknown embedding gets trained.
    ranked = sorted((word for word in folded if folded[word] > 1), key=lambda word: (-folded[word], word))
    words = [*RESERVED, *ranked[: limits.MAX_LEARNED_WORDS]]
    return Vocabulary(words, None, len(words))
