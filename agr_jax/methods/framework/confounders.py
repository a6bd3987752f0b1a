"""A classifier's logits, corrected by a text's other labels, which only training knows."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array, BatchTargets

_LABELS_GAIN = 10.0  # The other labels are scaled up, since their few weights must grow large in a short run.


class Adjustment(nn.Module):
    """What to add to the logits of each row's target. It is linear, and starts at 0."""

    inputs: int
    columns: int
    classes: int

    def initial(self, key: Array) -> Any:
        drawn = BatchTargets(jnp.zeros(1, int), jnp.zeros((1, self.columns), int))
        return self.init(key, jnp.zeros((1, self.inputs)), drawn)["params"]

    @nn.compact
    def __call__(self, features: Array, drawn: BatchTargets) -> Array:
        """[B, C], from the classifier's [B, F] features."""
        own = jax.nn.one_hot(drawn.chosen, self.columns)[..., None]
        others = (jax.nn.one_hot(drawn.labels, self.classes) * (1 - own)).reshape(len(own), -1)
        layer = nn.DenseGeneral((self.columns, self.classes), kernel_init=nn.initializers.zeros)
        return (layer(jnp.concatenate([features, _LABELS_GAIN * others], axis=1)) * own).sum(axis=1)
