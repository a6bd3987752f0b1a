"""Encoded texts, length buckets, and the batch of each training step."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any

import numpy as np

from agr_jax.core.records import Aims, Batch
from agr_jax.data.examples import Example
from agr_jax.data.text.overlap import overlap
from agr_jax.data.text.pieces import Splitter, SplitTexts
from agr_jax.data.text.vocabulary import Vocabulary

_SENTENCE_ENDS = frozenset([".", "!", "?", "..", "...", "…", "!!", "!!!", "?!", "。", "！", "？", "।", "؟"])
_MOST_BUCKETS = 5  # each costs a compilation
_WORTHWHILE_SAVING = 0.05
_WORTHWHILE_SAVING_OF_CHEAP_PADDING = 0.4
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Texts:
    """Word ids end to end, so that memory goes with the tokens and not with the longest text."""

    forms: Sequence[str]  # the distinct tokens
    form_ids: np.ndarray
    tokens: np.ndarray
    breaks: np.ndarray
    words: np.ndarray  # whether a token has a letter or a digit
    lengths: np.ndarray
    starts: np.ndarray
    labels: np.ndarray  # [N]; with several targets [N, A], until each row has one of them
    environments: np.ndarray
    marks: np.ndarray | None = None  # under --supervise: 1 where a person marked, 0 where not, -1 if unknown
    queries: "Texts | None" = None  # for pairs, as are the next two
    asked: np.ndarray | None = None  # whether the query has a token's word
    overlap: np.ndarray | None = None  # of a token's sentence with the query
    pieces: SplitTexts | None = None  # for a pretrained encoder
    targets: np.ndarray | None = None  # of several, the one that each row is read for
    claims: np.ndarray | None = None  # [tokens], or [tokens, A], from `Sections`

    @classmethod
    def encode(
        cls,
        texts: Iterable[Sequence[str]],
        vocabulary: Vocabulary,
        labels: np.ndarray,
        environments: Sequence[int] | None = None,
        max_length: int | None = None,
    ) -> "Texts":
        cut = [text[:max_length] for text in texts]
        lengths = np.array([len(text) for text in cut], np.int64)
        index: dict[str, int] = defaultdict(count().__next__)
        ids = np.fromiter(map(index.__getitem__, chain.from_iterable(cut)), np.int32, lengths.sum())
        return cls(
            forms=tuple(index),
            form_ids=ids,
            tokens=vocabulary.encode(index)[ids],
            breaks=np.array([form in _SENTENCE_ENDS for form in index], bool)[ids],
            words=np.array([any(map(str.isalnum, form)) for form in index], bool)[ids],
            lengths=lengths,
            starts=np.cumsum(lengths) - lengths,
            labels=labels,
            environments=np.array([0] * len(cut) if environments is None else environments, np.int32),
        )

    def with_queries(self, examples: Sequence[Example], vocabulary: Vocabulary) -> "Texts":
        """`examples` are those that were encoded, here and in `with_pieces`."""
        queries = [example.query_tokens for example in examples]
        each = map(overlap, self._cut(examples), self.each(self.breaks), queries)
        asked, shares = map(
            np.concatenate, zip((self.words[:0], np.zeros(0, np.float32)), *each, strict=True)
        )
        return replace(
            self, queries=Texts.encode(queries, vocabulary, self.labels), asked=asked, overlap=shares
        )

    def with_pieces(self, examples: Sequence[Example], splitter: Splitter, window: int) -> "Texts":
        queries = None if self.queries is None else [example.query_tokens for example in examples]
        return replace(self, pieces=SplitTexts.of(splitter, self._cut(examples), queries, window))

    def _cut(self, examples: Sequence[Example]) -> list[Sequence[str]]:
        return [example.tokens[:n] for example, n in zip(examples, self.lengths, strict=True)]

    @property
    def extents(self) -> np.ndarray:
        """The width that each text needs in a batch. A word has one piece or more."""
        if self.pieces is not None:
            return self.pieces.lengths
        return self.lengths if self.queries is None else self.lengths + self.queries.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def each(self, values: np.ndarray) -> list[np.ndarray]:
        """A value for each token, cut up by text."""
        return [values[start : start + n] for start, n in zip(self.starts, self.lengths, strict=True)]

    def take(self, rows: np.ndarray) -> "Texts":
        """Those rows. The tokens are not copied."""
        names = ["lengths", "starts", "labels", "environments"] + ["targets"] * (self.targets is not None)
        parts = {name: part.take(rows) for name in ("queries", "pieces") if (part := getattr(self, name))}
        return replace(self, **{name: getattr(self, name)[rows] for name in names} | parts)

    def for_targets(self, rows: np.ndarray, targets: np.ndarray | int) -> "Texts":
        """A copy of those rows, which may repeat, each with the label of one target."""
        taken, targets = self.take(rows), np.broadcast_to(np.int32(targets), rows.shape)
        starts = np.cumsum(taken.lengths) - taken.lengths
        tokens = np.repeat(taken.starts - starts, taken.lengths) + np.arange(taken.lengths.sum())
        names = ("form_ids", "tokens", "breaks", "words", "asked", "overlap", "claims")
        copied = {name: values[tokens] for name in names if (values := getattr(self, name)) is not None}
        labels = self.labels[rows, targets].astype(np.int32) if self.labels.ndim > 1 else taken.labels
        return replace(taken, **copied, starts=starts, labels=labels, targets=targets, marks=None)

    def some_rows(self, tokens: int) -> np.ndarray:
        """All rows if they have no more tokens than that; else a fixed sample, with a row of every label."""
        order = np.random.default_rng(0).permutation(len(self))
        firsts = [np.unique(labels, return_index=True)[1] for labels in np.atleast_2d(self.labels.T)]
        return np.union1d(order[np.cumsum(self.lengths[order]) <= tokens], np.concatenate(firsts))

    def padded(self, rows: np.ndarray, width: int, aims: Aims | None = None) -> Batch:
        """`aims` are those that training drew."""
        valid = np.arange(width) < self.lengths[rows, None]
        positions = (self.starts[rows, None] + np.arange(width))[valid]

        def spread(values: Any, kind: type, padding: int = 0) -> np.ndarray:
            padded: np.ndarray = np.full(valid.shape, padding, kind)
            padded[valid] = values[(positions, *columns)[: values.ndim]]
            return padded

        aims = aims if self.targets is None else Aims(self.targets[rows])
        columns = [np.repeat(aims.target, valid.sum(axis=1))] if aims else []
        has_claims = self.claims is not None and (bool(aims) or self.claims.ndim == 1)
        batch = Batch(
            spread(self.tokens, np.int32),
            valid.astype(np.float32),
            spread(self.breaks, np.float32),
            aims.labels[np.arange(len(rows)), aims.target]
            if aims and self.targets is None
            else self.labels[rows],
            self.environments[rows],
            words=spread(self.words, np.float32),
            marks=None if self.marks is None else spread(self.marks, np.float32, -1),
            pieces=self.pieces.padded(rows, width) if self.pieces else None,
            aims=aims,
            claims=spread(self.claims, np.float32) if has_claims else None,
        )
        if self.queries is None or self.asked is None or self.overlap is None:
            return batch
        queries = self.queries.padded(rows, width)
        query = ~valid & (np.arange(width) < (self.lengths + self.queries.lengths)[rows, None])
        batch.tokens[query] = queries.tokens[queries.valid > 0]
        asked, shares = (spread(values, np.float32) for values in (self.asked, self.overlap))
        return batch._replace(query=query.astype(np.float32), asked=asked, overlap=shares)


def bucket_widths(lengths: np.ndarray, batch_size: int, cheap_padding: bool = False) -> tuple[int, ...]:
    """A few multiples of 16, each added for the padding that it saves, and each with a batch of texts.

    With `cheap_padding` they are some of those without: often the widest alone.
    """
    saving = _WORTHWHILE_SAVING_OF_CHEAP_PADDING if cheap_padding else _WORTHWHILE_SAVING
    candidates, counts = np.unique(-(-np.maximum(lengths, 1) // 16) * 16, return_counts=True)

    def padded_tokens(widths: list[int]) -> float:
        sizes = np.bincount(np.searchsorted(widths, candidates), counts)
        return float(sizes @ widths) if sizes.min() >= batch_size else np.inf

    widths = [int(candidates[-1])]
    while len(widths) < _MOST_BUCKETS:
        best = min((sorted({*widths, int(width)}) for width in candidates), key=padded_tokens)
        if padded_tokens(best) >= (1 - saving) * padded_tokens(widths):
            break
        widths = best
    return tuple(widths)


class Sampler:
    """Batches that draw each text by its weight, as a function of the seed, the stage and the step.

    There is no iterator state, so resuming needs the step alone. The bucket does not depend on the seed,
    so the members of a sweep share shapes. `cheap_padding` changes a batch's width and never its texts.
    """

    def __init__(
        self,
        texts: Texts,
        weights: np.ndarray,
        batch_size: int,
        seed: int,
        stage: int,
        cheap_padding: bool = False,
        draw_targets: Callable[[np.ndarray, np.random.Generator], Aims] | None = None,
    ) -> None:
        self._draw_targets = draw_targets
        self._texts, self._batch_size, self._key = texts, batch_size, (seed, stage)
        self.widths = bucket_widths(texts.extents, batch_size)
        self._padded_widths = bucket_widths(texts.extents, batch_size, cheap_padding)
        self._weights = weights
        self._buckets = np.searchsorted(self.widths, texts.extents)
        self._sizes = np.bincount(self._buckets)
        self._edges = np.cumsum(np.bincount(self._buckets, self._weights))[:-1] / self._weights.sum()
        self._schedule = self._visits = np.zeros(0, np.int64)
        self._passes: dict[int, tuple[int, np.ndarray]] = {}

    def rows(self, step: int) -> tuple[np.ndarray, int]:
        """The rows of a step's batch, and its width."""
        if step >= len(self._schedule):
            self._plan(2 * step + 1024)
        bucket = int(self._schedule[step])
        drawn = self._visits[step] * self._batch_size + np.arange(self._batch_size)
        numbers, places = np.divmod(drawn, self._sizes[bucket])
        rows = [self._pass(bucket, int(number))[places[numbers == number]] for number in np.unique(numbers)]
        return np.concatenate(rows), self.widths[bucket]

    def batch(self, step: int) -> Batch:
        rows, least = self.rows(step)
        draw, texts = self._draw_targets, self._texts
        aims = (
            draw(texts.labels[rows], np.random.default_rng([*self._key, _MOST_BUCKETS, step]))
            if draw
            else None
        )
        return texts.padded(rows, next(width for width in self._padded_widths if width >= least), aims)

    def _plan(self, steps: int) -> None:
        # Multiples of the golden ratio visit each bucket in proportion over any stretch of steps.
        self._schedule = np.searchsorted(self._edges, (np.arange(steps) * _GOLDEN_RATIO + 0.5) % 1)
        self._visits = np.zeros(steps, np.int64)
        for bucket in range(len(self.widths)):
            chosen = self._schedule == bucket
            self._visits[chosen] = np.arange(chosen.sum())

    def _pass(self, bucket: int, number: int) -> np.ndarray:
        """One shuffled pass over a bucket, in which each row comes as often as its weight says."""
        if bucket not in self._passes or self._passes[bucket][0] != number:
            random = np.random.default_rng([*self._key, bucket, number])
            rows = random.permutation(np.flatnonzero(self._buckets == bucket))
            ends = np.cumsum(self._weights[rows])
            marks = (np.arange(len(rows)) + random.random()) * ends[-1] / len(rows)
            self._passes[bucket] = number, random.permutation(rows[np.searchsorted(ends[:-1], marks)])
        return self._passes[bucket][1]
