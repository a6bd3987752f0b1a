"""N2R (Liu et al., 2025): a network answers more strongly to what it has learned to use, so select that.

Each step is one of RNP. The generator then minimises Ω(m) − w·mean log ‖h‖, where h is the predictor's pooled
representation of Z, before any normalisation. The paper calls this N2R+RNP.

Paper: https://arxiv.org/abs/2503.06202
"""

import jax.numpy as jnp
import optax

from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method

_LEAST_NORM = 1e-3  # A transformer encodes an empty rationale as 0, whose logarithm is not finite.


def norm_loss(model: Model) -> Outcome:
    mask = backbone.sample(model, backbone.score(model))
    norms = optax.safe_norm(model.raw_pool("encoder", mask), _LEAST_NORM, axis=-1)
    terms = {"norm_loss": -model.config.method_weight * jnp.log(norms).mean()}
    return Outcome(terms | {"late_omega_loss": backbone.whole_omega(model, mask)})


METHOD = rival_method(
    "n2r",
    rnp.networks,
    lambda config: (
        Phase(backbone.cooperative_loss, rnp.GROUPS),
        Phase(norm_loss, backbone.GENERATOR, config.options["shared_adam"]),
    ),
    options={"shared_adam": False},
    passes=5,
    paper={
        **rnp.LIU_SETTINGS,
        "method_weight": 1.0,  # This is the authors' weight. On Palate, F1 falls as it rises.
        "learning_rate": 1e-4,
        "epochs": 300,
        "options": {"shared_adam": True},
    },
)
