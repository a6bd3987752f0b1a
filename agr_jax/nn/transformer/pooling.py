"""From the states of a passage's pieces to its vector, as the model's makers say."""

from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.nn.transformer.network import ACTIVATED, PieceRows


def pooled_by(
    shape: Architecture, weights: dict[str, Any], rows: PieceRows, states: Array, owners: Array, count: int
) -> Array:
    """[count, F]: the model's own pooling, not yet divided, of the pieces that share each of `owners`.

    Dense layers read a passage's own vector, so with them no two passages may share an owner.
    """
    first, end = shape.pooled_positions
    is_pooled = (first <= rows.positions) & (rows.positions < end)
    if shape.pooling == "lasttoken":
        is_pooled &= jnp.diff(rows.passages, append=-1) != 0
    owners, states = jnp.where(is_pooled, owners, -1).ravel(), states.reshape(-1, shape.width)
    if shape.pooling == "max":
        found = jax.ops.segment_max(states, owners, count)
        found = jnp.where(jnp.isinf(found), 0, found)
    else:
        found = jax.ops.segment_sum(states * rows.weights.reshape(-1, 1), owners, count)
    if not shape.dense:
        return found
    sizes = jax.ops.segment_sum(rows.weights.reshape(-1, 1), owners, count)
    divisors = jnp.where(sizes > 0, sizes, 1) ** {"max": 0, "mean_sqrt_len_tokens": 0.5}.get(shape.pooling, 1)
    found /= divisors
    for number, (_, activation) in enumerate(shape.dense_layers):
        layer = weights["embeddings"][f"dense_{number}"]
        found = ACTIVATED[activation](found @ layer["kernel"] + layer["bias"][None])
    return found * divisors
