"""IB (Paranjape et al., 2020): an information bottleneck, which pulls each token's mask towards a prior.

The loss is CE(f(Z), Y) + w·mean_t KL(Bernoulli(p_t) ‖ Bernoulli(s)), with m a relaxed draw from p.

Paper: https://arxiv.org/abs/2005.00652
"""

import jax
import jax.numpy as jnp

from agr_jax.core import sampling
from agr_jax.core.arrays import Array
from agr_jax.losses import masked_mean
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.decoders import top_share
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method

_TEMPERATURE = 0.7  # the temperature of the relaxed Bernoulli draw


def bernoulli_kl(logits: Array, prior: Array | float) -> Array:
    """KL(Bern(sigmoid(logit)) ‖ Bern(prior)) for each logit."""
    log_on, log_off = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
    return jnp.exp(log_on) * (log_on - jnp.log(prior)) + jnp.exp(log_off) * (log_off - jnp.log1p(-prior))


def loss(model: Model) -> Outcome:
    config, valid = model.config, model.batch.valid
    logits = model.pooled(backbone.score(model))
    mask = model.spread(sampling.relaxed_mask(model.key(), logits, _TEMPERATURE) * valid)
    terms = {
        "task_loss": model.task.loss(backbone.predict(model, mask), model.batch.label),
        "information_loss": config.method_weight * masked_mean(bernoulli_kl(logits, model.sparsity), valid),
    }
    return Outcome(terms, backbone.selected(model, mask))


METHOD = rival_method(
    "ib",
    rnp.networks,
    (Phase(loss, rnp.GROUPS),),
    decode=top_share,  # The original selects whole sentences. Here, smoothing keeps tokens together.
    passes=2,
    paper={"method_weight": 1.0},
)
