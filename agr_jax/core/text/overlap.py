"""What a text has in common with its query."""

from collections import Counter
from collections.abc import Sequence
from math import log

import numpy as np

from agr_jax.core.tokenizer import fold, is_word

_LONG_WORD = 5  # A word's weight grows with its letters up to this many, since short words are mostly common.


def sentence_numbers(breaks: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The number of each token's sentence, by the rule of `spans.whole_sentences`."""
    marks = breaks & ~words
    return np.cumsum(np.roll(breaks, 1) & ~marks & (np.arange(len(breaks)) > 0))


def overlap(tokens: Sequence[str], breaks: np.ndarray, query: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each token: whether the query has that word, and its sentence's score as a share of the best.

    A sentence scores for each word of the query that it has, and more for one that few others have. Where
    none has any, all are the best.
    """
    wanted = {fold(word) for word in query if is_word(word)}
    sentences = sentence_numbers(breaks, np.array([*map(is_word, tokens)], bool))
    words = [*map(fold, tokens)]
    asked = np.array([word in wanted for word in words], bool)
    found = sorted({(int(sentences[place]), words[place]) for place in np.flatnonzero(asked)})
    holders, scores = Counter(word for _, word in found), np.zeros(sentences.max(initial=0) + 1, np.float32)
    for sentence, word in found:
        scores[sentence] += log(1 + len(scores) / holders[word]) * min(len(word), _LONG_WORD)
    return asked, (scores / scores.max() if found else scores + 1)[sentences]


def best_sentence(shares: np.ndarray, breaks: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The mask of the first sentence that has the most overlap."""
    sentences = sentence_numbers(breaks, words)
    return sentences == (sentences[shares.argmax()] if len(shares) else 0)
