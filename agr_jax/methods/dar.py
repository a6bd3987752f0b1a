"""DAR (Liu et al., 2024): RNP, with a rationale that a frozen full-text classifier must also understand."""

from agr_jax.methods import agent, backbone, rnp
from agr_jax.methods.base import Model, Outcome, Phase
from agr_jax.methods.rival import PER_REAL_TOKEN, rival_method


def loss(model: Model) -> Outcome:
    mask = backbone.sample(model, backbone.score(model))
    outcome = backbone.cooperate(model, mask)
    alignment = backbone.cross_entropy(agent.predict(model, mask), model.batch.label)
    return outcome._replace(terms={**outcome.terms, "agent_loss": model.config.method_weight * alignment})


METHOD = rival_method(
    "dar",
    rnp.networks,
    (Phase(loss, rnp.GROUPS),),
    uses_agent=lambda config: True,
    passes=3,
    paper={
        "method_weight": 1.0,
        "learning_rate": 6e-5,
        "epochs": 200,
        "lambda_sparsity": 11.0,
        "lambda_continuity": 12 * PER_REAL_TOKEN,
    },
)
