"""The small network that turns an encoder's features into logits."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from agr_jax.core.records import Array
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
            per_token = features.ndim > 2
            features *= (
                token_noise(self._kept, key, features.shape) if per_token else self._kept(key, features.shape)
            )
        if self.hidden_size:
            features = nn.relu(nn.Dense(self.hidden_size, name="hidden")(features))
        initializer = symmetric(features.shape[-1] ** -0.5)
        size = self.outputs * (self.targets or 1)
        outputs = nn.Dense(size, kernel_init=lambda k, shape, _: initializer(k, shape), name="output")(
            features
        )
        return outputs.reshape(*outputs.shape[:-1], self.targets, self.outputs) if self.targets else outputs

    def _kept(self, key: Array, shape: tuple[int, ...]) -> Array:
        """A byte decides each feature, since random words are slow on a CPU: the rate is rounded to 1/256."""
        words = jax.random.bits(key, (*shape[:-1], -(-shape[-1] // 4)), jnp.uint32)
        draws = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(*shape[:-1], -1)[..., : shape[-1]]
        dropped = min(round(256 * self.dropout), 255)
        return (draws >= dropped) * (256 / (256 - dropped))
