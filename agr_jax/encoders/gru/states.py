"""From a BiGRU's states to features: LayerNorm for each token, or LayerNorm and the maximum over tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array

_EPSILON = 1e-5

Sides = Sequence[Array]  # an array for each direction


class States(NamedTuple):
    sides: Sides  # [T, B, H], before LayerNorm
    scale: Array  # [2H]
    shift: Array  # [2H]

    def of_tokens(self) -> Array:
        """[B, T, 2H]."""
        standard = _standardized(jnp.concatenate(self.sides, axis=-1))
        return (standard * self.scale[None, None] + self.shift[None, None]).swapaxes(0, 1)

    def pooled(self, valid: Array) -> Array:
        """[B, 2H]: each feature's maximum over the [B, T] real tokens; zero for a text without any."""
        signs = jnp.where(self.scale < 0, -1.0, 1.0).reshape(2, 1, -1)  # a negative scale wants the minimum
        extremes = jnp.concatenate(_extremes(self.sides, signs, valid.T[..., None]), axis=-1)
        any_real = jnp.any(valid > 0, axis=1, keepdims=True)
        return any_real * (jnp.where(any_real, extremes, 0) * self.scale[None] + self.shift[None])


def _standardize(states: Array) -> tuple[Array, tuple[Array, Array]]:
    centred = states - states.mean(axis=-1, keepdims=True)
    gain = jax.lax.rsqrt(jnp.mean(centred * centred, axis=-1, keepdims=True) + _EPSILON)
    return centred * gain, (centred * gain, gain)


def _standardize_backward(residuals: tuple[Array, Array], d: Array) -> tuple[Array]:
    output, gain = residuals
    return (gain * (d - d.mean(axis=-1, keepdims=True) - output * (d * output).mean(axis=-1, keepdims=True)),)


# The closed form of LayerNorm's gradient makes fewer passes over the states than the automatic one.
_standardized = jax.custom_vjp(lambda states: _standardize(states)[0])
_standardized.defvjp(_standardize, _standardize_backward)


def _extremes_forward(sides: Sides, signs: Array, valid: Array) -> tuple[Sides, Any]:
    """Each standardised feature's [B, H] extreme, without ever writing the standardised states."""
    mean = jnp.asarray(sum(side.mean(axis=-1, keepdims=True) for side in sides)) / 2
    square = sum((side * side).mean(axis=-1, keepdims=True) for side in sides) / 2
    gain = jax.lax.rsqrt(jnp.maximum(square - mean * mean, 0) + _EPSILON)
    offset = jnp.where(valid > 0, 0, -jnp.inf)
    found = [_highest(side, mean, gain, sign, offset) for side, sign in zip(sides, signs, strict=True)]
    values = [value * sign for (value, _), sign in zip(found, signs, strict=True)]
    return values, (sides, mean, gain, values, [position for _, position in found])


def _highest(side: Array, mean: Array, gain: Array, sign: Array, offset: Array) -> tuple[Array, Array]:
    """The [B, H] maximum of the signed, standardised states, and its first position."""

    def signed(token: Any) -> Array:
        return (side[token] - mean[token]) * gain[token] * sign + offset[token]

    if jax.default_backend() != "cpu":
        values = jax.vmap(signed)(jnp.arange(len(side)))
        return values.max(axis=0), values.argmax(axis=0)

    # XLA's own argmax is not vectorised on a CPU.
    def compare(token: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        (value, position), new = best, signed(token)
        return jnp.maximum(new, value), jnp.where(new > value, token, position)

    return jax.lax.fori_loop(1, len(side), compare, (signed(0), jnp.zeros_like(side[0], int)))


def _extremes_backward(residuals: Any, d_values: Sides) -> tuple[Any, ...]:
    """LayerNorm's closed form again. One token of each feature has a gradient, so its sums are scatters."""
    sides, mean, gain, values, positions = residuals
    d, value, position = (jnp.concatenate(parts, axis=-1) for parts in (d_values, values, positions))
    tokens = jnp.arange(len(mean))[:, None, None]

    def mean_at_each_token(terms: Array) -> Array:
        sums = jax.vmap(lambda where, what: jnp.zeros(len(mean)).at[where].add(what))(position, terms)
        return sums.T[..., None] / terms.shape[-1]

    slope = gain * mean_at_each_token(d * jnp.where(jnp.isinf(value), 0, value))  # infinite without a token
    level = mean_at_each_token(d) - slope * mean
    d_sides = [
        gain * (jnp.where(tokens == where[None], d_side[None], 0) - level - slope * side)
        for side, where, d_side in zip(sides, positions, d_values, strict=True)
    ]
    return d_sides, None, None


_extremes = jax.custom_vjp(lambda sides, signs, valid: _extremes_forward(sides, signs, valid)[0])
_extremes.defvjp(_extremes_forward, _extremes_backward)
