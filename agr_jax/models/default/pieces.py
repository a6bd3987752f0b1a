"""From texts, or the parts that masks show, to the word piece ids that the default model reads."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.protocol import Documents, Masks
from agr_jax.nn.transformer.pieces import Splitter

_ENDS_SENTENCE = re.compile(r"[▁Ġ]?[.!?。！？]+")
_LONG_WORD = 5  # A piece's weight grows with its letters up to this many, as in core/text/overlap.py.
_MOST_NEW_CHARACTERS = 8000  # At most this many unknown characters get a piece of their own.


@dataclass(frozen=True, eq=False)
class Encoded:
    """Some texts as pieces."""

    texts: Sequence[np.ndarray]
    queries: Sequence[np.ndarray] | None

    def take(self, rows: np.ndarray) -> "Encoded":
        texts, queries = (
            each and [each[row] for row in rows.tolist()] for each in (self.texts, self.queries)
        )
        return Encoded(texts or [], queries)

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.fromiter(map(len, self.texts), int, len(self))


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """Splits texts into pieces. The shown tokens are split as a new text, so hidden ones leave no trace."""

    splitter: Splitter
    paired: bool

    def __call__(self, documents: Sequence[Document], masks: Masks | None = None) -> Encoded:
        texts = (
            (each.text * bool(each.tokens) for each in documents)
            if masks is None
            else map(Document.shown, documents, masks)
        )
        if not self.paired:
            return Encoded(self._after_prompt(texts), None)
        return Encoded(self.splitter.encode_all(texts), self._after_prompt(x.query or "" for x in documents))

    def _after_prompt(self, texts: Iterable[str]) -> list[np.ndarray]:
        """The pieces of texts that follow the model's prompt."""
        return self.splitter.encode_all(text and self.splitter.gap + text for text in texts)

    def of(self, documents: Documents, masks: Masks | None = None) -> Encoded:
        """Whole texts are split once, however often they are asked for."""
        if masks is None or all(map(np.all, masks)):
            return documents.prepared(self).take(documents.rows)
        # The encoder and the n-grams ask for the same masks in turn, so the last answer is kept.
        last = documents.prepared(_nothing)
        if last.get("masks") is not masks or last["documents"] is not documents:
            last.update(masks=masks, documents=documents, encoded=self(documents, masks))
        return last["encoded"]  # type: ignore[no-any-return]

    def _owners(self, documents: Sequence[Document]) -> list[np.ndarray]:
        return [self.splitter.owners(each, "" if self.paired else self.splitter.gap) for each in documents]

    def owners_of(self, documents: Documents) -> list[np.ndarray]:
        """For each piece of each whole text, the token in which it starts."""
        return [*map(documents.prepared(self._owners).__getitem__, documents.rows)]

    @cached_property
    def traits(self) -> tuple[np.ndarray, np.ndarray]:
        """For each piece id: whether it ends a sentence, and its weight when a query has it too."""
        spellings = self.splitter.spellings
        ends = np.array([bool(_ENDS_SENTENCE.fullmatch(piece)) for piece in spellings])
        return ends, np.array([min(sum(map(str.isalnum, piece)), _LONG_WORD) for piece in spellings])


def _nothing(_: Documents) -> dict[str, Any]:
    return {}


def of_tokens(values: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """Sums a number for each piece by token. A token in which no piece starts shares with the one before."""
    if not len(owners):
        return np.zeros(count)
    holders = owners[np.maximum(np.searchsorted(owners, np.arange(count), "right") - 1, 0)]
    return np.bincount(owners, values, count)[holders] / np.bincount(holders)[holders]


def with_characters(tokenizer: bytes, splitter: Splitter, texts: Iterable[str]) -> bytes:
    """tokenizer.json, with a piece for each character of the texts that it does not know.

    The encoder still reads those as unknown, but the n-grams can tell them apart.
    """
    if splitter.size > len(splitter.spellings):  # a new id would find an embedding that was never trained
        return tokenizer
    counts = Counter(chain.from_iterable({*text.lower()} for text in texts if not text.isascii()))
    common = sorted(
        (c for c, count in counts.items() if count > 1 and c.isprintable()), key=lambda c: (-counts[c], c)
    )
    each = zip(common, splitter.encode_all(f"a{character}" for character in common), strict=True)
    new = [c for c, ids in each if splitter.unknown in ids and c not in splitter.vocabulary]
    settings, first = json.loads(tokenizer), len(splitter.spellings)
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    added = [{"id": first + n, "content": c, **plain} for n, c in enumerate(new[:_MOST_NEW_CHARACTERS])]
    settings["added_tokens"] = [*settings.get("added_tokens", ()), *added]
    return json.dumps(settings, ensure_ascii=False).encode() if added else tokenizer
