"""Our texts, as the pieces that a pretrained model reads."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.text import hf_tokenizer, hub
from agr_jax.nn.transformer.phrases import Phrased, Phraser

_UNKNOWN_PIECES = ("[UNK]", "<unk>")
# A byte-level tokenizer may have none of those. These are its pieces for the replacement character and NUL.
_STAND_INS = ("ï¿½", "Ā")
_TEXTS_AT_ONCE = 1024  # Texts are split this many at a time, since a tokenizer keeps 100 bytes a piece.
# A batch of width T has fixed room, so that its shapes do not depend on the mask.
PHRASES_A_PLACE = 3  # It has this many times T for the pieces of phrases.
SLOTS_A_PLACE = 1.5  # On an accelerator it has this many times T slots for the passages.


class Pieces(NamedTuple):
    """A batch as a pretrained model reads it. The arrays are as wide as those of the words."""

    ids: Any  # [B, T] int32, the pieces of the whole text
    owners: Any  # [B, T] int32, the word in which each starts; -1 on padding
    frames: Any  # [B, T] int32, the special pieces and the query's; then -1
    kinds: Any  # [B] int32, the text's token type
    closings: Any  # [B] int32, 1 if the frame's last piece follows the text, and 0 if all come before it
    # [B, 3T, 4] int32, what is read where words are hidden: see phrases.py. -1 on padding.
    phrases: Any = None  # None where each word was split by itself

    def empty_from(self, row: int) -> None:
        self.owners[row:] = self.frames[row:] = -1


class Splitter:
    """A model's tokenizer.

    Args:
        settings: the bytes of tokenizer.json.
        size: the number of pieces that the model embeds.
        reads_raw_text: if not, each token is split by itself, as in run folders before format 3.
        prompt: what the model wants before every text, or before the query of a pair.
        gap: the white space at the prompt's end, which the default model splits with the text. A byte-level
            tokenizer joins it to the first word. Folders from before format 4 have none, and drop it.
    """

    def __init__(
        self, settings: bytes, size: int, reads_raw_text: bool = True, prompt: str = "", gap: str = ""
    ) -> None:
        self._arguments = settings, size, reads_raw_text, prompt, gap
        self.size, self._prompt, self.gap = size, prompt, gap
        given = json.loads(settings)
        self._tokenizer = hf_tokenizer.built(given)
        special, vocabulary = hf_tokenizer.special_ids(given), hf_tokenizer.vocabulary(given)
        self.special, self.vocabulary, self._added = (
            {*special.values()},
            vocabulary,
            given.get("added_tokens", ()),
        )
        names = (*_UNKNOWN_PIECES, given["model"].get("unk_token"), *_STAND_INS)
        unknown = next((ids[name] for ids in (special, vocabulary) for name in names if name in ids), None)
        # This is the only way to encode a pair that both tokenizers 0.2x and 1.x have.
        pair, single = self._tokenizer.encode_batch([("a", "a")])[0], self._tokenizer.encode("a").ids
        own = self._tokenizer.encode("a", add_special_tokens=False).ids
        start = next((place for place, index in enumerate(single) if index in own), 0)
        self._opening, self.closing = single[:start], single[start + len(own) :]
        if unknown is None or not own or len(self.closing) > 1:
            raise AgrError(
                "The model's tokenizer cannot be used: it must have a piece for unknown text or for each "
                f"byte, and put one piece at most after a text. Choose a model such as hf:{hub.EXAMPLE}."
            )
        self.unknown, self.second_kind = unknown, int(pair.type_ids[-1])
        self._between = pair.ids[start + len(own) : -len(own) - len(self.closing)]
        if prompt and not self._between:  # A decoder that reads running text needs to see where a query ends.
            self._between = self.encode("\n")
        # After a space, since that is how a byte-level tokenizer knows the start of a word.
        self.split = lru_cache(2**17)(lambda token: self.encode(f" {token}") or [unknown])
        embedded = {piece: index for piece, index in vocabulary.items() if index < size}
        self._phraser = Phraser(self.encode, embedded, unknown) if reads_raw_text else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Splitter, self._arguments

    @property
    def reads_raw_text(self) -> bool:
        return self._phraser is not None

    def encode(self, text: str) -> list[int]:
        """A text's piece ids. A literal `[SEP]` in it becomes unknown, so that it is no separator."""
        ids = self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids
        return [self.unknown if each in self.special or each >= self.size else each for each in ids]

    def encode_all(self, texts: Iterable[str]) -> list[np.ndarray]:
        """`encode` of each, but a piece that the model does not embed keeps its id."""
        found, texts = [], (text.encode(errors="replace").decode() for text in texts)
        while chunk := [*islice(texts, _TEXTS_AT_ONCE)]:
            each = [own.ids for own in self._tokenizer.encode_batch(chunk, add_special_tokens=False)]
            ids, ends = np.fromiter(chain.from_iterable(each), np.int32), [*accumulate(map(len, each))]
            ids[np.isin(ids, [*self.special])] = self.unknown
            found += [ids[start:end] for start, end in pairwise([0, *ends])]
        return found

    @cached_property
    def spellings(self) -> list[str]:
        """The spelling of each piece, by id."""
        known = {index: piece for piece, index in self.vocabulary.items()}
        known |= {each["id"]: each["content"] for each in self._added}
        return [known.get(index, "") for index in range(max(known) + 1)]

    def pair_frame(self, query: Sequence[int]) -> list[int]:
        """`frame`, from the pieces of a query."""
        return [*self._opening, *self.split_prompt, *query, *self._between, *self.closing]

    @cached_property
    def split_prompt(self) -> list[int]:
        return self.encode(self._prompt.rstrip())

    def text(self, document: Document, cut: int, paired: bool) -> Phrased:
        """The pieces of a document's first `cut` tokens."""
        if self._phraser:
            return self._phraser(document, cut, "" if paired else self._prompt)
        tokens = [*map(self.split, document.tokens[:cut])]
        owners = np.repeat(np.arange(cut, dtype=np.int32), [*map(len, tokens)])
        ids = np.fromiter(chain.from_iterable(tokens), np.int32)
        return Phrased(np.stack([ids, owners], axis=1), np.zeros((0, 4), np.int32), len(ids))

    def owners(self, document: Document, gap: str) -> np.ndarray:
        """For each piece of a text that is split after `gap`, the token in which it starts."""
        assert self._phraser
        return self._phraser(document, len(document.tokens), gap).pieces[:, 1]

    def frame(self, pair: Document | None) -> list[int]:
        """The pieces that come before a passage, and then `closing`."""
        if pair is None:
            before = self.split_prompt
        elif self._phraser:
            before = self.encode(self._prompt + (pair.query or "")) + self._between
        else:
            before = [*chain.from_iterable(map(self.split, pair.query_tokens)), *self._between]
        return [*self._opening, *before, *self.closing]


def _spread(values: np.ndarray, bounds: np.ndarray, width: int) -> np.ndarray:
    """[rows, width, ...] with -1 on padding, from values that lie end to end."""
    starts, lengths = bounds.T
    real = np.arange(width) < lengths[:, None]
    padded = np.full((*real.shape, *values.shape[1:]), -1, np.int32)
    padded[real] = values[(starts[:, None] + np.arange(width))[real]]
    return padded


@dataclass(frozen=True, eq=False)
class SplitTexts:
    """The pieces of some texts end to end, and those of their frames and phrases likewise."""

    pieces: np.ndarray  # as in `Phrased`
    frames: np.ndarray
    phrases: np.ndarray | None  # None where tokens are split by themselves
    kind: int
    closing: int
    bounds: np.ndarray  # [N, 3, 2]: the start and the length, in each of the three
    extents: np.ndarray  # [N] the width of a batch that holds the text under any mask

    @classmethod
    def of(
        cls,
        splitter: Splitter,
        documents: Sequence[Document],
        cuts: np.ndarray,
        sentences: np.ndarray,
        paired: bool,
        window: int,
    ) -> "SplitTexts":
        """`cuts` are how many tokens of each document are read, and `sentences` how many those make."""
        texts = [splitter.text(each, int(cut), paired) for each, cut in zip(documents, cuts, strict=True)]
        frames = [*map(splitter.frame, documents)] if paired else [splitter.frame(None)] * len(texts)
        for frame, document in zip(frames, documents, strict=True):
            if len(frame) > window // 2:
                raise _crowded(document if paired else None, len(frame), window)
        sizes = [(len(t.pieces), len(f), len(t.phrases), t.most) for t, f in zip(texts, frames, strict=True)]
        lengths, most = np.split(np.array(sizes, int).reshape(-1, 4), [3], axis=1)
        most, framing = most[:, 0], lengths[:, 1]
        slots = most + framing * (sentences + most // (window - framing))
        needs = most + framing, lengths[:, 2] / PHRASES_A_PLACE, slots / SLOTS_A_PLACE
        phrases = np.concatenate([np.zeros((0, 4), np.int32), *(text.phrases for text in texts)])
        return cls(
            pieces=np.concatenate([np.zeros((0, 2), np.int32), *(text.pieces for text in texts)]),
            frames=np.fromiter(chain.from_iterable(frames), np.int32),
            phrases=phrases if splitter.reads_raw_text else None,
            kind=splitter.second_kind if paired else 0,
            closing=len(splitter.closing),
            bounds=np.stack([lengths.cumsum(axis=0) - lengths, lengths], axis=-1),
            extents=np.ceil(np.max(needs, axis=0)).astype(int),
        )

    @property
    def lengths(self) -> np.ndarray:
        """The number of pieces in each whole text with its frame."""
        return self.bounds[:, :2, 1].sum(axis=1)

    def take(self, rows: np.ndarray) -> "SplitTexts":
        return replace(self, bounds=self.bounds[rows], extents=self.extents[rows])

    def padded(self, rows: np.ndarray, width: int) -> Pieces:
        of_pieces, of_frames, of_phrases = self.bounds[rows].swapaxes(0, 1)
        return Pieces(
            np.maximum(_spread(self.pieces[:, 0], of_pieces, width), 0),
            _spread(self.pieces[:, 1], of_pieces, width),
            _spread(self.frames, of_frames, width),
            np.full(len(rows), self.kind, np.int32),
            np.full(len(rows), self.closing, np.int32),
            None if self.phrases is None else _spread(self.phrases, of_phrases, PHRASES_A_PLACE * width),
        )


def _crowded(pair: Document | None, pieces: int, window: int) -> AgrError:
    share = f"takes {pieces} pieces, over half of the {window} that the encoder reads at once"
    if pair is None:
        return AgrError(f"The model's prompt {share}. Raise --window.")
    return AgrError(
        f"The query {pair.query!r:.60} {share}. Shorten it, or make the longer of the two the text."
    )
