"""The GRU's scan for CPUs. Its own backward pass stores five arrays a token and recomputes nothing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.types import Array

Gates = Sequence[Array]


@jax.jit
def both_directions(
    recurrent: Array, bias: Array, projected: Sequence[Gates], mask: Array, valid: Array
) -> Array:
    """[T, B, 2H] states, from projections of [T, B, H] and a mask and valid of [T, B]."""
    sides = [
        _scan(bool(side), list(recurrent[side]), list(bias[side]), projected[side], mask, valid)
        for side in (0, 1)
    ]
    return jnp.concatenate(sides, axis=-1)


def _forward(
    reverse: bool, recurrent: Gates, bias: Gates, projected: Gates, mask: Array, valid: Array
) -> tuple[Array, Any]:
    def cell(previous: Array, inputs: Any) -> tuple[Array, Any]:
        word, shown, real = inputs
        drive = [shown[:, None] * word[gate] + bias[gate] for gate in range(3)]
        reset = jax.nn.sigmoid(drive[0] + previous @ recurrent[0])
        update = jax.nn.sigmoid(drive[1] + previous @ recurrent[1])
        memory = previous @ recurrent[2] + bias[3]
        candidate = jnp.tanh(drive[2] + reset * memory)
        state = real[:, None] * (candidate + update * (previous - candidate))
        return state, (state, (previous, reset, update, candidate, memory))

    start = jnp.zeros_like(bias[0])
    _, (states, saved) = jax.lax.scan(cell, start, (projected, mask, valid), reverse=reverse)
    return states, (recurrent, projected, mask, valid, saved)


def _backward(reverse: bool, residuals: Any, d_states: Array) -> tuple[Any, ...]:
    recurrent, projected, mask, valid, saved = residuals
    transposed = [weight.T for weight in recurrent]

    def cell(carry: Any, inputs: Any) -> tuple[Any, Any]:
        d_state, d_recurrent, d_bias = carry
        d_output, word, shown, real, (previous, reset, update, candidate, memory) = inputs
        d_state = (d_state + d_output) * real[:, None]
        d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
        d_update = d_state * (previous - candidate) * update * (1 - update)
        d_memory = d_candidate * reset
        d_reset = d_memory * memory * (1 - reset)
        d_drive, d_hidden = [d_reset, d_update, d_candidate], [d_reset, d_update, d_memory]
        carry = (
            d_state * update + sum(d @ weight for d, weight in zip(d_hidden, transposed, strict=True)),
            [total + previous.T @ d for total, d in zip(d_recurrent, d_hidden, strict=True)],
            [total + d for total, d in zip(d_bias, [*d_drive, d_memory], strict=True)],
        )
        d_mask = jnp.sum(sum(d * gate for d, gate in zip(d_drive, word, strict=True)), axis=-1)
        return carry, ([shown[:, None] * d for d in d_drive], d_mask)

    zero = jnp.zeros_like(d_states[0])
    start = (zero, [jnp.zeros_like(weight) for weight in recurrent], [zero] * 4)
    inputs = (d_states, projected, mask, valid, saved)
    (_, d_recurrent, d_bias), (d_projected, d_mask) = jax.lax.scan(cell, start, inputs, reverse=not reverse)
    return d_recurrent, d_bias, d_projected, d_mask, None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _scan(reverse: bool, recurrent: Gates, bias: Gates, projected: Gates, mask: Array, valid: Array) -> Array:
    return _forward(reverse, recurrent, bias, projected, mask, valid)[0]


_scan.defvjp(_forward, _backward)
