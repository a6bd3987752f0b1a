"""AGR's causal attribution and reward (Zhao et al., 2024), for any classifier's logits."""

import chex
import jax
import jax.numpy as jnp

__all__ = ["causal_attribution", "causal_reward"]


def _log_probability(logits: jax.Array, target: jax.Array) -> jax.Array:
    log_probabilities = jax.nn.log_softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))
    # Indexing would wrap or clamp a bad target in silence; NaN shows it.
    known = (target >= 0) & (target < logits.shape[-1])
    return jnp.where(known, log_probabilities[target], jnp.nan)


def _attribution(full: jax.Array, before: jax.Array, after: jax.Array, target: jax.Array) -> jax.Array:
    chex.assert_type(target, int)
    weight = jnp.exp(_log_probability(full, target))
    return weight * (_log_probability(after, target) - _log_probability(before, target))


def _reward(full: jax.Array, before: jax.Array, after: jax.Array, target: jax.Array) -> jax.Array:
    return _attribution(full, before, after, target) + jnp.where(jnp.argmax(after) == target, 1.0, -1.0)


_ONE_EXAMPLE = "(c),(c),(c),()->()"


@jax.jit
def causal_attribution(
    full_logits: jax.Array, before_logits: jax.Array, after_logits: jax.Array, target: jax.Array
) -> jax.Array:
    """Eq. 5: p(c | X) · (log p(c | Z̃) − log p(c | Z)), what adding a span to Z does for class c.

    Args:
        full_logits: [..., C] for the whole text X.
        before_logits: [..., C] for the rationale Z.
        after_logits: [..., C] for Z̃, the rationale with the span added.
        target: [...] integer class c. One outside [0, C) gives NaN.

    Returns:
        [...], in float32 or wider. The leading axes broadcast.
    """
    vectorized = jnp.vectorize(_attribution, signature=_ONE_EXAMPLE)
    return vectorized(full_logits, before_logits, after_logits, target)


@jax.jit
def causal_reward(
    full_logits: jax.Array, before_logits: jax.Array, after_logits: jax.Array, target: jax.Array
) -> jax.Array:
    """Eq. 7: the attribution, plus 1 if Z̃ is classed as the target and minus 1 if not.

    Takes the arguments of `causal_attribution`.
    """
    vectorized = jnp.vectorize(_reward, signature=_ONE_EXAMPLE)
    return vectorized(full_logits, before_logits, after_logits, target)
