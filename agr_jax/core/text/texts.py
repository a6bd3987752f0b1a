"""Encoded texts, and the widths that they are padded to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any, Protocol

import numpy as np

from agr_jax.core.arrays import Batch, BatchTargets, Pair
from agr_jax.core.documents import Document
from agr_jax.core.packing import ranges
from agr_jax.core.sentences import sentence_ends
from agr_jax.core.text.overlap import overlap
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.core.tokenizer import is_word


class EncoderInputs(Protocol):
    """What a pretrained encoder makes of some texts. A batch's part has `empty_from(row)`."""

    @property
    def lengths(self) -> np.ndarray:
        """The length of each text, in the encoder's own units."""

    @property
    def extents(self) -> np.ndarray:
        """The width that each text needs in a batch."""

    def take(self, rows: np.ndarray) -> "EncoderInputs": ...

    def padded(self, rows: np.ndarray, width: int) -> Any: ...


@dataclass(frozen=True, eq=False)
class EncodedTexts:
    """Word ids end to end, so that memory grows with the tokens and not with the longest text."""

    forms: Sequence[str]  # the distinct tokens
    form_ids: np.ndarray
    tokens: np.ndarray
    breaks: np.ndarray
    words: np.ndarray  # whether a token has a letter or a digit
    lengths: np.ndarray
    starts: np.ndarray
    labels: np.ndarray  # [N, A]
    environments: np.ndarray
    marks: np.ndarray | None = None  # [tokens, A] under --supervise: 1 if marked, 0 if not, -1 if unknown
    queries: "EncodedTexts | None" = None  # This field and the next two are for pairs.
    shared: np.ndarray | None = None  # whether the query has a token's word
    overlap: np.ndarray | None = None  # the overlap of a token's sentence with the query
    inputs: EncoderInputs | None = None
    targets: np.ndarray | None = None  # of several, the one that each row is read for
    sections: np.ndarray | None = None  # [tokens, A], the log-odds that a token speaks of each target

    @classmethod
    def encode(
        cls,
        documents: Sequence[Document],
        vocabulary: Vocabulary,
        labels: np.ndarray,
        environments: Sequence[int] | None = None,
        max_length: int | None = None,
    ) -> "EncodedTexts":
        cut = [document.tokens[:max_length] for document in documents]
        lengths = np.array([len(text) for text in cut], np.int64)
        index: dict[str, int] = defaultdict(count().__next__)
        ids = np.fromiter(map(index.__getitem__, chain.from_iterable(cut)), np.int32, lengths.sum())
        return cls(
            forms=tuple(index),
            form_ids=ids,
            tokens=vocabulary.encode(index)[ids],
            breaks=sentence_ends(documents, lengths, tuple(index), ids),
            words=np.array([*map(is_word, index)], bool)[ids],
            lengths=lengths,
            starts=np.cumsum(lengths) - lengths,
            labels=labels,
            environments=np.array([0] * len(cut) if environments is None else environments, np.int32),
        )

    def with_queries(self, examples: Sequence[Document], vocabulary: Vocabulary) -> "EncodedTexts":
        """Adds the queries of `examples`, which are the documents that were encoded."""
        queries = [example.query_tokens for example in examples]
        cut = (example.tokens[:n] for example, n in zip(examples, self.lengths, strict=True))
        each = map(overlap, cut, self.each(self.breaks), queries)
        none = self.words[:0], np.zeros(0, np.float32)
        shared, shares = map(np.concatenate, zip(none, *each, strict=True))
        encoded = EncodedTexts.encode([*map(Document, queries)], vocabulary, self.labels)
        return replace(self, queries=encoded, shared=shared, overlap=shares)

    @property
    def extents(self) -> np.ndarray:
        """The width that each text needs in a batch."""
        words = self.lengths if self.queries is None else self.lengths + self.queries.lengths
        return words if self.inputs is None else np.maximum(words, self.inputs.extents)

    def __len__(self) -> int:
        return len(self.lengths)

    def each(self, values: np.ndarray) -> list[np.ndarray]:
        """Splits an array with a value for each token into one array for each text."""
        return [values[start : start + n] for start, n in zip(self.starts, self.lengths, strict=True)]

    def take(self, rows: np.ndarray) -> "EncodedTexts":
        """Those rows. The tokens are not copied."""
        names = ["lengths", "starts", "labels", "environments"] + ["targets"] * (self.targets is not None)
        parts = {name: part.take(rows) for name in ("queries", "inputs") if (part := getattr(self, name))}
        return replace(self, **{name: getattr(self, name)[rows] for name in names} | parts)

    def packed(self) -> "EncodedTexts":
        """A copy without the tokens of the rows that `take` left out."""
        starts = np.cumsum(self.lengths) - self.lengths
        at = ranges(self.starts, self.lengths)
        names = "form_ids", "tokens", "breaks", "words", "marks", "shared", "overlap", "sections"
        kept = {name: values[at] for name in names if (values := getattr(self, name)) is not None}
        return replace(self, starts=starts, **kept)

    def padded(self, rows: np.ndarray, width: int, drawn: BatchTargets | None = None) -> Batch:
        """Those rows as a Batch of that width. `drawn` are the targets that training drew."""
        valid = np.arange(width) < self.lengths[rows, None]
        targets = drawn if self.targets is None else BatchTargets(self.targets[rows])
        chosen = targets.chosen if targets else np.zeros(len(rows), int)
        at = (self.starts[rows, None] + np.arange(width))[valid], np.repeat(chosen, valid.sum(axis=1))

        def spread(values: Any, kind: type = np.float32, padding: int = 0) -> Any:
            if values is None:
                return None
            padded: np.ndarray = np.full(valid.shape, padding, kind)
            padded[valid] = values[at[: values.ndim]]
            return padded

        tokens, pair = spread(self.tokens, np.int32), None
        if self.queries is not None:
            queries = self.queries.padded(rows, width)
            query = ~valid & (np.arange(width) < (self.lengths + self.queries.lengths)[rows, None])
            tokens[query] = queries.tokens[queries.valid > 0]
            pair = Pair(query.astype(np.float32), spread(self.shared), spread(self.overlap))
        return Batch(
            tokens,
            valid.astype(np.float32),
            spread(self.breaks),
            self.labels[rows, chosen].astype(np.int32),
            self.environments[rows],
            words=spread(self.words),
            marks=spread(self.marks, padding=-1),
            pair=pair,
            inputs=self.inputs.padded(rows, width) if self.inputs else None,
            targets=targets,
            sections=spread(self.sections),
        )


def some_rows(lengths: np.ndarray, labels: np.ndarray, tokens: int) -> np.ndarray:
    """All rows if they have no more tokens than that; else a fixed sample, with a row of every label."""
    order = np.random.default_rng(0).permutation(len(lengths))
    firsts = [np.unique(column, return_index=True)[1] for column in labels.T]
    return np.union1d(order[np.cumsum(lengths[order]) <= tokens], np.concatenate(firsts))


def width_for(length: int) -> int:
    """The padded width: 16, 32, 64, 96, 128, 192, ... It is the text's own, so batching changes no result."""
    power = max(16, 1 << (int(length) - 1).bit_length())
    return power * 3 // 4 if power >= 128 and length <= power * 3 // 4 else power
