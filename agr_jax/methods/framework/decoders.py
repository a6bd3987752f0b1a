"""From a generator's [B, T] logits to the scores that one threshold turns into a rationale."""

import jax
import jax.numpy as jnp

from agr_jax.core import decoding
from agr_jax.core.arrays import Array
from agr_jax.methods.framework.model import Model

_TIE_BREAK = 1e-3  # This much of the logits breaks ties, since smoothing gives a span's tokens one score.


def smoothed(model: Model, logits: Array) -> Array:
    """The shared decoder's scores: Viterbi, with a cost on each edge of a span.

    Centring keeps the texts of one class from taking the whole budget and leaving the others empty.
    """
    config, batch = model.config, model.batch
    logits = logits - config.centring * decoding.high_logit(logits, batch.valid)
    costs = config.switch_cost * (1 - config.sentence_discount * batch.breaks)
    return decoding.viterbi_scores(logits, batch.valid, costs)


def top_share(model: Model, logits: Array) -> Array:
    """Scores that select the same share of each text, after smoothing. The logits' scale has no effect."""
    valid = model.batch.valid
    variance = logits.var(axis=1, keepdims=True, where=valid > 0)
    logits = jnp.where(valid > 0, jax.nn.standardize(logits, variance=variance, where=valid > 0), 0)
    return decoding.rank_scores(smoothed(model, logits) + _TIE_BREAK * logits, valid)
