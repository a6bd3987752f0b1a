"""Moves values between a batch's padded [B, T] tokens and the [S, L] slots of its lanes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array


class Layout(NamedTuple):
    """The map between tokens and slots, in which an index past the end means none.

    Slots are numbered step by step, as s·L + l, since a scan reads all L lanes at once.
    """

    tokens: Array  # [S, L] the token in each slot, as b·T + t
    slots: Array  # [B, T] the slot of each token

    @classmethod
    def of(cls, lanes: Array | None, shape: tuple[int, ...], empty_steps: int = 0) -> "Layout":
        """From `Batch.lanes`, or one device's part of them. Without any, each text has a lane to itself."""
        size = shape[0] * shape[1]
        lanes = jnp.arange(size).reshape(shape) if lanes is None else lanes
        lanes = jnp.pad(lanes, [(0, 0), (0, empty_steps)], constant_values=-1)
        tokens = jnp.where(lanes < 0, size, lanes % max(size, 1)).T
        slots = jnp.full(size, tokens.size).at[tokens.ravel()].set(jnp.arange(tokens.size), mode="drop")
        return cls(tokens, slots.reshape(shape))

    def packed(self, values: Array) -> Array:
        """[S, L, ...] from [B, T, ...]. An empty slot gets 0."""
        return _moved(values, self.tokens, self.slots)

    def unpacked(self, values: Array) -> Array:
        """[B, T, ...] from [S, L, ...]. A token that has no slot gets 0."""
        return _moved(values, self.slots, self.tokens)


def _taken(values: Array, sources: Array, destinations: Array) -> Array:
    flat = jnp.asarray(values).reshape(destinations.size, *values.shape[2:])
    return flat.at[sources].get(mode="fill", fill_value=0, wrap_negative_indices=False)


# No value goes to two places, so the gradient is the reverse gather. JAX's own is a slower scatter.
_moved = jax.custom_vjp(_taken)
_moved.defvjp(
    lambda values, *places: (_taken(values, *places), places),
    lambda places, gradient: (_taken(gradient, *places[::-1]), None, None),
)
