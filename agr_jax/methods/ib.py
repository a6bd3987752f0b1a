"""IB (Paranjape et al., 2020): an information bottleneck, which pulls each token's mask towards a prior."""

import jax
import jax.numpy as jnp

from agr_jax import sampling
from agr_jax.losses import masked_mean
from agr_jax.methods import backbone, rnp
from agr_jax.methods.base import Model, Outcome, Phase, top_share
from agr_jax.methods.rival import rival_method
from agr_jax.types import Array

_TEMPERATURE = 0.7


def bernoulli_kl(logits: Array, prior: Array | float) -> Array:
    """KL(Bern(sigmoid(logit)) ‖ Bern(prior)) for each logit."""
    log_on, log_off = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
    return jnp.exp(log_on) * (log_on - jnp.log(prior)) + jnp.exp(log_off) * (log_off - jnp.log1p(-prior))


def loss(model: Model) -> Outcome:
    config, valid = model.config, model.batch.valid
    logits = backbone.score(model)
    mask = sampling.relaxed_mask(model.key(), logits, _TEMPERATURE) * valid
    terms = {
        "task_loss": backbone.cross_entropy(backbone.predict(model, mask), model.batch.label),
        "information_loss": config.method_weight * masked_mean(bernoulli_kl(logits, config.sparsity), valid),
    }
    return Outcome(terms, backbone.selected(model, mask))


METHOD = rival_method(
    "ib",
    rnp.networks,
    (Phase(loss, rnp.GROUPS),),
    decode=top_share,  # smoothing stands in for the original's whole sentences
    passes=2,
    paper={"method_weight": 1.0},
)
