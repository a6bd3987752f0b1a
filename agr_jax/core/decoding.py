"""From a generator's logits to scores that a single threshold turns into the rationale.

The mask that maximises Σ m_t·(logit_t − θ) − Σ κ_t·|m_t − m_{t−1}| only shrinks as θ rises. So each token has
a highest θ at which it is still selected, and that is its score. One pass then serves every sparsity.
"""

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.core.levels import BITS, LEVELS, LIMIT


def viterbi(gains: Array, costs: Array) -> Array:
    """The [B, T] mask that maximises Σ m_t·gain_t − Σ cost_t·|m_{t+1} − m_t|. Ties go to selecting."""

    def forward(message: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        gain, cost = inputs
        lead = gain + message  # best total so far with this token on, less the best with it off
        return jnp.clip(lead, -cost, cost), lead

    def backward(following: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        lead, cost = inputs
        selected = lead + jnp.where(following, cost, -cost) >= 0
        return selected, selected

    costs = costs.at[:, -1].set(0).T
    _, leads = jax.lax.scan(forward, jnp.zeros_like(gains[:, 0]), (gains.T, costs))
    _, mask = jax.lax.scan(backward, jnp.zeros_like(gains[:, 0], bool), (leads, costs), reverse=True)
    return mask.T


def viterbi_scores(logits: Array, valid: Array, costs: Array) -> Array:
    """[B, T]: the highest threshold at which `viterbi(logits − threshold, costs)` selects each token.

    Bisects all tokens at once. Neighbours whose intervals have parted are known to be on or off at each
    other's thresholds, so the switch between them becomes a fixed gain.
    """
    costs = costs * jnp.pad(valid[:, 1:], ((0, 0), (0, 1)))

    def halve(bit: Array, low: Array) -> Array:
        middle = low + LIMIT * 0.5**bit
        rise = jnp.sign(jnp.diff(low, append=low[:, -1:]))
        pull = costs * rise
        gains = logits - middle + pull - jnp.pad(pull[:, :-1], ((0, 0), (1, 0)))
        return jnp.where(viterbi(gains, costs * (rise == 0)), middle, low)

    return jax.lax.fori_loop(0, BITS, halve, jnp.full_like(logits, -LIMIT))


def high_logit(logits: Array, valid: Array) -> Array:
    """[B, 1]: the logit that 15% of a text's tokens exceed; 0 for a text without any."""
    lengths = valid.sum(axis=1, keepdims=True)
    # `top_k` of this many is used, as a full sort is slow on a CPU.
    enough = min(logits.shape[1], int(0.15 * logits.shape[1]) + 2)
    falling, _ = jax.lax.top_k(jnp.where(valid > 0, logits, -jnp.inf), enough)
    return jnp.where(lengths > 0, jnp.take_along_axis(falling, (0.15 * lengths).astype(int), axis=1), 0)


def rank_scores(logits: Array, valid: Array) -> Array:
    """[B, T]: minus the share of its text that outranks each token, so that a threshold takes a top share."""
    order = jnp.argsort(jnp.where(valid > 0, -logits, jnp.inf), axis=1)
    return -jnp.argsort(order, axis=1) / jnp.maximum(valid.sum(axis=1, keepdims=True), 1)


def best_token(levels: Array, logits: Array, valid: Array, words: Array) -> Array:
    """[B, T], true on the one token that a text keeps at any threshold.

    It is a word if the text has one: that of the top score, and then of the top logit.
    """
    levels = jnp.where(valid > 0, levels + LEVELS * (words > 0), -1)
    tied = levels == levels.max(axis=1, keepdims=True)
    best = jnp.argmax(jnp.where(tied, logits, -jnp.inf), axis=1)
    return jax.nn.one_hot(best, levels.shape[1], dtype=bool) & (valid > 0)
