"""The recurrence of a bidirectional GRU, over S steps of L lanes. The cell is linen's GRUCell.

Every array has a first axis of two directions, which one loop reads together. The second direction's steps
are in reverse order. Along a last axis of 3H, the gates are ordered reset, update, candidate.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.encoders.precision import product

_STEPS_A_TURN = 4  # An accelerator waits at each turn of a loop. On a CPU, unrolling only slows compiling.


class Inputs(NamedTuple):
    recurrent: Array  # [2, H, 3H]
    memory_bias: Array  # [2, 1, H], added to the candidate's recurrent part
    bias: Array  # [2, 1, 1, 3H], or [2, S, L, 3H] where it differs among texts
    projected: Array  # [2, S, L, 3H], the words times the input weights
    mask: Array  # [2, S, L, 1], which scales them
    kept: Array  # [2, S, L, 1], 0 where the state is dropped


def _flat(array: Array) -> Array:
    """XLA copies both sides of a product that sums over two axes."""
    return array.reshape(2, -1, array.shape[-1])


def _summed_products(dtype: str, left: Array, right: Array) -> Array:
    return product(dtype, _flat(left).mT, _flat(right))


def _projected(dtype: str, words: Array, weights: Array) -> Array:
    """[2, S, L, 3H], from [2, S, L, D] and [2, D, 3H]."""
    return product(dtype, _flat(words), weights).reshape(*words.shape[:-1], weights.shape[-1])


def _projected_backward(dtype: str, given: Any, gradient: Array) -> tuple[Array, Array]:
    """JAX's own would first transpose the gradient, which on a CPU takes longer than the product."""
    words, weights = given
    return _projected(dtype, gradient, weights.mT), _summed_products(dtype, words, gradient)


projected = jax.custom_vjp(_projected, nondiff_argnums=(0,))
projected.defvjp(lambda dtype, *given: (_projected(dtype, *given), given), _projected_backward)


def _at(array: Array, step: Array | int) -> Array:
    """A step past the end gives the last, so an array of one step serves all steps."""
    return jax.lax.dynamic_index_in_dim(array, step, 1, keepdims=False, allow_negative_indices=False)


def _looped(cell: Callable[[Any, Array], Any], first: Any, steps: int, reverse: bool = False) -> Any:
    """As `lax.scan`, but it stacks along the second axis, so that no product needs a transpose after it."""

    def turn(number: Array, carried: Any) -> Any:
        step, (state, stacks) = steps - 1 - number if reverse else number, carried
        state, outputs = cell(state, step)
        return state, [
            jax.lax.dynamic_update_index_in_dim(stack, output, step, 1, allow_negative_indices=False)
            for stack, output in zip(stacks, outputs, strict=True)
        ]

    like, outputs = jax.tree.leaves(first)[0], jax.eval_shape(cell, first, 0)[1]
    stacks = [jnp.zeros_like(like, shape=(2, steps, *each.shape[1:])) for each in outputs]
    unroll = 1 if jax.default_backend() == "cpu" else _STEPS_A_TURN
    return jax.lax.fori_loop(0, steps, turn, (first, stacks), unroll=unroll)


def _forward(dtype: str, inputs: Inputs) -> tuple[Array, Any]:
    size = inputs.recurrent.shape[1]

    def read(step: Array | int) -> tuple[Array, Array]:
        drive = _at(inputs.mask, step) * _at(inputs.projected, step) + _at(inputs.bias, step)
        return drive, _at(inputs.kept, step)

    def cell(carried: Any, step: Array) -> tuple[Any, Any]:
        previous, (drive, kept) = carried
        recalled = product(dtype, previous, inputs.recurrent)
        gates = 0.5 + 0.5 * jnp.tanh(0.5 * (drive + recalled)[..., : 2 * size])  # a sigmoid, but faster
        memory = recalled[..., 2 * size :] + inputs.memory_bias
        candidate = jnp.tanh(drive[..., 2 * size :] + gates[..., :size] * memory)
        state = jnp.where(kept > 0, candidate + gates[..., size:] * (previous - candidate), 0)
        # Inputs are read a step ahead. Otherwise XLA fuses that into the gates, and does not vectorise them.
        return (state, read(step + 1)), (previous, gates, candidate, memory)

    first = jnp.zeros_like(inputs.projected[:, 0, :, :size]), read(0)
    (last, _), saved = _looped(cell, first, inputs.mask.shape[1])
    return jnp.concatenate([saved[0][:, 1:], last[:, None]], axis=1), (inputs, saved)


def _backward(dtype: str, residuals: Any, d_states: Array) -> tuple[Inputs]:
    """The loop carries the state's gradient alone. Sums over tokens are faster as one product after it."""
    inputs, saved = residuals
    transposed = inputs.recurrent.mT

    def cell(d_state: Array, step: Array) -> tuple[Array, Any]:
        previous, gates, candidate, memory = (_at(each, step) for each in saved)
        reset, update = jnp.split(gates, 2, axis=-1)
        d_state = (d_state + _at(d_states, step)) * _at(inputs.kept, step)
        d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
        d_update = d_state * (previous - candidate) * update * (1 - update)
        d_memory = d_candidate * reset
        d_gates = d_memory * memory * (1 - reset), d_update
        d_recalled, d_drive = (jnp.concatenate([*d_gates, last], axis=-1) for last in (d_memory, d_candidate))
        d_previous = d_state * update + product(dtype, d_recalled, transposed)
        return d_previous, (d_recalled, d_drive)

    _, (d_recalled, d_drive) = _looped(cell, jnp.zeros_like(d_states[:, 0]), d_states.shape[1], reverse=True)
    is_shared = inputs.bias.shape != d_drive.shape
    gradient = Inputs(
        recurrent=_summed_products(dtype, saved[0], d_recalled),
        memory_bias=d_recalled.sum(axis=(1, 2))[:, None, -d_states.shape[-1] :],
        bias=d_drive.sum(axis=(1, 2), keepdims=True) if is_shared else d_drive,
        projected=inputs.mask * d_drive,
        mask=jnp.sum(inputs.projected * d_drive, axis=-1, keepdims=True),
        kept=jnp.zeros_like(inputs.kept),
    )
    return (gradient,)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def states(dtype: str, inputs: Inputs) -> Array:
    """[2, S, L, H]. Its own backward pass takes half the time of the one that JAX derives."""
    return _forward(dtype, inputs)[0]


states.defvjp(_forward, _backward)
