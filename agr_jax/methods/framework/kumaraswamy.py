"""The Kumaraswamy distribution, stretched to (−0.1, 1.1) and clipped, so that 0 and 1 have mass."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import log1mexp  # log(1 − exp(−x))

from agr_jax.core.arrays import Array
from agr_jax.core.sampling import token_noise

_MARGIN = 0.1  # The distribution is stretched by this much past 0 and past 1.
_STRETCH = 1 + 2 * _MARGIN
_TINY = 1e-6  # keeps each logarithm and each division finite in float32


class Gates(NamedTuple):
    """An independent gate for each token."""

    a: Array  # [B, T]
    b: Array  # [B, T]

    @classmethod
    def from_outputs(cls, outputs: Array) -> "Gates":
        """From a head's [B, T, 2] outputs."""
        shapes = jnp.clip(jax.nn.softplus(outputs), _TINY, 100)
        return cls(shapes[..., 0], shapes[..., 1])

    def log_above(self, k: float) -> Array:
        """log(1 − F(k)) before stretching, where F(k) = 1 − (1 − k^a)^b."""
        return self.b * log1mexp(-self.a * jnp.log(k))

    def open_probability(self) -> Array:
        """The probability that a gate is not exactly 0."""
        return jnp.exp(self.log_above(_MARGIN / _STRETCH))

    def open_logit(self) -> Array:
        log_open = jnp.minimum(self.log_above(_MARGIN / _STRETCH), -(_TINY**2))
        return log_open - log1mexp(-log_open)

    def sample(self, key: Array) -> Array:
        """k = (1 − (1 − u)^(1/b))^(1/a), stretched and clipped. It is differentiable in a and b."""
        u = token_noise(partial(jax.random.uniform, minval=_TINY, maxval=1 - _TINY), key, self.a.shape)
        k = jnp.exp(log1mexp(-jnp.log1p(-u) / self.b) / self.a)
        return jnp.clip(_STRETCH * k - _MARGIN, 0, 1)
