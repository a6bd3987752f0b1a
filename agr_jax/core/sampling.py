"""Random keys, weights, masks and spans."""

import zlib
from collections.abc import Callable

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array

# This score rules a position out. It is finite, since a softmax over a row of -inf is NaN.
_IMPOSSIBLE = -1e9


def name_code(name: str) -> int:
    """A number to fold into a key. Unlike hash(), it is the same in every process."""
    return zlib.crc32(name.encode()) >> 1


def symmetric(bound: float) -> Callable[..., Array]:
    """An initializer of weights that are uniform between −bound and bound."""
    return lambda key, shape: jax.random.uniform(key, shape, minval=-bound, maxval=bound)


def straight_through(hard: Array, soft: Array) -> Array:
    """The value of `hard` with the gradient of `soft`."""
    return hard.astype(soft.dtype) + (soft - jax.lax.stop_gradient(soft))


def relaxed_mask(key: Array, logits: Array, temperature: float = 1.0) -> Array:
    """A relaxed Bernoulli draw: the two-class Gumbel softmax, whose noise is logistic."""
    return jax.nn.sigmoid((logits + token_noise(jax.random.logistic, key, logits.shape)) / temperature)


def hard_mask(key: Array, logits: Array, valid: Array) -> Array:
    """A 0/1 draw with P(1) = sigmoid(logit) and the relaxed draw's gradient. Padding is never selected."""
    soft = relaxed_mask(key, logits)
    return straight_through(soft > 0.5, soft) * valid


def correlated_mask(key: Array, logits: Array, valid: Array, starts: Array, shared: Array | float) -> Array:
    """`hard_mask`, in which tokens with the same [B, T] start share that part of their noise's variance.

    The noise is a Gaussian copula over logistic marginals, so each token keeps P(1) = sigmoid(logit).
    """
    own, common = jnp.moveaxis(token_noise(jax.random.normal, key, (*logits.shape, 2)), -1, 0)
    normal = jnp.sqrt(1 - shared) * own + jnp.sqrt(shared) * jnp.take_along_axis(common, starts, axis=1)
    uniform = jnp.clip(jax.scipy.special.ndtr(normal), 1e-6, 1 - 1e-6)  # Clipping keeps the logit finite.
    soft = jax.nn.sigmoid(logits + jax.scipy.special.logit(uniform))
    return straight_through(soft > 0.5, soft) * valid


def token_noise(draw: Callable[..., Array], key: Array, shape: tuple[int, ...]) -> Array:
    """[B, T, ...] noise, drawn with T outermost so that more padding leaves real tokens' draws alone."""
    return draw(key, (shape[1], shape[0], *shape[2:])).swapaxes(0, 1)


def visible_blocks(key: Array, valid: Array, block: int, hidden_share: Array | float) -> Array:
    """[B, T]: for half of the texts, a mask that hides random blocks of tokens; for the rest, everything."""
    block_key, text_key = jax.random.split(key)
    texts, width = valid.shape
    shown = token_noise(jax.random.uniform, block_key, (texts, -(-width // block))) >= hidden_share
    whole = jax.random.bernoulli(text_key, 0.5, (texts, 1))
    return valid * (whole | jnp.repeat(shown, block, axis=1)[:, :width])


def draw_actions(key: Array, scores: Array, allowed: Array, draws: int) -> tuple[Array, Array]:
    """Eq. 12: [B, K] positions from a softmax over the allowed [B, T] scores, and their log-probabilities."""
    log_policy = jax.nn.log_softmax(jnp.where(allowed > 0, scores, _IMPOSSIBLE))
    noise = token_noise(jax.random.gumbel, key, (*scores.shape, draws))
    actions = jnp.argmax(log_policy[..., None] + noise, axis=1)
    return actions, jnp.take_along_axis(log_policy, actions, axis=1)
