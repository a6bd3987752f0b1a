"""CAR (Chang et al., 2019): a generator for each class argues for it, against a discriminator.

The classes take turns. In the turn of class c, the discriminator minimises CE(f(Z_c, c), Y). The generator
G_c, which is told Y, then minimises Ω(m_c) − w·P_f(c | Z_c, c).

Paper: https://arxiv.org/abs/1910.12853
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array, Params, Sizes
from agr_jax.core.settings.fields import Group, setting
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import agent, backbone
from agr_jax.methods.framework.method import Method, Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import PER_REAL_TOKEN, rival_method


@dataclass(frozen=True)
class CarSettings(Group):
    title = "CAR"

    gold_label: bool = setting(False, "car, dmr: read the gold label at test time, as published.")


@dataclass(frozen=True)
class PerClass:
    """A module's weights for each class, stacked on the last axis so that a [C] rate can freeze some."""

    module: Any
    classes: int

    def initial(self, key: Array) -> Any:
        return {"stacked": jax.vmap(self.module.initial, out_axes=-1)(jax.random.split(key, self.classes))}


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    encoder = backbone.encoder(config, sizes, tags=sizes.classes)
    return {
        "generator": PerClass(encoder, sizes.classes),
        "selector": PerClass(backbone.selector(config), sizes.classes),
        "encoder": encoder,
        "head": backbone.head(config, sizes.classes),
    }


def warm_generators(params: Params) -> Params:
    stacked, source = params["generator"]["stacked"], params["agent_encoder"]
    shared = {name: stacked[name] for name in source}
    copies = jax.tree.map(lambda one, each: jnp.broadcast_to(one[..., None], each.shape), source, shared)
    return {"generator": {"stacked": stacked | copies}}


def argue(model: Model, c: Array, label: Array) -> Array:
    """Returns the [B, T] selection logits of G_c, which is told each text's label."""
    networks = {group: model.networks[group].module for group in backbone.GENERATOR}
    params = {group: jax.tree.map(lambda x: x[..., c], model.params[group]["stacked"]) for group in networks}
    key = None if model.random_key is None else model.key()
    own = replace(model, networks=networks, params=params, random_key=key)
    return own.head("selector", own.read("generator", tag=label))[..., 0]


def play(model: Model) -> tuple[Array, Array]:
    """Returns the class c whose turn it is, repeated as [B], and the mask that its generator selects."""
    batch, c = model.batch, model.state["turn"].astype(int)
    return jnp.full_like(batch.label, c), backbone.likeliest(model, argue(model, c, batch.label))


def discriminate(model: Model, mask: Array, c: Array) -> Array:
    return model.head("head", model.pool("encoder", mask, c))


def discriminator_loss(model: Model) -> Outcome:
    c, mask = play(model)
    return Outcome({"task_loss": model.task.loss(discriminate(model, mask, c), model.batch.label)})


def generator_loss(model: Model) -> Outcome:
    c, mask = play(model)
    turn = jax.nn.one_hot(model.state["turn"].astype(int), model.sizes.classes)
    convinced = jnp.mean(jax.nn.softmax(discriminate(model, mask, c)) @ turn)
    return Outcome(
        {"generator_loss": -model.config.method_weight * convinced, **backbone.omega(model, mask)},
        backbone.selected(model, mask),
        state={"turn": (model.state["turn"] + 1) % model.sizes.classes},
        # The idle generators get a rate of 0, or Adam's momentum would still move them.
        rates=dict.fromkeys(backbone.GENERATOR, turn),
    )


def assumed_label(model: Model) -> Array:
    """Returns the full-text classifier's label, or with --gold_label the text's own where it has one."""
    guess, gold = model.task.predicted(agent.predict(model)), model.batch.label
    return jnp.where(gold >= 0, gold, guess) if CarSettings.of(model.config).gold_label else guess


def score(model: Model) -> Array:
    """Scores the factual rationale: each text goes to the generator of its assumed label."""
    label = assumed_label(model)
    each = jax.lax.map(lambda c: argue(model, c, label), jnp.arange(model.sizes.classes))
    return each[label, jnp.arange(len(label))]


def predict(model: Model, mask: Array) -> Array:
    return discriminate(model, mask, assumed_label(model))


def game(name: str, loss: Callable[[Model], Outcome], passes: float, **fields: Any) -> Method:
    """Builds CAR with `loss` as the discriminator's loss. DMR passes its own."""
    return rival_method(
        name,
        networks,
        (Phase(loss, backbone.PREDICTOR), Phase(generator_loss, backbone.GENERATOR)),
        uses_agent=lambda config: True,
        also_warm=warm_generators,
        score=score,
        predict=predict,
        state={"turn": 0.0},
        one_target="it has a generator for each class of one label",
        passes=passes,
        paper={
            "lambda_sparsity": 3.0,
            "lambda_continuity": 10 * PER_REAL_TOKEN,
            "learning_rate": 1e-3,
            "method_weight": 1.0,
        },
        **fields,
    )


METHOD = game("car", discriminator_loss, passes=10 / 3)
