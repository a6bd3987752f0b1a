"""The small network that turns an encoder's features into logits."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.core.sampling import symmetric, token_noise


class Head(nn.Module):
    """Dropout and a linear layer; with `hidden_size`, a two-layer MLP.

    One that `selects` gives the logits of selecting tokens. For pairs, `model.head` adds word overlap.
    With `targets`, it has `outputs` for each of them, and a Model picks those of each row's own.
    """

    inputs: int
    outputs: int
    hidden_size: int = 0
    dropout: float = 0.0
    selects: bool = False
    targets: int = 0

    def initial(self, key: Array) -> Any:
        return self.init(key, jnp.zeros((1, self.inputs)))["params"]

    @nn.compact
    def __call__(self, features: Array, key: Array | None = None) -> Array:
        """Maps [B, ..., inputs] to [B, ..., outputs]. Dropout is on when there is a key."""
        if key is not None and self.dropout:
            features *= self._kept(key, features.shape)
        if self.hidden_size:
            features = nn.relu(nn.Dense(self.hidden_size, name="hidden")(features))
        initializer = symmetric(features.shape[-1] ** -0.5)
        size = self.outputs * (self.targets or 1)
        output = nn.Dense(size, kernel_init=lambda k, shape, _: initializer(k, shape), name="output")
        outputs = output(features)
        return outputs.reshape(*outputs.shape[:-1], self.targets, self.outputs) if self.targets else outputs

    def _kept(self, key: Array, shape: tuple[int, ...]) -> Array:
        """The dropout mask. Random bits are slow on a CPU, so it hashes a row's bits with a feature's."""
        row_key, feature_key = jax.random.split(key)
        bits, rows = partial(jax.random.bits, dtype=jnp.uint32), shape[:-1]
        seeds = token_noise(bits, row_key, rows) if len(rows) > 1 else bits(row_key, rows)
        draws = seeds[..., None] * (bits(feature_key, shape[-1:]) | 1)
        return (draws >= jnp.uint32(int(self.dropout * 2**32))) * jnp.float32(1 / (1 - self.dropout))
