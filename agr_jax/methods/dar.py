"""DAR (Liu et al., 2024): RNP, with a rationale that a frozen full-text classifier must also understand.

The loss is 0.9·CE(f(Z), Y) + w·CE(agent(Z), Y) + Ω(m).

Paper: https://arxiv.org/abs/2312.04103
"""

from agr_jax.methods import agent, backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method


def loss(model: Model) -> Outcome:
    mask = backbone.sample(model, backbone.score(model))
    outcome = backbone.cooperate(model, mask)
    alignment = model.task.loss(agent.predict(model, mask), model.batch.label)
    return outcome._replace(terms={**outcome.terms, "agent_loss": model.config.method_weight * alignment})


METHOD = rival_method(
    "dar",
    rnp.networks,
    (Phase(loss, rnp.GROUPS),),
    uses_agent=lambda config: True,
    passes=3,
    paper={**rnp.LIU_SETTINGS, "method_weight": 0.9, "learning_rate": 1e-4, "epochs": 200},
)
