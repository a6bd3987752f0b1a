"""AGR's causal attribution and reward (Zhao et al., 2024), for any classifier's logits."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from agr_jax.core import causal
from agr_jax.core.errors import AgrError

__all__ = ["causal_attribution", "causal_reward"]


def _log_probability(logits: jax.Array, target: jax.Array) -> jax.Array:
    log_probabilities = jax.nn.log_softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))
    # Indexing would wrap or clamp a bad target in silence; NaN shows it.
    known = (target >= 0) & (target < logits.shape[-1])
    return jnp.where(known, log_probabilities[target], jnp.nan)


def _attribution(full: jax.Array, before: jax.Array, after: jax.Array, target: jax.Array) -> jax.Array:
    chex.assert_type(target, int)
    chex.assert_equal_shape([full, before, after])
    return causal.attribution(*(_log_probability(each, target) for each in (full, before, after)))


def _reward(full: jax.Array, before: jax.Array, after: jax.Array, target: jax.Array) -> jax.Array:
    return causal.reward(_attribution(full, before, after, target), jnp.argmax(after) == target)


def _for_each_example(function: Callable[..., jax.Array], *arguments: jax.Array) -> jax.Array:
    # A softmax over one class is always 1, so every span would seem to have no effect and be right.
    if any(jnp.shape(logits)[-1:] in ((), (1,)) for logits in arguments[:3]):
        raise AgrError(
            "The logits have a single class, and the reward needs two or more on the last axis. For a binary "
            "classifier with one logit z of shape [..., 1], pass jnp.concatenate([0 * z, z], axis=-1)."
        )
    *logits, target = arguments
    target = target.astype(int) if target.dtype == bool else target
    return jnp.vectorize(function, signature="(c),(c),(c),()->()")(*logits, target)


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

    Raises:
        AgrError: if C is 1. A binary classifier's one logit z stands for the two logits [0, z].
    """
    return _for_each_example(_attribution, full_logits, before_logits, after_logits, target)


@jax.jit
def causal_reward(
    full_logits: jax.Array, before_logits: jax.Array, after_logits: jax.Array, target: jax.Array
) -> jax.Array:
    """Eq. 7: the attribution, plus 1 if Z̃ is classed as the target and minus 1 if not.

    Args:
        full_logits: [..., C] for the whole text X.
        before_logits: [..., C] for the rationale Z.
        after_logits: [..., C] for Z̃, the rationale with the span added.
        target: [...] integer class c. One outside [0, C) gives NaN.

    Returns:
        [...], as `causal_attribution` does.
    """
    return _for_each_example(_reward, full_logits, before_logits, after_logits, target)
