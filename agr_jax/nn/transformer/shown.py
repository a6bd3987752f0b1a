"""The pieces that a mask leaves of a raw text. phrases.py says what a phrase is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.nn.transformer.pieces import Pieces


class Shown(NamedTuple):
    pieces: Pieces
    mask: Array  # [B, T]. Tokens that share a piece give their mean mask to the one that holds it.
    holders: Array | None  # [B, T] the token whose features each takes: itself, unless no piece starts in it


def shown(pieces: Pieces, mask: Array, valid: Array) -> Shown:
    """A text's own pieces if nothing is hidden, and otherwise pieces that depend on no hidden token."""
    ids, owners = jax.vmap(_longest_phrases)(pieces.phrases, mask > 0)
    whole = jnp.all((mask > 0) | (valid == 0), axis=1, keepdims=True)
    ids, owners = jnp.where(whole, pieces.ids, ids), jnp.where(whole, pieces.owners, owners)
    shared, holders = jax.vmap(_shared)(owners, mask * (valid > 0))
    return Shown(pieces._replace(ids=ids, owners=owners, phrases=None), shared, holders)


def _longest_phrases(phrases: Array, is_shown: Array) -> tuple[Array, Array]:
    """One text's ids and owners. From the left, it takes the longest phrase that is shown whole."""
    length, (ids, owners, firsts, ends) = len(is_shown), phrases.T
    hidden_before = jnp.pad(jnp.cumsum(~is_shown), (1, 0))
    is_whole = (owners >= 0) & (hidden_before[firsts] == hidden_before[ends])
    places = jnp.arange(length + 1)
    following = jnp.minimum(places + 1, length).at[firsts].max(jnp.where(is_whole, ends, 0))

    def doubled(_: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        reached, jumps = carried
        return reached.at[jumps].max(reached), jumps[jumps]

    # This finds the tokens at which phrases begin. Each turn doubles the jump, so log T turns are enough.
    reached, _ = jax.lax.fori_loop(0, length.bit_length(), doubled, (jnp.int32(places == 0), following))
    taken = is_whole & (reached[firsts] > 0) & (following[firsts] == ends)
    slots = jnp.where(taken, jnp.cumsum(taken) - 1, length)
    empty = jnp.zeros(length, ids.dtype)
    return empty.at[slots].set(ids, mode="drop"), (empty - 1).at[slots].set(owners, mode="drop")


def _shared(owners: Array, mask: Array) -> tuple[Array, Array]:
    """One text's mask and holders. A piece over several tokens is held by the first, and serves them all."""
    length = len(mask)
    places = jnp.arange(length)
    holds = jnp.zeros(length, bool).at[jnp.where(owners < 0, length, owners)].set(True, mode="drop")
    before = jax.lax.cummax(jnp.where(holds, places, -1))
    holders = jnp.where(mask > 0, jnp.where(before < 0, jnp.argmax(holds), before), places)
    counts = jnp.zeros_like(mask).at[holders].add(1)
    return jnp.zeros_like(mask).at[holders].add(mask) / jnp.maximum(counts, 1), holders
