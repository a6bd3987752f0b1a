"""RNP (Lei et al., 2016): a generator and a predictor, each with its own encoder.

Both minimise 0.9·CE(f(Z), Y) + Ω(m), with m a straight-through Gumbel draw from the generator's logits.

Paper: https://arxiv.org/abs/1606.04155
"""

from typing import Any

from agr_jax.core.arrays import Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone
from agr_jax.methods.framework.method import Phase
from agr_jax.methods.framework.rival import PER_REAL_TOKEN, rival_method

GROUPS = backbone.GENERATOR + backbone.PREDICTOR
# The published settings that Liu et al.'s DR, MGR, DAR and N2R have in common.
LIU_SETTINGS = {"lambda_sparsity": 11.0, "lambda_continuity": 12 * PER_REAL_TOKEN, "balanced_epochs": True}


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    return backbone.generator(config, sizes) | backbone.predictor(config, sizes)


METHOD = rival_method(
    "rnp",
    networks,
    (Phase(backbone.cooperative_loss, GROUPS),),
    passes=2,
    paper={"learning_rate": 1e-4, "epochs": 300, "batch_size": 256, "balanced_epochs": True},
)
