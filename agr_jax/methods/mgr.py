"""MGR (Liu et al., 2023): three generators that learn at different rates, and one predictor."""

from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.config import Config
from agr_jax.methods import backbone
from agr_jax.methods.base import Model, Outcome, Phase
from agr_jax.methods.rival import rival_method
from agr_jax.types import Array, Sizes

_NUMBERS = (1, 2, 3)
RATES = {f"{group}_{i}": float(i) for i in _NUMBERS for group in backbone.GENERATOR} | dict.fromkeys(
    backbone.PREDICTOR, 1 / len(_NUMBERS)
)


def networks(config: Config, sizes: Sizes) -> dict[str, Any]:
    generator = backbone.generator(config, sizes)
    generators = {f"{group}_{i}": module for i in _NUMBERS for group, module in generator.items()}
    return generators | backbone.predictor(config, sizes)


def each_score(model: Model) -> list[Array]:
    return [model.head(f"selector_{i}", model.read(f"generator_{i}"))[..., 0] for i in _NUMBERS]


def score(model: Model) -> Array:
    """The logit of the generators' mean probability."""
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
    paper={"learning_rate": 3e-5, "epochs": 400},
)
