"""INVRAT (Chang et al., 2020): select text from which knowing the environment does not help to predict.

Two predictors minimise L_i = CE(f(Z), Y) and L_e = CE(f_e(Z, environment), Y). The generator then minimises
L_i + w·max(L_i − L_e, 0) + Ω(m).

Paper: https://arxiv.org/abs/2003.09772
"""

from typing import Any

import jax

from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import PER_REAL_TOKEN, rival_method

_AWARE = ("aware_encoder", "aware_head")  # the predictor that is told the environment


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    return rnp.networks(config, sizes) | {
        "aware_encoder": backbone.encoder(config, sizes, tags=sizes.environments),
        "aware_head": backbone.head(config, sizes.classes),
    }


def select(model: Model) -> Array:
    logits = backbone.score(model)
    draw = backbone.sample if model.config.options["sampled"] else backbone.likeliest
    return draw(model, logits)


def risks(model: Model, mask: Array) -> tuple[Array, Array]:
    """Returns L_i and L_e: the cross-entropy without the environment, and with it."""
    batch = model.batch
    aware = model.head("aware_head", model.pool("aware_encoder", mask, batch.environment))
    invariant = backbone.predict(model, mask)
    return model.task.loss(invariant, batch.label), model.task.loss(aware, batch.label)


def predictors_loss(model: Model) -> Outcome:
    invariant, aware = risks(model, select(model))
    return Outcome({"task_loss": invariant, "aware_loss": aware})


def generator_loss(model: Model) -> Outcome:
    mask = select(model)
    invariant, aware = risks(model, mask)
    terms = {
        "generator_loss": invariant,
        "invariance_loss": model.config.method_weight * jax.nn.relu(invariant - aware),
    }
    return Outcome(terms | backbone.omega(model, mask), backbone.selected(model, mask))


def phases(config: Settings) -> tuple[Phase, ...]:
    predictors = Phase(predictors_loss, backbone.PREDICTOR + _AWARE)
    return *[predictors] * config.options["predictor_updates"], Phase(generator_loss, backbone.GENERATOR)


METHOD = rival_method(
    "invrat",
    networks,
    phases,
    options={"sampled": True, "predictor_updates": 1},
    also_warm=lambda params: {"aware_head": params["agent_head"]},
    needs_environments=True,
    passes=5,
    defaults={"method_weight": 1.0},
    paper={
        "method_weight": 10.0,
        "learning_rate": 1e-3,
        "lambda_sparsity": 1.0,
        "lambda_continuity": 5 * PER_REAL_TOKEN,
        "options": {"sampled": False, "predictor_updates": 3},
    },
)
