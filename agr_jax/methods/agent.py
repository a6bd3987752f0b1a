"""The pretrained full-text classifier (Eq. 8), and the stages that it comes before."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from agr_jax import sampling
from agr_jax.config import Config
from agr_jax.methods import backbone
from agr_jax.methods.base import Method, Model, Outcome, Phase, Stage
from agr_jax.types import Array, Params, Sizes

GROUPS = ("agent_encoder", "agent_head")
_HIDDEN_BLOCK = 8


def networks(config: Config, sizes: Sizes) -> dict[str, Any]:
    return {f"agent_{name}": module for name, module in backbone.predictor(config, sizes).items()}


def predict(model: Model, mask: Array | None = None) -> Array:
    return model.head("agent_head", model.pool("agent_encoder", mask))


def loss(model: Model) -> Outcome:
    """Some examples have blocks hidden, so that the agent can later judge part of a text."""
    mask = sampling.visible_blocks(model.key(), model.batch.valid, _HIDDEN_BLOCK, model.config.agent_hiding)
    return Outcome({"task_loss": backbone.cross_entropy(predict(model, mask), model.batch.label)})


def stage(config: Config, name: str = "agent", phase: Phase | None = None) -> Stage:
    def cosine(progress: Array) -> Array:
        return config.agent_learning_rate * (1 + jnp.cos(jnp.pi * progress)) / 2

    return Stage(name, (phase or Phase(loss, GROUPS),), config.agent_steps, config.agent_steps, cosine)


def warm_start(params: Params) -> Params:
    """Copies the agent's encoder into every other encoder, and its head into the predictor's if it fits."""
    source = params["agent_encoder"]
    started = {group: weights | source for group, weights in params.items() if "recurrent" in weights}
    head, agent_head = params.get("head", {}), params["agent_head"]
    if head.keys() == {"output"} and head["output"]["kernel"].shape == agent_head["output"]["kernel"].shape:
        started["head"] = agent_head
    return params | started


def joint_method(
    name: str,
    own_networks: Callable[[Config, Sizes], dict[str, Any]],
    phases: tuple[Phase, ...] | Callable[[Config], tuple[Phase, ...]],
    uses_agent: Callable[[Config], bool] = lambda config: False,
    **fields: Any,
) -> Method:
    """A method with one joint stage, after the agent's where it or --warm_start needs one.

    `fields` are those of Method. `score` and `predict` are the backbone's unless given.
    """

    def has_agent(config: Config) -> bool:
        return config.warm_start or uses_agent(config)

    def all_networks(config: Config, sizes: Sizes) -> dict[str, Any]:
        return own_networks(config, sizes) | (networks(config, sizes) if has_agent(config) else {})

    def stages(config: Config) -> tuple[Stage, ...]:
        joint = Stage(
            "joint",
            phases(config) if callable(phases) else phases,
            config.steps,
            config.schedule_steps,
            rate=lambda progress: config.learning_rate,
            begin=warm_start if config.warm_start else None,
        )
        return (stage(config), joint) if has_agent(config) else (joint,)

    return replace(Method(name, all_networks, backbone.score, backbone.predict, stages), **fields)


# A full-text classifier alone, in the form of a method, so that the one trainer and reader serve it.
JUDGE = Method(
    name="judge",
    networks=networks,
    score=lambda model: model.batch.valid,
    predict=predict,
    stages=lambda config: (stage(config, "judge"),),
)
