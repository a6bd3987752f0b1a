"""DR (Liu et al., 2023): RNP with a slower predictor, which then cannot fit a poor selection so soon.

The loss is 0.9·CE(f(Z), Y) + Ω(m). The predictor's rate is the generator's times max(selected share, 0.05).

Paper: https://doi.org/10.1145/3580305.3599299
"""

import jax.numpy as jnp

from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method

_SLOWEST = 0.05  # the least factor on the predictor's rate, so that it learns even if nothing is selected


def loss(model: Model) -> Outcome:
    outcome = backbone.cooperative_loss(model)
    rate = jnp.maximum(outcome.metrics["selected"], _SLOWEST)
    return outcome._replace(rates=dict.fromkeys(backbone.PREDICTOR, rate))


METHOD = rival_method(
    "dr",
    rnp.networks,
    (Phase(loss, rnp.GROUPS),),
    passes=2,
    paper={**rnp.LIU_SETTINGS, "learning_rate": 2e-4, "epochs": 200},
)
