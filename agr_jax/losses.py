"""The two terms of Ω, and REINFORCE. Each returns a scalar over all that it is given: vmap for one a text."""

import chex
import jax
import jax.numpy as jnp

__all__ = ["continuity_penalty", "leave_one_out_advantage", "reinforce_loss", "sparsity_penalty"]


def masked_mean(values: jax.Array, weights: jax.Array) -> jax.Array:
    """The mean where weights is 1; 0, not NaN, when it is 1 nowhere."""
    chex.assert_equal_shape([values, weights])
    return jnp.sum(values * weights) / jnp.maximum(jnp.sum(weights), 1)


def _magnitude(x: jax.Array) -> jax.Array:
    # jnp.abs has slope 1 at 0, which would push on every pair of equal neighbours in a hard mask.
    return x * jnp.sign(x)


@jax.jit
def sparsity_penalty(mask: jax.Array, valid: jax.Array, target: jax.Array | float) -> jax.Array:
    """|selected share of the real tokens − target|, for mask and valid of [..., T]."""
    return _magnitude(masked_mean(mask, valid) - target)


@jax.jit
def continuity_penalty(mask: jax.Array, valid: jax.Array) -> jax.Array:
    """The mean of |m_t − m_{t−1}| over pairs of real tokens, for mask and valid of [..., T]."""
    return masked_mean(_magnitude(jnp.diff(mask)), valid[..., 1:] * valid[..., :-1])


@jax.jit
def leave_one_out_advantage(rewards: jax.Array) -> jax.Array:
    """Each of [..., K] rewards less the mean of the other draws. A single draw has no baseline."""
    others = jnp.sum(rewards, axis=-1, keepdims=True) - rewards
    return rewards - others / max(rewards.shape[-1] - 1, 1)


@jax.jit
def reinforce_loss(log_probabilities: jax.Array, rewards: jax.Array) -> jax.Array:
    """Eq. 13, negated: −mean(reward · log q(action)). No gradient reaches the rewards."""
    chex.assert_equal_shape([log_probabilities, rewards])
    return -jnp.mean(jax.lax.stop_gradient(rewards) * log_probabilities)
