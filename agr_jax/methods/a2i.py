"""A2I (Liu et al., 2025): RNP, with an attacker who finds trivial patterns that the predictor has learned.

The attacker selects Z_A so as to minimise 0.9·CE(f(Z_A), Y′) + Ω(m_A), where Y′ is the likeliest wrong class.
The players minimise RNP's loss − 0.9·w·min(CE(f(Z_A), Y′), log 2), until Y′ has even odds at most.

Paper: https://arxiv.org/abs/2505.02118
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method

ATTACKER = ("attacker", "attack_scorer")


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    attacker = backbone.encoder(config, sizes), backbone.selector(config)
    return rnp.networks(config, sizes) | dict(zip(ATTACKER, attacker, strict=True))


def attack(model: Model) -> tuple[Array, Array]:
    """Returns the attacker's [B, T] mask, and each text's CE for the likeliest wrong class."""
    # `model.head` is bypassed, since it would add the sections' logits and steer the attacker to the target.
    key = model.key() if "attack_scorer" in model.learning else None
    mask = backbone.sample(model, model.apply("attack_scorer", model.read("attacker"), key)[..., 0])
    surprises = -jax.nn.log_softmax(backbone.predict(model, mask))
    return mask, jnp.where(model.task.indicator(model.batch.label), jnp.inf, surprises).min(axis=1)


def players_loss(model: Model) -> Outcome:
    outcome = backbone.cooperative_loss(model)
    # The cap is log 2, since with many classes log C teaches the predictor to ignore any short selection.
    resisted = backbone.TASK_WEIGHT * jnp.minimum(attack(model)[1], math.log(2)).mean()
    return outcome._replace(terms={**outcome.terms, "defence_loss": -model.config.method_weight * resisted})


def attacker_loss(model: Model) -> Outcome:
    mask, surprises = attack(model)
    terms = {"attack_loss": backbone.TASK_WEIGHT * surprises.mean()}
    return Outcome(terms | {"attack_omega_loss": backbone.whole_omega(model, mask)})


METHOD = rival_method(
    "a2i",
    networks,
    (Phase(players_loss, rnp.GROUPS), Phase(attacker_loss, ATTACKER)),
    passes=16 / 3,
    paper={"lambda_sparsity": 12.0, "learning_rate": 1e-4, "batch_size": 256, "balanced_epochs": True},
)
