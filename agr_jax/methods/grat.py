"""G-RAT (Hu and Yu, 2024): an attention classifier guides first the selection, then the prediction.

The loss is CE(f(Z), Y) + CE(g(X), Y) + Ω(m) + w·(10·(1 − τ)·BCE(p, α) + 1.5·τ·JS(g(X), f(Z))). g is the
guide, α its scaled attention, p the generator's probabilities, and τ goes from 0 to 1.

Paper: https://doi.org/10.1609/aaai.v38i16.29783
"""

from dataclasses import replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.sampling import token_noise
from agr_jax.core.settings.groups import Settings
from agr_jax.losses import masked_mean
from agr_jax.methods import agent, backbone, rnp
from agr_jax.methods.framework.head import Head
from agr_jax.methods.framework.method import Outcome, Phase, Stage
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method
from agr_jax.methods.framework.task import Task

_GUIDE = ("guide_encoder", "guide_attention", "guide_head")


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    features = backbone.features(config)
    return rnp.networks(config, sizes) | {
        "guide_encoder": backbone.encoder(config, sizes),
        "guide_attention": Head(features, 1, features // 2, selects=True),
        "guide_head": backbone.head(config, sizes.classes),
    }


def guide(model: Model) -> tuple[Array, Array]:
    """Returns the guide's [B, T] attention over the full text, and its [B, C] logits."""
    states = model.read("guide_encoder")
    logits = model.apply("guide_attention", states)[..., 0]
    if noise := model.config.options["attention_noise"]:
        logits += noise * jnp.abs(token_noise(jax.random.normal, model.key(), logits.shape))
    attention = jax.nn.softmax(logits, where=model.batch.valid > 0)
    return attention, model.head("guide_head", jnp.einsum("bt,bth->bh", attention, states))


def guide_loss(model: Model) -> Outcome:
    return Outcome({"guide_loss": model.task.loss(guide(model)[1], model.batch.label)})


def selection_target(attention: Array, valid: Array) -> Array:
    """Scales the attention, whose mean over l tokens is 1/l, into a target from 0 to 1 for the generator."""
    chex.assert_equal_shape([attention, valid])
    length = jnp.maximum(valid.sum(axis=1, keepdims=True), 1)
    return jnp.minimum(attention / (1 / length + 1 / (1 + length)), 1)


def jensen_shannon(task: Task, logits: Array, other: Array) -> Array:
    """The mean divergence of two [B, C] predictions from their mixture."""
    mixture = jnp.logaddexp(jax.nn.log_softmax(logits), jax.nn.log_softmax(other))
    return (task.divergence(logits, mixture) + task.divergence(other, mixture)) / 2


def loss(model: Model) -> Outcome:
    weight, batch = model.config.method_weight, model.batch
    attention, guide_logits = guide(model)
    # The gradient is stopped, so that the guide learns from the label alone.
    target, advice = jax.lax.stop_gradient((selection_target(attention, batch.valid), guide_logits))
    logits = backbone.score(model)
    mask = backbone.sample(model, logits)
    prediction = backbone.predict(model, mask)
    imitation = masked_mean(optax.sigmoid_binary_cross_entropy(logits, target), batch.valid)
    terms = {
        "task_loss": model.task.loss(prediction, batch.label),
        "guide_loss": model.task.loss(guide_logits, batch.label),
        "imitation_loss": weight * 10 * (1 - model.progress) * imitation,
        "agreement_loss": weight * 1.5 * model.progress * jensen_shannon(model.task, advice, prediction),
    }
    return Outcome(terms | backbone.omega(model, mask), backbone.selected(model, mask))


_UNGUIDED = rival_method(
    "grat",
    networks,
    (Phase(loss, rnp.GROUPS + _GUIDE),),
    also_warm=lambda params: {"guide_head": params["agent_head"]},
    passes=3,
    paper={
        "method_weight": 1.0,
        "learning_rate": 1e-4,
        "batch_size": 256,
        "epochs": 300,
        "options": {"attention_noise": 1.0},
    },
    options={"attention_noise": 0.0},
)


def stages(config: Settings) -> tuple[Stage, ...]:
    """Adds a stage that pretrains the guide. After a warm start it has less to learn, so half the steps."""
    *before, joint = _UNGUIDED.stages(config)
    steps = -(-config.agent_steps // 2) if config.warm_start else config.agent_steps
    pretraining = agent.stage(config, "guide", Phase(guide_loss, _GUIDE))
    pretraining = pretraining._replace(steps=steps, schedule_steps=steps, begin=joint.begin)
    return (*before, pretraining, joint._replace(begin=None))


METHOD = replace(_UNGUIDED, stages=stages)
