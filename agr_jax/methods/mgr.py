"""MGR (Liu et al., 2023): three generators that learn at different rates, and one predictor.

The loss is Σ_i 0.9·CE(f(Z_i), Y) + Ω(m_i). Generator i learns at i times the rate, the predictor at a third.

Paper: https://arxiv.org/abs/2305.04492
"""

from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method

_NUMBERS = (1, 2, 3)  # Each generator's number is also the factor on its learning rate.
RATES = {f"{group}_{i}": float(i) for i in _NUMBERS for group in backbone.GENERATOR} | dict.fromkeys(
    backbone.PREDICTOR, 1 / len(_NUMBERS)
)


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    generator = backbone.generator(config, sizes)
    generators = {f"{group}_{i}": module for i in _NUMBERS for group, module in generator.items()}
    return generators | backbone.predictor(config, sizes)


def each_score(model: Model) -> list[Array]:
    return [model.head(f"selector_{i}", model.read(f"generator_{i}"))[..., 0] for i in _NUMBERS]


def score(model: Model) -> Array:
    """Returns the logit of the three generators' mean probability."""
    logits = jnp.stack(each_score(model))
    on, off = (jax.nn.logsumexp(jax.nn.log_sigmoid(side), axis=0) for side in (logits, -logits))
    return on - off


def loss(model: Model) -> Outcome:
    games = [backbone.cooperate(model, backbone.sample(model, logits)) for logits in each_score(model)]
    terms = jax.tree.map(lambda *each: sum(each), *(game.terms for game in games))
    metrics = jax.tree.map(lambda *each: sum(each) / len(each), *(game.metrics for game in games))
    return Outcome(terms, metrics, rates=RATES)


METHOD = rival_method(
    "mgr",
    networks,
    (Phase(loss, tuple(RATES)),),
    score=score,
    passes=6,
    paper={**rnp.LIU_SETTINGS, "learning_rate": 3e-5, "epochs": 400},
)
