"""The pretrained full-text classifier (Eq. 8), and the stages that it comes before."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import optax

from agr_jax.core import sampling
from agr_jax.core.arrays import Array, Params, Sizes
from agr_jax.core.settings.groups import AgentSettings, Settings
from agr_jax.methods import backbone
from agr_jax.methods.framework.method import Method, Networks, Outcome, Phase, Stage
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.warm_start import warm_start

GROUPS = ("agent_encoder", "agent_head")
_HIDDEN_BLOCK = 8  # In the agent's pretraining, words are hidden in blocks of this many tokens.
_MOST_REACH = 1.2  # For pairs, a reach above 1 shows every sentence, which happens for 6% of the texts.


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    return {f"agent_{name}": module for name, module in backbone.predictor(config, sizes).items()}


def predict(model: Model, mask: Array | None = None) -> Array:
    """The agent's [B, C] logits from the words that a [B, T] mask shows. None shows the whole text."""
    return model.head("agent_head", model.pool("agent_encoder", mask))


def _near_the_query(model: Model) -> Array:
    """A [B, T] mask, mostly of the few sentences nearest the query. Whole pages are slow to learn from."""
    assert model.batch.pair
    reach = _MOST_REACH * jax.random.uniform(model.key(), (len(model.batch.valid), 1)) ** 3
    return (model.batch.pair.overlap >= 1 - reach) | (model.config.agent_hiding == 0)


def loss(model: Model) -> Outcome:
    """The agent's cross-entropy. Some texts have blocks hidden, so that it can judge part of a text."""
    mask = sampling.visible_blocks(model.key(), model.batch.valid, _HIDDEN_BLOCK, model.config.agent_hiding)
    if model.batch.pair:
        mask = _near_the_query(model) * (mask if model.config.unit == "token" else model.batch.valid)
    if (drawn := model.batch.targets) and drawn.labels is not None:  # One reading serves every target.
        logits = model.for_all_targets("agent_head", model.pool("agent_encoder", mask), model.key())
        surprise = optax.softmax_cross_entropy_with_integer_labels(logits, drawn.labels.clip(0))
        return Outcome({"task_loss": (drawn.chances * surprise).sum(axis=1).mean()})
    return Outcome({"task_loss": model.task.loss(predict(model, mask), model.batch.label)})


def stage(config: AgentSettings, name: str = "agent", phase: Phase | None = None) -> Stage:
    """The agent's pretraining, or another phase with the same length and schedule."""
    rate, steps = optax.cosine_decay_schedule(config.agent_learning_rate, 1), config.agent_steps
    return Stage(name, (phase or Phase(loss, GROUPS),), steps, steps, rate, classifier=phase is None)


def joint_method(
    name: str,
    own_networks: Networks,
    phases: tuple[Phase, ...] | Callable[[Any], tuple[Phase, ...]],
    uses_agent: Callable[[Any], bool] = lambda config: False,
    also_warm: Callable[[Params], Params] = lambda params: {},
    **fields: Any,
) -> Method:
    """A method with one joint stage, after the agent's where it or --warm_start needs one.

    Args:
        name: what logs, reports and config.json call it.
        own_networks: from the Config and the sizes to each network by name. `backbone` has the usual ones.
        phases: the updates of one step, or a function from the Config to them.
        uses_agent: from the Config to whether a loss calls `agent.predict`.
        also_warm: from the weights to the groups that a warm start fills besides the encoders and the head.
        **fields: those of Method, such as `options`, `defaults` and `encoder`. `score` and `predict` are the
            backbone's unless they are given.
    """

    def has_agent(config: Settings) -> bool:
        return config.warm_start or uses_agent(config)

    def all_networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
        return own_networks(config, sizes) | (networks(config, sizes) if has_agent(config) else {})

    def stages(config: Settings) -> tuple[Stage, ...]:
        joint = Stage(
            "joint",
            phases(config) if callable(phases) else phases,
            config.steps,
            config.schedule_steps,
            rate=lambda progress: config.learning_rate,
            begin=(lambda params: warm_start(params) | also_warm(params)) if config.warm_start else None,
        )
        return (stage(config), joint) if has_agent(config) else (joint,)

    return replace(Method(name, all_networks, backbone.score, backbone.predict, stages), **fields)


# A full-text classifier alone, in the form of a method, so that the one trainer and runner serve it.
JUDGE = Method(
    name="judge",
    networks=networks,
    score=lambda model: model.batch.valid,
    predict=predict,
    stages=lambda config: (stage(config, "judge"),),
)
