"""The words of short texts, each as a text of its own.

Hiding a word does little where another backs it up. What it says alone shows its part all the same.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.protocol import Documents

SHORT_TEXT = 48  # tokens. In a longer text one word alone says little, and the words cost as much as the text
MIX = np.array([0.84, 0.12, 0.2])  # chosen on dev queries and tweets


class Words(NamedTuple):
    documents: Documents  # each distinct word, and the empty text
    # For each text: those of its tokens, and then the empty one. None for a long text, and for a pair.
    places: list[np.ndarray | None]


def _all_words(documents: Documents) -> Words:
    known: dict[tuple[str, int], int] = {}
    places = [
        np.array([known.setdefault((word, each.fold), len(known)) for word in (*each.tokens, "")])
        if 0 < len(each.tokens) <= SHORT_TEXT and each.query is None
        else None
        for each in documents
    ]
    # The empty one has an empty token. Without any, its labels would be ruled out, and not just unlikely.
    return Words(Documents([Document((word,), fold=fold) for word, fold in known]), places)


def words_of(documents: Documents) -> Words:
    """A word that several texts have is read once."""
    words, places = documents.prepared(_all_words)
    return Words(words, [places[row] for row in documents.rows])


def with_words(
    removals: Sequence[np.ndarray],
    documents: Documents,
    shares: Iterable[np.ndarray],
    logits_of: Callable[[Documents], np.ndarray],
    log_odds: Callable[[np.ndarray, np.ndarray], np.ndarray],
    targets: np.ndarray,
    whole: np.ndarray,
) -> list[np.ndarray]:
    """Mixes what hiding each word does with what it says alone, and with its share of what all of them say.

    `log_odds` takes some rows and their logits. `whole` are the [N, C] logits of the whole texts.
    """
    (words, places), found = words_of(documents), [*removals]
    alone, leads = logits_of(words), log_odds(np.arange(len(whole)), whole)
    for row, (own, share) in enumerate(zip(places, shares, strict=True)):
        if own is not None:
            *said, empty = log_odds(np.full(len(own), row), alone[own, targets[row]])
            found[row] = MIX @ [removals[row], np.subtract(said, empty), share * (leads[row] - empty)]
    return found
