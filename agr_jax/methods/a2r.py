"""A2R (Yu et al., 2021): the generator learns through soft attention, which sees the whole text.

The loss is CE(f(Z), Y) + CE(g, Y) + w·(KL(g ‖ f(Z)) + KL(f(Z) ‖ g)). g predicts from the attention's mean of
the features, and Z is the share s of the tokens that get the most attention.

Paper: https://arxiv.org/abs/2110.13880
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from agr_jax.core import decoding
from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.decoders import top_share
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    return rnp.networks(config, sizes) | {"soft_head": backbone.head(config, sizes.classes)}


def pair_scores(logits: Array, valid: Array) -> Array:
    """Scores each token by the log attention on the better of the two adjacent pairs that it is in."""
    chex.assert_equal_shape([logits, valid])
    padded = jnp.pad(jnp.where(valid > 0, logits, -jnp.inf), ((0, 0), (1, 1)), constant_values=-jnp.inf)
    pairs = jnp.logaddexp(padded[:, :-1], padded[:, 1:])
    return jnp.where(valid > 0, jnp.maximum(pairs[:, :-1], pairs[:, 1:]), 0)


def decode(model: Model, logits: Array) -> Array:
    return top_share(model, pair_scores(logits, model.batch.valid))


def loss(model: Model) -> Outcome:
    config, batch = model.config, model.batch
    logits = model.pooled(backbone.score(model))
    ranks = decoding.rank_scores(model.pooled(pair_scores(logits, batch.valid)), batch.valid)
    mask = model.spread((ranks > -model.sparsity) * batch.valid)
    attention = jax.nn.softmax(logits, where=batch.valid > 0)
    soft = model.head("soft_head", jnp.einsum("bt,bth->bh", attention, model.read("encoder")))
    hard = backbone.predict(model, mask)
    disagreement = model.task.divergence(soft, hard) + model.task.divergence(hard, soft)
    terms = {
        "task_loss": model.task.loss(hard, batch.label),
        "soft_loss": model.task.loss(soft, batch.label),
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
    paper={"method_weight": 1.0, "learning_rate": 1e-3, "batch_size": 20, "epochs": 100, "hidden_size": 50},
)
