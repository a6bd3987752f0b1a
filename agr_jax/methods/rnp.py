"""RNP (Lei et al., 2016): a generator and a predictor, each with its own encoder."""

from typing import Any

from agr_jax.config import Config
from agr_jax.methods import backbone
from agr_jax.methods.base import Phase
from agr_jax.methods.rival import rival_method
from agr_jax.types import Sizes

GROUPS = backbone.GENERATOR + backbone.PREDICTOR


def networks(config: Config, sizes: Sizes) -> dict[str, Any]:
    return backbone.generator(config, sizes) | backbone.predictor(config, sizes)


METHOD = rival_method(
    "rnp",
    networks,
    (Phase(backbone.cooperative_loss, GROUPS),),
    passes=2,
    paper={"learning_rate": 1e-4, "epochs": 300, "batch_size": 256},
)
