"""A head's [..., A, outputs] for several targets."""

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.core.arrays import Array, Batch, Sizes

_IMPOSSIBLE = -1e4  # This logit rules a class out. It is finite, so that a divergence has no 0 · inf.


def own(outputs: Array, batch: Batch) -> Array:
    """[B, ..., outputs]: those of each row's target."""
    assert batch.targets
    return jax.vmap(lambda row, target: row[..., target, :])(outputs, batch.targets.chosen)


def within_classes(logits: Array, sizes: Sizes) -> Array:
    """Rules out the classes that a target lacks."""
    return jnp.where(np.arange(sizes.classes) < np.array(sizes.targets)[:, None], logits, _IMPOSSIBLE)
