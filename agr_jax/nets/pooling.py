"""The maximum over a text's tokens."""

import jax
import jax.numpy as jnp

from agr_jax.types import Array


def max_pool(states: Array, valid: Array) -> Array:
    """[B, 2H]: each feature's maximum over the real tokens; zero for a text without any."""
    pooled = _maximum(jnp.where(valid.T[..., None] > 0, states.swapaxes(0, 1), -jnp.inf))
    return jnp.where(jnp.any(valid > 0, axis=1, keepdims=True), pooled, 0.0)


@jax.custom_jvp
def _maximum(states: Array) -> Array:
    return states.max(axis=0)


@_maximum.defjvp
def _follow_argmax(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """JAX's rule finds the maximum by equality, and loses it if XLA computes the states twice, unequally."""
    best = _argmax(primals[0])[None]
    value, tangent = (jnp.take_along_axis(x, best, axis=0)[0] for x in (*primals, *tangents))
    return value, tangent


def _argmax(states: Array) -> Array:
    """Over the first axis. XLA's own is not vectorised on a CPU."""
    if jax.default_backend() != "cpu":
        return states.argmax(axis=0)

    def compare(token: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        value, position = best
        return jnp.maximum(states[token], value), jnp.where(states[token] > value, token, position)

    return jax.lax.fori_loop(1, len(states), compare, (states[0], jnp.zeros_like(states[0], int)))[1]
