"""What a model sees of a text: nothing of the words of --ignore, and only the kind of each secret."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np

from agr_jax.core.documents import Document, Spans
from agr_jax.core.masks import mask_of, spans_of
from agr_jax.core.secrets import secrets_in
from agr_jax.core.tokenizer import fold, hashed, split_tokens

_DIGEST = re.compile(r"#(\d{1,4}):[0-9a-f]{16}")  # A digest is a phrase's token count and its hash.


def _plain(token: str) -> str:
    return fold(token).casefold()


def _digest(words: Sequence[str]) -> str:
    return f"#{len(words)}:{hashed(' '.join(words)).hex()}"


def digests_of(phrases: Iterable[str]) -> tuple[str, ...]:
    """The phrases of --ignore as hashes, since they may be people's names. A digest stays as it is."""
    found = (x if _DIGEST.fullmatch(x) else _digest([*map(_plain, split_tokens(x))]) for x in phrases)
    return tuple(sorted({*found}))


class Redaction:
    """Hides ignored words and secrets from a model. It is falsy if it changes no text.

    Args:
        ignore: phrases or their digests. They match whole tokens, in any letter case.
        secrets: whether e-mail addresses, keys and long numbers are replaced by their kinds.
    """

    def __init__(self, ignore: Sequence[str] = (), secrets: bool = False) -> None:
        self._digests, self._secrets = {*digests_of(ignore)}, secrets
        self._sizes = {int(digest[1:].partition(":")[0]) for digest in self._digests} - {0}

    @classmethod
    def of(cls, config: Any) -> Self:
        return cls(config.ignore, config.redact)

    def __bool__(self) -> bool:
        return self.ignores or self._secrets

    @property
    def ignores(self) -> bool:
        return bool(self._sizes)

    def has_ignored(self, document: Document) -> bool:
        return not (self._kept(document.tokens).all() and self._kept(document.query_tokens).all())

    def _kept(self, tokens: Sequence[str]) -> np.ndarray:
        """The mask of the tokens not ignored. It repeats, since a removal may form another ignored phrase."""
        mask, places = np.ones(len(tokens), bool), np.zeros(0, int)
        while self._sizes and len(places) != mask.sum():
            places, words = np.flatnonzero(mask), [*map(_plain, compress(tokens, mask))]
            for size in self._sizes:
                for start in range(len(words) - size + 1):
                    if _digest(words[start : start + size]) in self._digests:
                        mask[places[start : start + size]] = False
        return mask

    def _text(self, document: Document) -> tuple[Document, np.ndarray | None]:
        """Like `mapped`, but it leaves the query and the rationales as they are."""
        secrets = secrets_in(document.text) if self._secrets else []
        if not (secrets or self._sizes):
            return document, None
        # Secrets are found first, or ignoring `com` would lay the rest of an address bare.
        seen, places = _with_kinds(document, secrets)
        kept = np.bincount(places, self._kept(document.tokens), len(seen.tokens)) > 0
        if kept.all():
            return seen, places if secrets else None
        seen = replace(seen, tokens=(*compress(seen.tokens, kept),), raw=seen.raw and seen.shown(kept))
        return seen, np.where(kept, kept.cumsum() - 1, -1)[places]

    def mapped(self, document: Document) -> tuple[Document, np.ndarray | None]:
        """The document as seen, and each token's place in it or -1. The places are None if none changed."""
        seen, places = self._text(document)
        if self and document.query and (query := self._text(Document.of(document.query)))[1] is not None:
            seen = replace(seen, query=query[0].text)
        if places is None:
            return seen, None

        def moved(spans: Spans) -> Spans:
            return tuple(spans_of(seen_mask(mask_of(spans, len(places)), places)))

        rationale = seen.rationale and moved(seen.rationale)
        rationales = seen.rationales and {name: moved(own) for name, own in seen.rationales.items()}
        return replace(seen, rationale=rationale, rationales=rationales), places

    def seen(self, document: Document) -> Document:
        """The document as a model sees it. It is the same object if nothing is hidden."""
        return self.mapped(document)[0]


def _with_kinds(document: Document, secrets: Sequence[tuple[int, int, str]]) -> tuple[Document, np.ndarray]:
    """The tokens that a secret touches become one token. It also gives the new place of each old token."""
    begins = np.ones(len(document.tokens), bool)
    if not secrets:
        return document, begins.cumsum() - 1
    starts, ends = zip(*document.offsets, strict=True)
    characters = [*document.text]
    for start, end, kind in secrets:
        characters[start:end] = [kind] + [""] * (end - start - 1)
        begins[bisect_right(ends, start) + 1 : bisect_left(starts, end)] = False
    firsts = np.flatnonzero(begins).tolist()
    bounds = zip(firsts, [*firsts[1:], len(starts)], strict=True)
    tokens = tuple("".join(characters[starts[first] : ends[end - 1]]) for first, end in bounds)
    return replace(document, tokens=tokens, raw=document.raw and "".join(characters)), begins.cumsum() - 1


def seen_mask(mask: Any, places: np.ndarray | None) -> np.ndarray:
    """From a mask of a user's tokens to one of those that are seen. Any token of a secret shows its kind."""
    if places is None:
        return np.asarray(mask)
    return np.bincount(places + 1, np.asarray(mask), places.max(initial=-1) + 2)[1:] > 0


def on_own_tokens(values: np.ndarray, places: np.ndarray | None, elsewhere: Any = 0) -> np.ndarray:
    """From a value for each token that is seen to one for each of the user's."""
    return values if places is None else np.append(values, np.array(elsewhere, values.dtype))[places]
