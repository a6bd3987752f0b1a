"""MCD (Liu et al., 2023): select text given which the rest does not change the prediction.

The predictor minimises CE(f(Z), Y) + CE(f(X), Y). The generator then minimises w·KL(f(X) ‖ f(Z)) + Ω(m).

Paper: https://arxiv.org/abs/2309.13391
"""

import jax

from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import PER_REAL_TOKEN, rival_method

PUBLISHED = {  # MRD has these settings too.
    "lambda_sparsity": 6.0,
    "lambda_continuity": 6 * PER_REAL_TOKEN,
    "method_weight": 1.0,
    "learning_rate": 1e-4,
    "epochs": 150,
    "balanced_epochs": True,
}


def predictor_loss(model: Model) -> Outcome:
    mask, label = backbone.sample(model, backbone.score(model)), model.batch.label
    terms = {
        "task_loss": model.task.loss(backbone.predict(model, jax.lax.stop_gradient(mask)), label),
        "full_text_loss": model.task.loss(backbone.predict(model, None), label),
    }
    if model.config.options["early_omega"]:
        terms["early_omega_loss"] = backbone.whole_omega(model, mask)
    return Outcome(terms)


def phases(config: Settings) -> tuple[Phase, ...]:
    """With `early_omega`, the generator also takes a step on Ω while the predictor learns."""
    first = rnp.GROUPS if config.options["early_omega"] else backbone.PREDICTOR
    is_shared = config.options["early_omega"] and config.options["shared_adam"]
    return Phase(predictor_loss, first), Phase(generator_loss, backbone.GENERATOR, is_shared)


def generator_loss(model: Model) -> Outcome:
    mask = backbone.sample(model, backbone.score(model))
    discrepancy = model.task.divergence(backbone.predict(model, None), backbone.predict(model, mask))
    terms = {"discrepancy_loss": model.config.method_weight * discrepancy, **backbone.omega(model, mask)}
    return Outcome(terms, backbone.selected(model, mask))


METHOD = rival_method(
    "mcd",
    rnp.networks,
    phases,
    options={"early_omega": False, "shared_adam": False},
    passes=14 / 3,
    paper={**PUBLISHED, "options": {"early_omega": True, "shared_adam": True}},
)
