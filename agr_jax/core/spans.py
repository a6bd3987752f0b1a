"""The span that each token stands for, as [B, T] starts and half-open ends."""

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array


def _positions_and_lengths(valid: Array) -> tuple[Array, Array]:
    positions = jnp.broadcast_to(jnp.arange(valid.shape[1]), valid.shape)
    return positions, valid.sum(axis=1, keepdims=True).astype(int)


def windows(valid: Array, length: Array | int) -> tuple[Array, Array]:
    """The `length` tokens that begin at each."""
    positions, lengths = _positions_and_lengths(valid)
    return positions, jnp.minimum(positions + length, lengths)


def sentences(valid: Array, breaks: Array, longest: Array | int) -> tuple[Array, Array]:
    """Each token's sentence, or its part of one that is cut evenly into parts of `longest` at most."""
    positions, lengths = _positions_and_lengths(valid)
    after_break = jnp.pad(breaks[:, :-1], ((0, 0), (1, 0))) > 0
    starts = jax.lax.cummax(jnp.where(after_break, positions, 0), axis=1)
    ends = jax.lax.cummin(jnp.where(breaks > 0, positions + 1, lengths), axis=1, reverse=True)
    ends = jnp.maximum(ends, positions + 1)  # on padding, where no span may be empty
    size = -((starts - ends) // -((starts - ends) // longest))
    starts += (positions - starts) // size * size
    return starts, jnp.minimum(starts + size, ends)


def whole_sentences(valid: Array, breaks: Array, words: Array) -> tuple[Array, Array]:
    """Each token's sentence, uncut. A run of marks, such as `?!`, ends one sentence.

    One of the `words` that is a line by itself is no such mark.
    """
    marks = breaks * (1 - words)
    return sentences(valid, breaks * (1 - jnp.pad(marks[:, 1:], ((0, 0), (0, 1)))), valid.shape[1])


def drawn(actions: Array, starts: Array, ends: Array) -> Array:
    """[B, K, T]: whether each token lies in the span that each of the [B, K] positions stands for."""
    start, end = (jnp.take_along_axis(edge, actions, axis=1)[..., None] for edge in (starts, ends))
    position = jnp.arange(starts.shape[1])[None, None]
    return (position >= start) & (position < end)


def span_means(values: Array, starts: Array, ends: Array) -> Array:
    """[B, T, F]: the mean of [B, T, F] values over each of the [B, T] half-open spans."""
    totals = jnp.pad(jnp.cumsum(values, axis=1), ((0, 0), (1, 0), (0, 0)))
    after, before = (jnp.take_along_axis(totals, edge[..., None], axis=1) for edge in (ends, starts))
    return (after - before) / jnp.maximum(ends - starts, 1)[..., None]
