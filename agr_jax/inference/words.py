"""The words of short texts, each read as a text of its own.

Hiding a word changes little if another word says the same. Reading it alone still shows what it contributes.
"""

from typing import NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.protocol import Documents

SHORT_TEXT = 48  # In a text of more tokens, one word alone says little, and reading each costs too much.
# These weigh hiding a word, reading it alone, and its share. They were chosen on dev queries and tweets.
MIX = np.array([0.84, 0.12, 0.2])


class Words(NamedTuple):
    documents: Documents  # each distinct word, and the empty text
    # For each text, the rows in `documents` of its tokens and then of the empty text. None if long or a pair.
    places: list[np.ndarray | None]


def _all_words(documents: Documents) -> Words:
    known: dict[tuple[str, int], int] = {}
    places = [
        np.array([known.setdefault((word, each.fold), len(known)) for word in (*each.tokens, "")])
        if 0 < len(each.tokens) <= SHORT_TEXT and each.query is None
        else None
        for each in documents
    ]
    # The empty text gets one empty token, since a text with no token has all its labels ruled out.
    return Words(Documents([Document((word,), fold=fold) for word, fold in known]), places)


def words_of(documents: Documents) -> Words:
    """The Words of these documents. A word that several texts have is listed once."""
    words, places = documents.prepared(_all_words)
    return Words(words, [places[row] for row in documents.rows])
