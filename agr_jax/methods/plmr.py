"""PLMR (Yuan et al., 2025): a transformer's lower layers select, and its upper layers predict.

In the upper layers every token comes to carry the label, so a generator that reads them can select anything.
The predictor starts again from the embeddings of Z, and also learns from the whole text. The loss is
CE(f(Z), Y) + CE(f(X), Y) + w·max(CE(f(Z), Y) − CE(f(X), Y), 0) + Ω(m).

Paper: https://arxiv.org/abs/2501.03182
"""

from typing import Any

import jax

from agr_jax.core.arrays import Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import PER_REAL_TOKEN, rival_method


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    lower, upper = backbone.encoder(config, sizes).halves()
    return rnp.networks(config, sizes) | {"generator": lower, "encoder": upper}


def loss(model: Model) -> Outcome:
    mask, label = backbone.sample(model, backbone.score(model)), model.batch.label
    on_rationale, on_text = (model.task.loss(backbone.predict(model, shown), label) for shown in (mask, None))
    # The gradient is stopped, or the predictor could close the gap by getting the whole text wrong.
    gap = jax.nn.relu(on_rationale - jax.lax.stop_gradient(on_text))
    terms = {
        "task_loss": on_rationale,
        "full_text_loss": on_text,
        "match_loss": model.config.method_weight * gap,
    }
    return Outcome(terms | backbone.omega(model, mask), backbone.selected(model, mask))


METHOD = rival_method(
    "plmr",
    networks,
    (Phase(loss, rnp.GROUPS),),
    passes=3,
    defaults={"warm_start": False},  # The agent has all the layers, and each player has only half.
    paper={
        "lambda_sparsity": 5.0,
        "lambda_continuity": 10 * PER_REAL_TOKEN,
        "learning_rate": 2e-5,
        "encoder_learning_rate": 5e-6,
        "batch_size": 64,
        "epochs": 12,
        "balanced_epochs": True,
    },
)
