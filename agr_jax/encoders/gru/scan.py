"""A bidirectional GRU that reads one text under many masks, with a kernel for each kind of device.

Masking only scales a word's input projection, so that is computed once and shared by all the readings.
The cell is linen's GRUCell. Gates are ordered reset, update, candidate.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from agr_jax.core.arrays import DATA_AXIS, Array
from agr_jax.encoders.gru import scan_cpu, scan_cuda
from agr_jax.encoders.gru.states import Sides
from agr_jax.encoders.kernel import cuda
from agr_jax.encoders.kernel.calls import batch_is_split

_UNROLL = 4


class Weights(NamedTuple):
    input: Array  # [2 directions, 3 gates, D, H]
    recurrent: Array  # [2, 3, H, H]
    bias: Array  # [2, 4, B, H]: the three gates', then the candidate's recurrent bias


def uses_cpu_kernel(dtype: Any) -> bool:
    return jax.default_backend() == "cpu" and dtype == jnp.float32


def bidirectional(weights: Weights, words: Array, dtype: Any) -> Callable[[Array, Array], Sides]:
    """Returns `states(mask, valid)`: [T, B, H] a direction for mask · words, and 0 where `valid` is."""
    reader = _cpu_reader if uses_cpu_kernel(dtype) else _accelerator_reader
    projected, scan = reader(weights.input, words.swapaxes(0, 1), dtype)
    scan = _on_each_shard(scan)
    return lambda mask, valid: scan(weights.recurrent, weights.bias, projected, mask.T, valid.T)


def _on_each_shard(scan: Callable[..., Sides]) -> Callable[..., Sides]:
    """Left to the partitioner, the devices would sum the weights' gradient at every token, not once."""
    if not batch_is_split():
        return scan
    rows = PartitionSpec(None, DATA_AXIS)
    specs = (PartitionSpec(), PartitionSpec(None, None, DATA_AXIS), rows, rows, rows)
    return jax.shard_map(scan, in_specs=specs, out_specs=rows, check_vma=False)


def _cpu_reader(kernel: Array, words: Array, dtype: Any) -> tuple[Any, Callable[..., Sides]]:
    """An array for each gate: XLA's CPU code is more than twice as slow on slices of a wider one."""
    flat = words.reshape(-1, words.shape[-1])
    projected = [[(flat @ gate).reshape(*words.shape[:2], -1) for gate in side] for side in kernel]
    return projected, scan_cpu.both_directions


def _accelerator_reader(kernel: Array, words: Array, dtype: Any) -> tuple[Any, Callable[..., Sides]]:
    """Our CUDA kernel, or else one product a token for all gates and directions: a GPU waits on launches."""

    def product(pattern: str, left: Array, right: Array) -> Array:
        return jnp.einsum(pattern, left.astype(dtype), right.astype(dtype)).astype(jnp.float32)

    def scan(recurrent: Array, bias: Array, projected: Array, mask: Array, valid: Array) -> Sides:
        def cell(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            word, real = inputs  # [B, 2, 3, H], [B, 2, 1]
            memory = product("bsh,sghk->bsgk", state, recurrent)
            reset = jax.nn.sigmoid(word[:, :, 0] + memory[:, :, 0])
            update = jax.nn.sigmoid(word[:, :, 1] + memory[:, :, 1])
            candidate = jnp.tanh(word[:, :, 2] + reset * (memory[:, :, 2] + bias[:, :, 3]))
            state = real * (candidate + update * (state - candidate))
            return state, state

        def second_reversed(x: Array) -> Array:
            return jnp.stack([x[:, :, 0], x[::-1, :, 1]], axis=2)

        bias = jnp.moveaxis(bias, 2, 0)
        inputs = second_reversed(mask[..., None, None, None] * projected + bias[None, :, :, :3])
        real = jnp.stack([valid, valid[::-1]], axis=2)[..., None]
        _, states = jax.lax.scan(cell, jnp.zeros_like(bias[:, :, 3]), (inputs, real), unroll=_UNROLL)
        return [states[:, :, 0], states[::-1, :, 1]]

    fused = kernel.dtype == jnp.float32 and cuda.runs(kernel.shape[-1])
    return product("tbd,sgdh->tbsgh", words, kernel), scan_cuda.both_directions if fused else scan
