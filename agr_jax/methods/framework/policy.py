"""AGR's policy network."""

from dataclasses import dataclass
from typing import Any

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax.lax import stop_gradient

from agr_jax.core.arrays import Array
from agr_jax.core.spans import span_means

_HIDDEN_SIZE = 32


class Policy(nn.Module):
    """Eq. 11: an MLP over a span's mean features and a context for the whole text."""

    @nn.compact
    def __call__(self, features: Array, context: Array, starts: Array, ends: Array, allowed: Array) -> Array:
        """[B, T] scores, for a softmax over the allowed positions. `make_agr` describes the arguments."""
        chex.assert_equal_shape_prefix([features, starts, ends, allowed], 2)
        # The first layer commutes with the mean, and goes first since it is narrow.
        spans = span_means(nn.Dense(_HIDDEN_SIZE, use_bias=False, name="span")(features), starts, ends)
        shift = nn.Dense(_HIDDEN_SIZE, name="context")(context)[:, None]
        # Shifting a unit that is on for every span leaves the softmax as it is. The gradient is then
        # rounding error alone, which Adam would scale up into real steps.
        always_on = jnp.all(spans + shift > 0, axis=1, keepdims=True, where=allowed[..., None] > 0)
        hidden = nn.relu(spans + jnp.where(always_on, stop_gradient(shift), shift))
        return nn.Dense(1, use_bias=False, name="output")(hidden)[..., 0]


@dataclass(frozen=True)
class SizedPolicy:
    """A policy network with the sizes of its inputs, so that it initialises from a key alone."""

    module: nn.Module
    features: int
    context: int

    def initial(self, key: Array) -> Any:
        edge, allowed = jnp.zeros((1, 1), jnp.int32), jnp.ones((1, 1))
        features, context = jnp.zeros((1, 1, self.features)), jnp.zeros((1, self.context))
        return self.module.init(key, features, context, edge, edge, allowed).get("params", {})

    def apply(self, *arguments: Any) -> Any:
        return self.module.apply(*arguments)
