"""The recurrence of a bidirectional GRU, over S steps of L lanes. The cell is linen's GRUCell.

An axis of 2 is for the directions, which one loop reads together. The second direction's steps are in reverse
order. Along an axis of 3H, the gates are ordered reset, update, candidate.

Lanes are the last axis. Each gate is then one block of memory, and a CPU multiplies twice as fast, since it
need not repack the weights at every step. The backward pass goes in chunks. An inner loop takes the state's
gradient back, and an outer one sums the weights' gradients while the chunk is still in a CPU's cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.nn.precision import product

_STEPS_A_TURN = 8  # An accelerator waits at each turn of a loop. On a CPU, unrolling only slows compiling.
_CHUNK_LENGTHS = (*range(16, 25), *range(12, 16))  # Of equally good ones, the first is taken.


class Inputs(NamedTuple):
    input: Array  # [2, 3H, D]
    recurrent: Array  # [2, 3H, H]
    memory_bias: Array  # [2, H, 1], added to the candidate's recurrent part
    words: Array  # [S, 2, D, L]
    maskable: Array  # [1, D, 1], 0 for a feature that is always read, such as the 1 that carries the biases
    mask: Array  # [S, 2, 1, L], which scales the other features
    kept: Array  # [S, 2, 1, L], 0 where the state is dropped


def chunk_length(steps: int) -> int:
    """S must be a multiple of it, so it is the length that needs the fewest empty steps."""
    return min(_CHUNK_LENGTHS, key=lambda length: -steps % length)


def _at(array: Array, step: Array | int) -> Array:
    return jax.lax.dynamic_index_in_dim(array, step, keepdims=False, allow_negative_indices=False)


def _scales(maskable: Array, mask: Array) -> Array:
    return maskable * mask + (1 - maskable)


def _word(inputs: Inputs, step: Array) -> Array:
    """[2, D, L]: what the cell reads."""
    return _at(inputs.words, step) * _scales(inputs.maskable, _at(inputs.mask, step))


def _looped(cell: Callable[[Any, Array], Any], first: Any, steps: int, reverse: bool = False) -> Any:
    unroll = 1 if jax.default_backend() == "cpu" else _STEPS_A_TURN
    return jax.lax.scan(cell, first, jnp.arange(steps), reverse=reverse, unroll=unroll)


def _forward(dtype: str, inputs: Inputs) -> tuple[Array, Any]:
    size = inputs.recurrent.shape[-1]

    def cell(previous: Array, step: Array) -> tuple[Array, Any]:
        drive = product(dtype, inputs.input, _word(inputs, step))
        recalled = product(dtype, inputs.recurrent, previous)
        gates = 0.5 + 0.5 * jnp.tanh(0.5 * (drive + recalled)[:, : 2 * size])  # a sigmoid, but faster
        memory = recalled[:, 2 * size :] + inputs.memory_bias
        candidate = jnp.tanh(drive[:, 2 * size :] + gates[:, :size] * memory)
        state = jnp.where(_at(inputs.kept, step) > 0, candidate + gates[:, size:] * (previous - candidate), 0)
        return state, (state, gates, memory, candidate)

    first = jnp.zeros_like(inputs.words, shape=(2, size, inputs.words.shape[-1]))
    _, saved = _looped(cell, first, len(inputs.words))
    return saved[0], (inputs, saved)


class _Chunk(NamedTuple):
    """What the weights' gradients are summed from. Each is [2, features, steps of a chunk, L]."""

    word: Array
    previous: Array
    d_gates: Array
    d_memory: Array
    d_candidate: Array


def _written(stack: Array, offset: Array, *parts: Array) -> Array:
    """Writes one step's [2, N, L] parts in place. XLA would not vectorise their concatenation on a CPU."""
    for number, part in enumerate(parts):
        corner = 0, number * part.shape[1], offset, 0
        stack = jax.lax.dynamic_update_slice(stack, part[:, :, None], corner, allow_negative_indices=False)
    return stack


def _weight_gradients(dtype: str, chunk: _Chunk) -> tuple[Array, Array, Array]:
    """Of `input`, `recurrent` and `memory_bias`, from a chunk whose steps and lanes are one axis."""

    def of_kernel(read: Array, d_last_gate: Array) -> Array:
        return jnp.concatenate([product(dtype, each, read.mT) for each in (chunk.d_gates, d_last_gate)], 1)

    d_memory_bias = chunk.d_memory.sum(axis=-1, keepdims=True)
    return of_kernel(chunk.word, chunk.d_candidate), of_kernel(chunk.previous, chunk.d_memory), d_memory_bias


def _backward(dtype: str, residuals: Any, d_states: Array) -> tuple[Inputs]:
    (inputs, (states, *saved)), (steps, _, size, lanes) = residuals, d_states.shape
    length, times = chunk_length(steps), partial(product, dtype)
    recurrent_kernels = jnp.split(inputs.recurrent.mT, 3, axis=-1)
    input_kernels = jnp.split(inputs.input.mT, [2 * size], axis=-1)

    def d_state_at(step: Array | int, d_from_later: Array | float) -> Array:
        return (d_from_later + _at(d_states, step)) * _at(inputs.kept, step)

    def step_back(start: Array, carried: Any, offset: Array) -> tuple[Any, None]:
        (d_state, chunk), step = carried, start + offset
        gates, memory, candidate = (_at(each, step) for each in saved)
        (reset, update), previous = jnp.split(gates, 2, axis=1), jnp.where(step > 0, _at(states, step - 1), 0)
        d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
        d_update = d_state * (previous - candidate) * update * (1 - update)
        d_memory = d_candidate * reset
        d_reset = d_memory * memory * (1 - reset)
        d_previous = sum(map(times, recurrent_kernels, (d_reset, d_update, d_memory)), d_state * update)
        parts = [_word(inputs, step)], [previous], [d_reset, d_update], [d_memory], [d_candidate]
        chunk = _Chunk(*(_written(stack, offset, *own) for stack, own in zip(chunk, parts, strict=True)))
        return (d_state_at(step - 1, d_previous), chunk), None

    def chunk_back(carried: Any, start: Array) -> tuple[Any, Any]:
        (d_state, chunk), _ = _looped(partial(step_back, start), carried[0], length, reverse=True)
        flat = _Chunk(*(each.reshape(*each.shape[:2], length * lanes) for each in chunk))
        d_weights = jax.tree.map(jnp.add, carried[1], _weight_gradients(dtype, flat))
        d_word = sum(map(times, input_kernels, (flat.d_gates, flat.d_candidate)))
        d_word = jnp.moveaxis(jnp.reshape(d_word, chunk.word.shape), 2, 0)
        words = jax.lax.dynamic_slice_in_dim(inputs.words, start, length, allow_negative_indices=False)
        return ((d_state, chunk), d_weights), (
            d_word,
            jnp.sum(d_word * words * inputs.maskable[None], axis=2),
        )

    features = inputs.words.shape[2], size, 2 * size, size, size
    empty = _Chunk(*(jnp.zeros_like(d_states, shape=(2, count, length, lanes)) for count in features))
    zeros = jax.tree.map(jnp.zeros_like, inputs)
    first = (d_state_at(steps - 1, 0.0), empty), zeros[:3]
    starts = jnp.arange(0, steps, length)
    (_, d_weights), (d_word, d_mask) = jax.lax.scan(chunk_back, first, starts, reverse=True)
    d_word, d_mask = d_word.reshape(inputs.words.shape), d_mask.reshape(inputs.mask.shape)
    d_words = d_word * _scales(inputs.maskable[None], inputs.mask)
    return (Inputs._make([*d_weights, d_words, zeros.maskable, d_mask, zeros.kept]),)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def states(dtype: str, inputs: Inputs) -> Array:
    """[S, 2, H, L]. Its own backward pass takes half the time and memory of the one that JAX derives."""
    return _forward(dtype, inputs)[0]


states.defvjp(_forward, _backward)
