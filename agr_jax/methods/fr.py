"""FR (Liu et al., 2022): RNP folded, so that the generator and the predictor share one encoder."""

from typing import Any

from agr_jax.config import Config
from agr_jax.methods import backbone
from agr_jax.methods.base import Phase
from agr_jax.methods.rival import rival_method
from agr_jax.types import Sizes

GROUPS = ("selector", *backbone.PREDICTOR)


def networks(config: Config, sizes: Sizes) -> dict[str, Any]:
    return {"selector": backbone.head(config, 1)} | backbone.predictor(config, sizes)


METHOD = rival_method(
    "fr",
    networks,
    (Phase(backbone.cooperative_loss, GROUPS),),
    passes=2,
    paper={"learning_rate": 1e-4, "epochs": 300, "batch_size": 256},
)
