"""The backbone's two building blocks. Each knows its input size, so it initialises from a key alone."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from agr_jax.nets import gru
from agr_jax.nets.states import States
from agr_jax.sampling import token_noise
from agr_jax.types import Array, Batch

# Adam moves each weight by about the learning rate. A word seen a few times needs larger steps than that.
_EMBEDDING_GAIN = 10.0


def _symmetric(bound: float) -> Callable[..., Array]:
    return lambda key, shape: jax.random.uniform(key, shape, minval=-bound, maxval=bound)


class Encoder(nn.Module):
    """A BiGRU and LayerNorm, over frozen vectors or an embedding of its own."""

    vector_size: int
    hidden_size: int
    learned_words: int = 0
    tags: int = 0  # size of a one-hot vector joined to every word
    dtype: Any = jnp.float32

    def setup(self) -> None:
        size, hidden = self.vector_size, self.hidden_size
        uniform = _symmetric(hidden**-0.5)
        self.input = self.param("input", uniform, (2, 3, size, hidden))
        self.recurrent = self.param("recurrent", uniform, (2, 3, hidden, hidden))
        self.bias = self.param("bias", uniform, (2, 4, hidden))
        self.scale = self.param("scale", nn.initializers.ones, (2 * hidden,))
        self.shift = self.param("shift", nn.initializers.zeros, (2 * hidden,))
        if self.learned_words:
            self.embedding = self.param("embedding", _symmetric(0.02), (self.learned_words, size))
        if self.tags:
            self.tag_input = self.param("tag_input", uniform, (2, 3, self.tags, hidden))

    def initial(self, key: Array) -> Any:
        return self.init(key, method=lambda module: module.input)["params"]

    def __call__(self, batch: Batch, tag: Array | None = None) -> Callable[..., States]:
        """Returns `read(mask=everything)`, which gives the states of the masked text."""
        words = _EMBEDDING_GAIN * self.embedding[batch.tokens] if self.learned_words else batch.vectors
        bias = jnp.repeat(self.bias[:, :, None], len(words), axis=2)
        if tag is not None:
            # A one-hot input that is the same at every token is a bias for that text.
            bias = bias.at[:, :3].add(self.tag_input[:, :, tag])
        weights = gru.Weights(self.input, self.recurrent, bias)
        states_of = gru.bidirectional(weights, words, self.dtype)
        scale, shift = self.scale, self.shift

        def read(mask: Array = batch.valid, valid: Array = batch.valid) -> States:
            return States(states_of(mask, valid), scale, shift)

        return read


class Head(nn.Module):
    """Dropout and a linear layer; with `hidden_size`, a two-layer MLP."""

    inputs: int
    outputs: int
    hidden_size: int = 0
    dropout: float = 0.0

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
        initializer = _symmetric(features.shape[-1] ** -0.5)
        return nn.Dense(self.outputs, kernel_init=lambda k, shape, _: initializer(k, shape), name="output")(
            features
        )

    def _kept(self, key: Array, shape: tuple[int, ...]) -> Array:
        """A byte decides each feature, since random words are slow on a CPU: the rate is rounded to 1/256."""
        words = jax.random.bits(key, (*shape[:-1], -(-shape[-1] // 4)), jnp.uint32)
        draws = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(*shape[:-1], -1)[..., : shape[-1]]
        dropped = min(round(256 * self.dropout), 255)
        return (draws >= dropped) * (256 / (256 - dropped))
