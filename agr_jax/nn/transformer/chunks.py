"""A differentiable loop over chunks, whose number may be known only when it runs.

JAX cannot differentiate that in reverse, so the backward pass is a second loop that computes each chunk
again. It costs a third more arithmetic, and keeps the memory of one chunk whatever the batch.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from agr_jax.core.arrays import Array


def summed(
    part: Callable[[Any, Array], tuple[Array, Array]], inputs: Any, count: Array | int, size: int
) -> Array:
    """[size, F]: the sum of what `part(inputs, number)` gives, for each number below `count`.

    It gives [N] indices and the [N, F] values to add there. An index of `size` or more is dropped.
    With a Python `count`, the compiled loop has a fixed length.
    """
    if isinstance(count, int):
        return _looped(jax.checkpoint(part, prevent_cse=False) if count > 1 else part, size, inputs, count)
    leaves, structure = jax.tree.flatten(inputs)
    return _summed(
        lambda leaves, number: part(jax.tree.unflatten(structure, leaves), number), size, leaves, count
    )


def _looped(part: Any, size: int, inputs: Any, count: Any) -> Array:
    part = jax.jit(part)  # so that it is traced once

    def add(number: Array, total: Array) -> Array:
        indices, values = part(inputs, number)
        return total.at[indices].add(values, mode="drop")

    values = part.eval_shape(inputs, count)[1]
    return jax.lax.fori_loop(0, count, add, jnp.zeros((size, values.shape[-1]), values.dtype))


_summed = jax.custom_vjp(_looped, nondiff_argnums=(0, 1))


def _forward(part: Any, size: int, leaves: list[Any], count: Any) -> tuple[Array, Any]:
    """The forward pass. It notes which inputs need a gradient, so that none is computed for the rest."""
    values = [leaf.value for leaf in leaves]
    asked = {index: leaf.value for index, leaf in enumerate(leaves) if leaf.perturbed}
    return _summed(part, size, values, count.value), (values, asked, count.value)


def _backward(part: Any, size: int, residuals: Any, d_total: Any) -> tuple[list[Any], None]:
    leaves, asked, count = jax.tree.map(jnp.asarray, residuals)  # A constant may be a NumPy array.

    def add(number: Array, totals: dict[int, Array]) -> dict[int, Array]:
        def values(moving: dict[int, Array]) -> tuple[Array, Array]:
            return part([moving.get(index, leaf) for index, leaf in enumerate(leaves)], number)[::-1]

        _, pull, indices = jax.vjp(values, asked, has_aux=True)
        return jax.tree.map(jnp.add, totals, *pull(jnp.take(d_total, indices, axis=0, fill_value=0)))

    found = {}
    if not isinstance(d_total, SymbolicZero):
        found = jax.lax.fori_loop(0, count, add, jax.tree.map(jnp.zeros_like, asked))
    return [found.get(index) for index in range(len(leaves))], None


_summed.defvjp(_forward, _backward, symbolic_zeros=True)
