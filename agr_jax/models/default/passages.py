"""What the encoder reads at once: a window of a text or, for a pair, the sentences nearest the query."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.packing import ranges
from agr_jax.models.default.pieces import Encoded, Tokenizer
from agr_jax.nn.transformer.network import PieceRows

_LONGEST_SENTENCE = 64  # A sentence of more pieces is split before it is compared with the query.


class Passage(NamedTuple):
    row: int  # the index of its text
    places: np.ndarray  # where its pieces are in that text
    ids: np.ndarray
    before: Sequence[int]  # the special pieces, the prompt's and the query's
    after: Sequence[int]

    @property
    def size(self) -> int:
        return len(self.before) + len(self.ids) + len(self.after)


def passages_of(encoded: Encoded, tokenizer: Tokenizer, window: int) -> list[Passage]:
    """Cuts each text into one or more passages that fit the window, in order."""
    splitter, found = tokenizer.splitter, []
    frame = splitter.frame(None)
    for row, ids in enumerate(encoded.texts):
        places = np.arange(len(ids))
        if encoded.queries is not None:
            # The query takes half of the window at most. The n-grams still read all of it.
            query = encoded.queries[row][: window // 2]
            frame = splitter.pair_frame(query.tolist())
            places = _nearest(ids, query, window - len(frame), *tokenizer.traits)
        if (room := window - len(frame)) < 1:
            raise AgrError(
                f"The model's prompt fills the {window} pieces that are read at once. Raise --window."
            )
        before = frame[: len(frame) - len(splitter.closing)]
        size = math.ceil(len(places) / math.ceil(len(places) / room)) if len(places) else 1
        for own in (places[start : start + size] for start in range(0, len(places) or 1, size)):
            found.append(Passage(row, own, ids[own], before, splitter.closing))
    return found


def _nearest(
    ids: np.ndarray, query: np.ndarray, room: int, ends: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The places of the `room` pieces whose sentences best match the query, as in core/text/overlap.py."""
    places = np.arange(len(ids))
    if len(ids) <= room:
        return places
    begins = np.r_[True, ends[ids[:-1]]]
    begins |= (places - np.maximum.accumulate(places * begins)) % _LONGEST_SENTENCE == 0
    sentences, asked = begins.cumsum() - 1, np.isin(ids, query)
    holders, pieces = np.divmod(np.unique(sentences[asked] * len(ends) + ids[asked]), len(ends))
    count = sentences[-1] + 1
    scores = np.bincount(holders, np.log1p(count / np.bincount(pieces)[pieces]) * weights[pieces], count)
    return np.sort(np.argsort(-scores[sentences], kind="stable")[:room])


def laid(
    passages: Sequence[Passage], starts: np.ndarray, shape: tuple[int, int], tokenizer: Tokenizer
) -> PieceRows:
    """Lays the passages into rows of `shape`, each inside its frame and beginning at its slot in `starts`."""
    parts = [part for each in passages for part in (each.before, each.ids, each.after)]
    sizes, before = np.array([(each.size, len(each.before)) for each in passages]).T
    slots, splitter = ranges(starts, sizes), tokenizer.splitter
    ids, positions, kinds, owners = np.zeros((4, math.prod(shape)), np.int32)
    ids[slots], positions[slots] = np.concatenate(parts), ranges(0 * sizes, sizes)
    ids[ids >= splitter.size] = splitter.unknown
    kinds[slots] = splitter.second_kind * tokenizer.paired * (positions[slots] >= np.repeat(before, sizes))
    owners[slots] = np.repeat(np.arange(1, len(passages) + 1), sizes)
    arrays = ids, positions, kinds, owners - 1, np.ones(len(ids), np.float32)
    return PieceRows._make(each.reshape(shape) for each in arrays)
