"""The GRU's scan for CPUs. Its own backward pass stores five arrays a token and recomputes nothing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array

Gates = Sequence[Array]


@jax.jit
def both_directions(
    recurrent: Array, bias: Array, projected: Sequence[Gates], mask: Array, valid: Array
) -> list[Array]:
    """Each direction's [T, B, H] states, from projections of that shape and a mask and valid of [T, B]."""
    return [
        _scan(bool(side), list(recurrent[side]), list(bias[side]), projected[side], mask, valid)
        for side in (0, 1)
    ]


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
        return state, (previous, reset, update, candidate, memory)

    last, saved = jax.lax.scan(cell, jnp.zeros_like(bias[0]), (projected, mask, valid), reverse=reverse)
    states = jnp.concatenate([last[None], saved[0][:-1]] if reverse else [saved[0][1:], last[None]])
    return states, (recurrent, projected, mask, valid, saved)


def _backward(reverse: bool, residuals: Any, d_states: Array) -> tuple[Any, ...]:
    """The loop carries the state's gradient alone. Sums over tokens are cheaper as products after it."""
    recurrent, projected, mask, valid, saved = residuals
    transposed = [weight.T for weight in recurrent]

    def cell(d_state: Array, inputs: Any) -> tuple[Array, Gates]:
        d_output, real, (previous, reset, update, candidate, memory) = inputs
        d_state = (d_state + d_output) * real[:, None]
        d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
        d_update = d_state * (previous - candidate) * update * (1 - update)
        d_memory = d_candidate * reset
        d_reset = d_memory * memory * (1 - reset)
        through_gates = sum(d @ w for d, w in zip((d_reset, d_update, d_memory), transposed, strict=True))
        return d_state * update + through_gates, (d_reset, d_update, d_candidate, d_memory)

    _, d_gates = jax.lax.scan(
        cell, jnp.zeros_like(d_states[0]), (d_states, valid, saved), reverse=not reverse
    )
    d_drive, d_hidden = d_gates[:3], (*d_gates[:2], d_gates[3])
    previous = saved[0].reshape(mask.size, -1)
    return (
        [previous.T @ d.reshape(mask.size, -1) for d in d_hidden],
        [d.sum(axis=0) for d in d_gates],
        [mask[..., None] * d for d in d_drive],
        jnp.sum(sum(d * gate for d, gate in zip(d_drive, projected, strict=True)), axis=-1),
        None,
    )


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _scan(reverse: bool, recurrent: Gates, bias: Gates, projected: Gates, mask: Array, valid: Array) -> Array:
    return _forward(reverse, recurrent, bias, projected, mask, valid)[0]


_scan.defvjp(_forward, _backward)
