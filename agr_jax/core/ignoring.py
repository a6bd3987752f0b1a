"""--ignore: words and phrases that a model never sees. A text is read as if they had not been written."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from agr_jax.core.documents import Document, Spans
from agr_jax.core.masks import mask_of, spans_of
from agr_jax.core.tokenizer import fold, split_tokens


class Ignored:
    """They match whole tokens, in any letter case. It is false where there are none."""

    def __init__(self, phrases: Sequence[str] = ()) -> None:
        self._by_last: dict[str, list[list[str]]] = {}
        for words in sorted(([*map(_plain, split_tokens(each))] for each in phrases), key=len, reverse=True):
            self._by_last.setdefault(words[-1] if words else "", []).append(words or [""])

    def __bool__(self) -> bool:
        return bool(self._by_last)

    def kept(self, tokens: Sequence[str]) -> np.ndarray:
        """The mask of what is seen. A phrase that forms once a word within it has gone goes too."""
        words, mask = [*map(_plain, tokens)], np.ones(len(tokens), bool)
        while not self._by_last.keys().isdisjoint(words):
            places, before = np.flatnonzero(mask), len(words)
            for end, word in enumerate(words, 1):
                for phrase in self._by_last.get(word, ()):
                    if words[max(end - len(phrase), 0) : end] == phrase:
                        mask[places[end - len(phrase) : end]] = False
            if len(words := [*compress(words, mask[places])]) == before:
                break
        return mask

    def hidden(self, document: Document) -> Document:
        """Without them, in its query too."""
        if not self:
            return document
        if document.query and not (mask := self.kept(document.query_tokens)).all():
            document = replace(document, query=Document.of(document.query).shown(mask))
        if (mask := self.kept(document.tokens)).all():
            return document

        def moved(spans: Spans) -> Spans:
            return tuple(spans_of(mask_of(spans, len(mask))[mask]))

        return replace(
            document,
            tokens=(*compress(document.tokens, mask),),
            raw=document.raw and document.shown(mask),
            rationale=document.rationale and moved(document.rationale),
            rationales=document.rationales
            and {name: moved(own) for name, own in document.rationales.items()},
        )


def _plain(token: str) -> str:
    return fold(token).casefold()
