"""Reads a batch in XLA's operations: the pieces that a mask shows are laid in rows for the network.

A passage is what the network reads at once: a text, one of its segments, or a window of either, in the frame
of the special pieces and the query. Hidden words are in no passage, so nothing of them is left: not their
place, and not their number of pieces. On a CPU they also cost nothing: a loop reads only as many rows as the
passages fill. An accelerator would return to the host in each turn of such a loop, so there the passages stay
in the batch's lanes, whose number is fixed.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agr_jax.core import spans
from agr_jax.core.arrays import Array
from agr_jax.nn import lanes
from agr_jax.nn.transformer import chunks
from agr_jax.nn.transformer.network import Network, PieceRows
from agr_jax.nn.transformer.pieces import SLOTS_A_PLACE, Pieces
from agr_jax.nn.transformer.pooling import pooled_by

_NOWHERE = 2**30  # This place lies past every row, and stands for a passage that has no slot.
_NARROWEST_ROW = 128  # Short passages share a row of this width, which wastes less than a row for each.
_PACKED_AT_ONCE = 256  # On a CPU, a turn of the loop reads about this many slots.
_FIXED_AT_ONCE = 4096  # On an accelerator, a turn reads about this many.


class Reading(NamedTuple):
    """One batch under one mask."""

    mask: Any  # [B, T]
    segments: Any  # [B, T], 1 on a word that ends a segment
    pieces: Any
    shifts: Any  # [B, F], added to the embeddings
    lanes: Any  # as in a Batch
    weights: Any  # the network's


def skips_hidden_words() -> bool:
    return jax.default_backend() == "cpu"


def sums(network: Network, window: int, pooled: bool, reading: Reading, adds_maxima: bool = False) -> Array:
    """Sums of the states: [B, T, F] over each word's pieces, or [B, F] over a text's, weighted by the mask.

    A model that pools by the maximum gets that in place of a text's sum. With `adds_maxima` it gets the sum
    of its windows' maxima, which is how the default model reads.
    """
    texts, length = reading.mask.shape
    longest = min(window, max(length, _NARROWEST_ROW))
    shown, sizes = _passages(reading.pieces, reading.mask, reading.segments, longest)
    skips = skips_hidden_words()
    places, width, used = _first_fit(sizes, longest) if skips else _in_lanes(sizes, longest, reading.lanes)
    order = jnp.argsort(places)
    layout = PassageLayout(shown, sizes.ravel(), order, places[order])
    rows = max(1, (_PACKED_AT_ONCE if skips else _FIXED_AT_ONCE) // width)
    turns = -(-used // rows)
    rows = rows if skips else -(-used // turns)
    by_maximum = pooled and network.shape.pooling == "max"
    size = texts if pooled and not by_maximum else texts * length

    def read(inputs: tuple[Reading, PassageLayout], number: Array) -> tuple[Array, Array]:
        (mask, _, pieces, shifts, _, weights), layout = inputs
        found = slots(
            pieces, layout, mask, (number * rows * width + jnp.arange(rows * width)).reshape(rows, width)
        )
        states = network(weights, found.rows, shifts[found.texts])
        if not pooled:
            words = jnp.where(found.words < length, found.texts * length + found.words, size)
            return words.ravel(), states.reshape(rows * width, -1)
        if not by_maximum and not network.shape.dense:
            return jnp.arange(texts), pooled_by(
                network.shape, weights, found.rows, states, found.texts, texts
            )
        # Each passage gets a vector of its own, in its first slot.
        firsts = jnp.arange(rows * width).reshape(rows, width) - found.rows.positions
        is_first = (found.rows.positions == 0) & (found.rows.passages >= 0)
        vectors = pooled_by(network.shape, weights, found.rows, states, firsts, rows * width)
        # Maxima cannot be added up among the loop's turns, so they are kept by passage.
        return jnp.where(is_first, found.rows.passages if by_maximum else found.texts, size).ravel(), vectors

    found = chunks.summed(read, (reading, layout), turns, size).reshape(texts, size // texts, -1)
    if by_maximum and adds_maxima:
        found = found.sum(axis=1, keepdims=True)
    elif by_maximum:
        found = jnp.max(found, axis=1, keepdims=True, where=sizes[..., None] > 0, initial=-jnp.inf)
        found = jnp.where(sizes[:, :1, None] > 0, found, 0)  # A padding row gets 0.
    # Any text fits when split by sentences. Far shorter segments may not, and then give NaN.
    is_lost = jnp.any((sizes > 0) & (places.reshape(sizes.shape) == _NOWHERE), axis=1)
    found = jnp.where(is_lost[:, None, None], jnp.nan, found)
    return found[:, 0] if pooled else found


class PassageLayout(NamedTuple):
    """Where passages lie. A passage's id is b·T + i, if i shown pieces of text b come before it."""

    shown: Array  # [B, T] the indices of each text's shown pieces, in order
    sizes: Array  # [B·T] each passage's size with its frame; 0 where none begins
    passages: Array  # [B·T] the passages' ids, in the order in which they lie in the rows
    places: Array  # [B·T] the slot at which each of those begins, counted through all rows


class Slots(NamedTuple):
    """What lies in some rows. All are [R, W]."""

    rows: PieceRows
    texts: Array  # b, or B in an empty slot
    words: Array  # the word that a piece is of, or T for the frame and in an empty slot


def of_pieces(pieces: Pieces, values: Array) -> Array:
    """[B, T]: each piece gets the value of its word, and padding 0."""
    return jnp.take_along_axis(values, jnp.maximum(pieces.owners, 0), axis=1) * (pieces.owners >= 0)


def frame_sizes(pieces: Pieces) -> Array:
    return jnp.sum(pieces.frames >= 0, axis=1)


def _passages(pieces: Pieces, mask: Array, segments: Array, longest: int) -> tuple[Array, Array]:
    """`PassageLayout.shown`, and [B, T] sizes. A text with nothing shown is read as its frame, if any."""
    is_shown, frames = of_pieces(pieces, mask) > 0, frame_sizes(pieces)[:, None]
    shown, position = jnp.argsort(~is_shown, axis=1, stable=True), jnp.arange(mask.shape[1])[None]
    real = position < is_shown.sum(axis=1, keepdims=True)
    segment = jnp.take_along_axis(of_pieces(pieces, jnp.cumsum(segments, axis=1) - segments), shown, axis=1)
    last_of_segment = real & (segment != jnp.roll(segment, -1, axis=1))
    starts, ends = spans.sentences(real, last_of_segment, longest - frames)
    begins = (real & (starts == position)) | (position == 0)
    return shown, begins * (frames + real * (ends - starts))


def _in_lanes(sizes: Array, longest: int, batch_lanes: Array | None) -> tuple[Array, int, Any]:
    """A lane's passages lie end to end. Gives their places, the width of a row, and the number of rows."""
    layout, texts = lanes.Layout.of(batch_lanes, sizes.shape), jnp.arange(len(sizes))
    count, room = layout.tokens.shape[1], math.ceil(SLOTS_A_PLACE * sizes.shape[1])
    lane = layout.slots[:, :1] % count
    is_ahead = (lane == lane.T) & (texts[None] < texts[:, None])
    ends = jnp.sum(is_ahead * sizes.sum(axis=1)[None], axis=1, keepdims=True) + jnp.cumsum(sizes, axis=1)
    # A long lane takes several rows. A passage lies in the one where it begins, which has room to end it.
    stride, width = (room, room) if room <= 3 * longest else (2 * longest, 3 * longest)
    rows, (row, offset) = -(-room // stride), jnp.divmod(ends - sizes, stride)
    places = (lane * rows + row) * width + offset
    return jnp.where((sizes > 0) & (ends <= room), places, _NOWHERE).ravel(), width, count * rows


def _first_fit(sizes: Array, width: int) -> tuple[Array, int, Any]:
    """Like `_in_lanes`, but each passage, from the longest down, goes into the first row with room."""
    sizes = sizes.ravel()
    by_size = jnp.argsort(-sizes, stable=True)

    def place(number: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        (places, used), passage = carried, by_size[number]
        row = jnp.argmax(used + sizes[passage] <= width)
        return places.at[passage].set(row * width + used[row]), used.at[row].add(sizes[passage])

    first = jnp.full_like(sizes, _NOWHERE), jnp.zeros_like(sizes)
    places, used = jax.lax.fori_loop(0, jnp.count_nonzero(sizes), place, first)
    return places, width, jnp.count_nonzero(used)


def slots(pieces: Pieces, layout: PassageLayout, mask: Array, numbers: Array) -> Slots:
    """What lies in the slots of those [R, W] numbers."""
    texts, length = mask.shape
    index = jnp.maximum(jnp.searchsorted(layout.places, numbers, side="right") - 1, 0)
    passage, position = layout.passages[index], numbers - layout.places[index]
    size, (text, start) = layout.sizes[passage], jnp.divmod(passage, length)
    filled, closing = (position >= 0) & (position < size), pieces.closings[text]
    prefix = frame_sizes(pieces)[text] - closing
    position = jnp.where(filled, position, 0)
    is_word = filled & (position >= prefix) & (position < size - closing)
    piece = layout.shown[text, jnp.clip(start + position - prefix, 0, length - 1)]
    word = jnp.where(is_word, pieces.owners[text, piece], 0)
    ids = jnp.where(is_word, pieces.ids[text, piece], pieces.frames[text, jnp.minimum(position, prefix)])
    rows = PieceRows(
        ids=jnp.where(filled, ids, 0),
        positions=position,
        kinds=pieces.kinds[text] * (filled & (position >= prefix)),
        passages=jnp.where(filled, passage, -1),
        weights=jnp.where(is_word, mask[text, word], 1.0),
    )
    return Slots(rows, jnp.where(filled, text, texts), jnp.where(is_word, word, length))
