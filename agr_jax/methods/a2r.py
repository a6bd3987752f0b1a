"""A2R (Yu et al., 2021): the generator learns through soft attention, which sees the whole text."""

from typing import Any

import jax
import jax.numpy as jnp

from agr_jax import decoding
from agr_jax.config import Config
from agr_jax.methods import backbone, rnp
from agr_jax.methods.base import Model, Outcome, Phase, top_share
from agr_jax.methods.rival import rival_method
from agr_jax.types import Array, Sizes


def networks(config: Config, sizes: Sizes) -> dict[str, Any]:
    return rnp.networks(config, sizes) | {"soft_head": backbone.head(config, sizes.classes)}


def pair_scores(logits: Array, valid: Array) -> Array:
    """For each token, the log attention on the better of the two adjacent pairs that it is in."""
    padded = jnp.pad(jnp.where(valid > 0, logits, -jnp.inf), ((0, 0), (1, 1)), constant_values=-jnp.inf)
    pairs = jnp.logaddexp(padded[:, :-1], padded[:, 1:])
    return jnp.where(valid > 0, jnp.maximum(pairs[:, :-1], pairs[:, 1:]), 0)


def decode(model: Model, logits: Array) -> Array:
    return top_share(model, pair_scores(logits, model.batch.valid))


def loss(model: Model) -> Outcome:
    config, batch = model.config, model.batch
    logits = backbone.score(model)
    ranks = decoding.rank_scores(pair_scores(logits, batch.valid), batch.valid)
    mask = (ranks > -config.sparsity) * batch.valid
    attention = jax.nn.softmax(logits, where=batch.valid > 0)
    soft = model.head("soft_head", jnp.einsum("bt,bth->bh", attention, model.read("encoder")))
    hard = backbone.predict(model, mask)
    disagreement = backbone.kl_divergence(soft, hard) + backbone.kl_divergence(hard, soft)
    terms = {
        "task_loss": backbone.cross_entropy(hard, batch.label),
        "soft_loss": backbone.cross_entropy(soft, batch.label),
        "agreement_loss": config.method_weight * disagreement,
    }
    return Outcome(terms, backbone.selected(model, mask))


METHOD = rival_method(
    "a2r",
    networks,
    (Phase(loss, (*rnp.GROUPS, "soft_head")),),
    also_warm=lambda params: {"soft_head": params["agent_head"]},
    decode=decode,
    passes=3,
    paper={"method_weight": 1.0, "learning_rate": 1e-3},
)
