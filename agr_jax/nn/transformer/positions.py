"""How attention learns where the pieces are: by rotary angles, or by a bias for each distance."""

import jax.numpy as jnp
import numpy as np

from agr_jax.core.arrays import Array
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.nn.transformer.families import BUCKETS

_EXACT = BUCKETS // 4  # Each distance below this has a bucket to itself.


def distance_buckets(width: int) -> np.ndarray:
    """[W, W]: MPNet's bucket for each query and key. Far buckets grow by the root of 2 each."""
    ahead = np.arange(width)[None] - np.arange(width)[:, None]
    distances = np.abs(ahead)
    far = _EXACT + np.log2(np.maximum(distances / _EXACT, 1) ** 2).astype(int)
    return np.minimum(np.minimum(distances, far), BUCKETS // 2 - 1) + BUCKETS // 2 * (ahead > 0)


def rotations(shape: Architecture, theta: float, positions: Array) -> tuple[Array, Array]:
    """The [R, 1, W, D / 2] cosines and sines by which the pairs of a head's D features turn."""
    speeds = theta ** -(np.arange(0, shape.per_head, 2) / shape.per_head)
    kept = np.interp(speeds, [shape.slowed_below, shape.kept_above], [0, 1])
    speeds = (speeds * (kept + (1 - kept) / shape.slowing)).astype(np.float32)
    angles = positions[:, None, :, None] * speeds[None, None, None]
    return jnp.cos(angles), jnp.sin(angles)


def rotated(values: Array, cosines: Array, sines: Array) -> Array:
    """Turns [R, heads, W, D] queries or keys. A feature's partner lies half of D further on."""
    first, second = jnp.split(values, 2, axis=-1)
    return jnp.concatenate([first * cosines - second * sines, second * cosines + first * sines], axis=-1)
