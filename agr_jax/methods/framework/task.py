"""What a step knows of labels. It sees a text with one target, so a label is always one class's index."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from agr_jax.core.arrays import Array


def cross_entropy(logits: Array, label: Array) -> Array:
    """The mean of −log softmax(logits)[label], for [B, C] logits and [B] integer classes."""
    chex.assert_shape(label, logits.shape[:-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, label).mean()


def kl_divergence(logits: Array, other: Array) -> Array:
    """The mean of KL(softmax(logits) ‖ softmax(other)), for two [B, C] arrays."""
    chex.assert_equal_shape_suffix([logits, other], 1)
    log_p, log_q = jax.nn.log_softmax(logits), jax.nn.log_softmax(other)
    return jnp.sum(jnp.exp(log_p) * (log_p - log_q), axis=-1).mean()


class Task(NamedTuple):
    classes: int

    def loss(self, logits: Array, label: Array) -> Array:
        """The scalar that a predictor minimises."""
        return cross_entropy(logits, label)

    def divergence(self, logits: Array, other: Array) -> Array:
        return kl_divergence(logits, other)

    def predicted(self, logits: Any) -> Any:
        return logits.argmax(axis=-1)

    def indicator(self, label: Array) -> Array:
        """[B, C]: 1 for the label's class, and 0 for the others."""
        return jax.nn.one_hot(label, self.classes)
