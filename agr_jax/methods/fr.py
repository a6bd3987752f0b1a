"""FR (Liu et al., 2022): RNP folded, so that the generator and the predictor share one encoder.

The loss is RNP's: 0.9·CE(f(Z), Y) + Ω(m). Sharing keeps the predictor from fitting a meaningless selection.

Paper: https://arxiv.org/abs/2209.08285
"""

from typing import Any

from agr_jax.core.arrays import Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone
from agr_jax.methods.framework.method import Phase
from agr_jax.methods.framework.rival import PER_REAL_TOKEN, rival_method

GROUPS = ("selector", *backbone.PREDICTOR)


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    return {"selector": backbone.selector(config)} | backbone.predictor(config, sizes)


METHOD = rival_method(
    "fr",
    networks,
    (Phase(backbone.cooperative_loss, GROUPS),),
    passes=2,
    paper={"learning_rate": 1e-4, "epochs": 300, "batch_size": 256, "balanced_epochs": True},
    paper_by_aspect={
        "aroma": {"lambda_sparsity": 12.0, "epochs": 500},
        "palate": {"batch_size": 64, "epochs": 500},
        "location": {"batch_size": 64, "lambda_sparsity": 8.0, "epochs": 200},
        "service": {"learning_rate": 5e-5, "hidden_size": 50, "epochs": 400},
        "cleanliness": {
            "learning_rate": 2e-4,
            "hidden_size": 50,
            "lambda_continuity": 12 * PER_REAL_TOKEN,
            "epochs": 100,
        },
    },
)
