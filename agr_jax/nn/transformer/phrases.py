"""A raw text's own pieces, each given to one of our tokens, and the pieces to read when tokens are hidden.

A tokenizer may join our tokens: `wo n't` is `won ' t`, and a Thai word is one piece of many tokens. Such a
piece must vanish with any of them. So beside the text's own pieces we list phrases: runs of tokens with no
space between them, each with pieces that depend on that run alone. shown.py picks among
those that a mask shows whole.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np
import regex

from agr_jax.core.documents import Document

_SPACE = re.compile(r"[^\S\x00-\x08\x0b\x0c\x0e-\x1f\x85]")  # not the controls, which BERT deletes
# This is not the list of `core.tokenizer`: it adds the Tai scripts and Ahom, and lacks the digits and most
# signs of Thai, Lao, Khmer and Myanmar. Using one list for both would change what stored models read.
_UNSPACED = regex.compile(r"\s*[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}ー]")
_SPACE_MARKS = str.maketrans("", "", "▁ĠĊĉč")  # SentencePiece's, and a byte-level tokenizer's
_LONGEST_PHRASE = 3  # A phrase within a word has at most this many tokens.
_LONGEST_UNSPACED_PHRASE = 12  # In a script without spaces, such as Thai, it may have this many.
_CACHED = 2**17  # Each of the Phraser's caches holds this many entries.
_UNKNOWN = "\0"  # This stands for the spelling of an unknown piece.
_SLACK = 8  # This many characters may be skipped to find a piece in the text.

Parts = tuple[str, ...]  # each token's text, with the white space before it
Owned = tuple[tuple[int, int], ...]  # each piece's id, and the place of its token


class Phrased(NamedTuple):
    """One text."""

    pieces: np.ndarray  # [P, 2]: id and token
    phrases: np.ndarray  # [Q, 4]: id, token, and the first token and the end of the piece's phrase
    most: int  # no mask shows more pieces


class _Word(NamedTuple):
    """What stands between two spaces. The rows are those of `Phrased`, counted from its first token."""

    pieces: Owned
    phrases: tuple[tuple[int, int, int, int], ...]
    most: int


class Phraser:
    """`encode` gives a text's pieces, `vocabulary` has the id of each piece, and `unknown` is an id."""

    def __init__(self, encode: Callable[[str], list[int]], vocabulary: dict[str, int], unknown: int) -> None:
        self._encode, self._vocabulary = encode, vocabulary
        self._pieces = {index: piece for piece, index in vocabulary.items()} | {unknown: _UNKNOWN}
        self._spelled_token = lru_cache(_CACHED)(lambda part: "".join(map(self._spelled, encode(part))))
        self._phrase = lru_cache(_CACHED)(lambda parts: self._owned(encode("".join(parts)), parts))
        self._short_word = lru_cache(_CACHED)(self._word)

    def __call__(self, document: Document, cut: int, prompt: str) -> Phrased:
        """The pieces of the first `cut` tokens, as they are split after the prompt, without the prompt's."""
        said = prompt.rstrip()
        parts, edges = _parts(document, cut, prompt[len(said) :])
        words = [
            (self._short_word if end - first <= _LONGEST_UNSPACED_PHRASE else self._word)(parts[first:end])
            for first, end in pairwise(edges)
        ]
        pieces = _joined([word.pieces for word in words], edges, 2)
        # A few tokenizers look across a space. If the whole text splits otherwise than its words, it decides.
        ids, before = self._encode(said + "".join(parts)), self._encode(said) if said else []
        if parts and ids[: len(before)] == before and ids[len(before) :] != pieces[:, 0].tolist():
            pieces = np.array(self._owned(ids[len(before) :], parts), np.int32).reshape(-1, 2)
        most = max(len(pieces), sum(word.most for word in words))
        return Phrased(pieces, _joined([word.phrases for word in words], edges, 4), most)

    def _word(self, parts: Parts) -> _Word:
        whole = self._owned(self._encode("".join(parts)), parts)
        phrases = self._inner_phrases(parts) if len(parts) > 1 else {}
        if len(parts) == 1 or _adds_anything(whole, 0, len(parts), phrases):
            phrases[0, len(parts)] = whole
        rows, most = [], [0] * len(parts)
        for (first, end), pieces in sorted(phrases.items()):
            rows += [(index, first + owner, first, end) for index, owner in pieces]
            counts = [0] * (end - first)
            for _, owner in pieces:
                counts[owner] += 1
            most[first:end] = map(max, most[first:end], counts)
        return _Word(whole, tuple(rows), sum(most))

    def _inner_phrases(self, parts: Parts) -> dict[tuple[int, int], Owned]:
        """A word's phrases, by first token and end. No token outside one affects whether it is listed."""
        unspaced = [bool(_UNSPACED.match(part)) for part in parts]
        phrases: dict[tuple[int, int], Owned] = {}
        for size in range(1, min(len(parts) - 1, _LONGEST_UNSPACED_PHRASE) + 1):
            for first, end in enumerate(range(size, len(parts) + 1)):
                run = unspaced[first:end]
                if all(run) and (index := self._looked_up("".join(parts[first:end]))) is not None:
                    phrases[first, end] = ((index, 0),)
                elif size == 1 or (size <= _LONGEST_PHRASE and not any(run)):
                    # After a space, since that is how a byte-level tokenizer knows the start of a word.
                    pieces = self._phrase((" " * bool(first) + parts[first], *parts[first + 1 : end]))
                    if size == 1 or _adds_anything(pieces, first, end, phrases):
                        phrases[first, end] = pieces
        return phrases

    def _looked_up(self, text: str) -> int | None:
        """The one piece for some characters of a script that has no spaces, if there is one."""
        return self._vocabulary.get(unicodedata.normalize("NFKC", text).strip())

    def _spelled(self, index: int) -> str:
        return self._pieces.get(index, _UNKNOWN).removeprefix("##").translate(_SPACE_MARKS)

    def _owned(self, ids: Sequence[int], parts: Parts) -> Owned:
        """Gives each piece to the token in which it starts.

        tokenizers 1.x gives no offsets, so each piece is searched for in the tokenizer's spelling of the
        tokens.
        """
        if len(parts) == 1:
            return tuple((index, 0) for index in ids)
        tokens = [*map(self._spelled_token, parts)]
        text, ends = "".join(tokens), [*accumulate(map(len, tokens))]
        owned, cursor, slack = [], 0, _SLACK
        for index in ids:
            piece = self._spelled(index)
            start = -1 if piece == _UNKNOWN else text.find(piece, cursor, cursor + len(piece) + slack)
            owned.append((index, min(bisect_right(ends, max(start, cursor)), len(parts) - 1)))
            if piece:  # A piece that is not found may stand for any number of characters.
                cursor, slack = (cursor + 1, len(text)) if start < 0 else (start + len(piece), _SLACK)
        return tuple(owned)


def _adds_anything(pieces: Owned, first: int, end: int, shorter: dict[tuple[int, int], Owned]) -> bool:
    """False if the run would be read in just this way without a phrase of its own."""
    alone = tuple((index, at - first) for at in range(first, end) for index, _ in shorter[at, at + 1])
    runs = (
        (at, stop)
        for at in range(first, end)
        for stop in range(at + 2, min(end, at + _LONGEST_UNSPACED_PHRASE) + 1)
    )
    return pieces != alone or any(run in shorter for run in runs)


def _parts(document: Document, cut: int, opening: str) -> tuple[Parts, list[int]]:
    """Each token's text, and the edges of the words: each one's first token, and then the token count."""
    text, starts, edges = document.text, [0], [0]
    for place, ((_, end), (start, _)) in enumerate(pairwise(document.offsets[: cut + 1]), 1):
        space = _SPACE.search(text, end, start)
        starts.append(space.start() if space else start)
        if space and place < cut:
            edges.append(place)
    parts = [text[start:end] for start, end in pairwise([*starts, len(text)])][:cut]
    return ((opening + parts[0], *parts[1:]), [*edges, cut]) if parts else ((), [])


def _joined(rows_of_words: Sequence[Sequence[Sequence[int]]], edges: list[int], columns: int) -> np.ndarray:
    """The words' rows end to end, with tokens counted from the start of the text."""
    rows = np.fromiter(chain.from_iterable(chain.from_iterable(rows_of_words)), np.int32).reshape(-1, columns)
    rows[:, 1:] += np.repeat(np.array(edges[:-1], np.int32), [*map(len, rows_of_words)])[:, None]
    return rows
