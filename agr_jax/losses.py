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
    """Ω's first term: |selected share of the real tokens − target|, as a scalar.

    Args:
        mask: [..., T] from 0 to 1, how much of each token is selected.
        valid: [..., T], 1 on real tokens and 0 on padding.
        target: the share that costs nothing.
    """
    return _magnitude(masked_mean(mask, valid) - target)


@jax.jit
def continuity_penalty(mask: jax.Array, valid: jax.Array) -> jax.Array:
    """Ω's second term: the mean of |m_t − m_{t−1}| over pairs of real tokens, as a scalar.

    Args:
        mask: [..., T] from 0 to 1, how much of each token is selected.
        valid: [..., T], 1 on real tokens and 0 on padding.
    """
    chex.assert_equal_shape([mask, valid])
    steps = jnp.diff(mask.astype(jnp.result_type(mask, float)))  # booleans and unsigned numbers have no -1
    return masked_mean(_magnitude(steps), valid[..., 1:] * valid[..., :-1])


@jax.jit
def leave_one_out_advantage(rewards: jax.Array) -> jax.Array:
    """Each reward less the mean of the other draws: a baseline that lowers REINFORCE's variance without bias.

    Args:
        rewards: [..., K] for K draws from the same state. A single draw has no baseline.

    Returns:
        [..., K].
    """
    others = jnp.sum(rewards, axis=-1, keepdims=True) - rewards
    return rewards - others / max(rewards.shape[-1] - 1, 1)


@jax.jit
def reinforce_loss(log_probabilities: jax.Array, rewards: jax.Array) -> jax.Array:
    """Eq. 13, negated: the scalar −mean(reward · log q(action)), whose descent favours rewarded actions.

    Args:
        log_probabilities: [...], the policy's for each action that was drawn.
        rewards: [...] of the same shape, or advantages. No gradient reaches them.
    """
    chex.assert_equal_shape([log_probabilities, rewards])
    return -jnp.mean(jax.lax.stop_gradient(rewards) * log_probabilities)
