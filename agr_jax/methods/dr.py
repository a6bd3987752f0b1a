"""DR (Liu et al., 2023): RNP with a slower predictor, which then cannot fit a poor selection so soon."""

import jax.numpy as jnp

from agr_jax.methods import backbone, rnp
from agr_jax.methods.base import Model, Outcome, Phase
from agr_jax.methods.rival import PER_REAL_TOKEN, rival_method

_SLOWEST = 0.05


def loss(model: Model) -> Outcome:
    outcome = backbone.cooperative_loss(model)
    rate = jnp.maximum(outcome.metrics["selected"], _SLOWEST)
    return outcome._replace(rates=dict.fromkeys(backbone.PREDICTOR, rate))


METHOD = rival_method(
    "dr",
    rnp.networks,
    (Phase(loss, rnp.GROUPS),),
    passes=2,
    paper={
        "learning_rate": 2e-4,
        "epochs": 200,
        "lambda_sparsity": 11.0,
        "lambda_continuity": 12 * PER_REAL_TOKEN,
    },
)
