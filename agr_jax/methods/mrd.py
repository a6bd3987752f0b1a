"""MRD (Liu et al., 2024): select the text whose removal changes the prediction most.

With R = X − Z, the predictor minimises CE(f(R), Y) + CE(f(X), Y) while the generator minimises Ω(m). The
generator then minimises Ω(m) − w·KL(f(X) ‖ f(R)).

Paper: https://arxiv.org/abs/2410.06003
"""

import jax

from agr_jax.methods import backbone, mcd, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method


def predictor_loss(model: Model) -> Outcome:
    mask, label = backbone.sample(model, backbone.score(model)), model.batch.label
    # The gradient is stopped, or the generator would learn to leave the telling words in R.
    rest = model.batch.valid - jax.lax.stop_gradient(mask)
    return Outcome(
        {
            "task_loss": model.task.loss(backbone.predict(model, rest), label),
            "full_text_loss": model.task.loss(backbone.predict(model, None), label),
            "early_omega_loss": backbone.whole_omega(model, mask),
        }
    )


def generator_loss(model: Model) -> Outcome:
    mask = backbone.sample(model, backbone.score(model))
    whole = backbone.predict(model, None)
    change = model.task.divergence(whole, backbone.predict(model, model.batch.valid - mask))
    terms = {"removal_loss": -model.config.method_weight * change, **backbone.omega(model, mask)}
    return Outcome(terms, backbone.selected(model, mask))


METHOD = rival_method(
    "mrd",
    rnp.networks,
    lambda config: (
        Phase(predictor_loss, rnp.GROUPS),
        Phase(generator_loss, backbone.GENERATOR, config.options["shared_adam"]),
    ),
    options={"shared_adam": False},
    passes=16 / 3,
    paper={**mcd.PUBLISHED, "options": {"shared_adam": True}},
)
