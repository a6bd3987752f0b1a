"""AGR (Zhao et al., 2024): FR, guided by a policy whose reward is the causal effect of adding a span."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from agr_jax import losses, rewards, sampling, spans
from agr_jax.config import Config
from agr_jax.methods import agent, backbone, fr
from agr_jax.methods.base import Model, Outcome, Phase
from agr_jax.nets.policy import Policy
from agr_jax.types import Array, Sizes


class Guidance(NamedTuple):
    """K actions for each text."""

    spans: Array  # [B, K, T] the tokens that each adds to Z
    log_policy: Array  # [B, K]
    attribution: Array  # [B, K]
    reward: Array  # [B, K]


def policy_groups(config: Config) -> tuple[str, ...]:
    groups = {"shared": ("policy",), "own": ("policy", "policy_encoder"), "random": ()}
    return groups[config.policy] if config.guidance else ()


def networks(config: Config, sizes: Sizes) -> dict[str, Any]:
    state = 2 * config.hidden_size
    policy = {
        "policy": Policy(state + (config.policy == "shared"), state + sizes.classes),
        "policy_encoder": backbone.encoder(config, sizes),
    }
    return fr.networks(config, sizes) | {group: policy[group] for group in policy_groups(config)}


def candidates(model: Model) -> tuple[Array, Array]:
    """[B, T] starts and ends of the span that each token stands for."""
    config, batch = model.config, model.batch
    if config.sentence_spans:
        return spans.sentences(batch.valid, batch.breaks, config.span_length)
    return spans.windows(batch.valid, config.span_length)


def disturbed_reading(model: Model) -> Array:
    """The generator's states in training.

    One that always knows the verdict of the whole text learns to leave out the sentences that go against it.
    So in some texts it reads each sentence alone, and some words are hidden from it.
    """
    config, valid = model.config, model.batch.valid
    shown = sampling.token_noise(jax.random.uniform, model.key(), valid.shape) >= config.word_dropout
    isolated = jax.random.bernoulli(model.key(), config.isolation, (len(valid), 1))
    return model.reader("encoder")(valid * shown, valid * (1 - isolated * model.batch.breaks)).of_tokens()


def generate(model: Model, states: Array) -> tuple[Array, Array]:
    """[B, T] logits, and the [B, T, 2H + 1] features that the shared policy reads."""
    logits = model.head("selector", states)
    # Stopped: REINFORCE's noisy gradient slows the shared encoder's learning.
    return logits[..., 0], stop_gradient(jnp.concatenate([states, logits], axis=-1))


def draw(model: Model, scores: Array, allowed: Array) -> tuple[Array, Array]:
    """A sure policy draws one span twice, which then has no advantage. So the last draw is uniform."""
    config, key = model.config, model.key()
    if not config.control_draw or config.draws == 1:
        return sampling.draw_actions(key, scores, allowed, config.draws)
    own_key, control_key = jax.random.split(key)
    own = sampling.draw_actions(own_key, scores, allowed, config.draws - 1)
    control = sampling.draw_actions(control_key, jnp.zeros_like(scores), allowed, 1)
    return jax.tree.map(lambda *draws: jnp.concatenate(draws, axis=1), own, control)


def act(model: Model, features: Array, mask: Array, encoding: Array, target: Array) -> tuple[Array, Array]:
    """Eq. 9-12: [B, K, T] spans from outside Z, and the [B, K] log-probabilities of drawing them."""
    config, outside = model.config, model.batch.valid * (1 - mask)
    starts, ends = candidates(model)
    context = jnp.concatenate([encoding, jax.nn.one_hot(target, model.sizes.classes)], axis=-1)
    if config.policy == "random":
        scores = jnp.zeros_like(mask)
    elif config.policy == "own":
        scores = model.apply("policy", model.read("policy_encoder", outside), context, starts, ends, outside)
    else:
        scores = model.apply("policy", features, context, starts, ends, outside)
    actions, log_policy = draw(model, scores, outside)
    start, end = (jnp.take_along_axis(edge, actions, axis=1)[..., None] for edge in (starts, ends))
    position = jnp.arange(mask.shape[1])[None, None]
    return ((position >= start) & (position < end)) * outside[:, None], log_policy


def guide(model: Model, features: Array, mask: Array, encoding: Array, before: Array) -> Guidance:
    """Draws actions from the state Z and rewards them (Eq. 5 and 7). `before` is the referee's view of Z."""
    config = model.config
    mask, encoding, before = stop_gradient((mask, encoding, before))  # the environment is not differentiated
    sure_of_the_label = -1e9 * (1 - jax.nn.one_hot(model.batch.label, model.sizes.classes))
    full = agent.predict(model) if config.pretrained_agent else sure_of_the_label
    target = full.argmax(axis=-1)
    added, log_policy = act(model, features, mask, encoding, target)
    after = stop_gradient(jnp.stack([referee(model)(mask + span) for span in added.swapaxes(0, 1)], axis=1))
    arguments = full[:, None], before[:, None], after, target[:, None]
    attribution, reward = rewards.causal_attribution(*arguments), rewards.causal_reward(*arguments)
    return Guidance(
        added, log_policy, attribution, reward if config.causal else jnp.round(reward - attribution)
    )


def referee(model: Model) -> Callable[[Array], Array]:
    """From a mask to the logits of Eq. 5 and 7, without dropout."""
    if model.config.referee == "agent":
        return lambda mask: agent.predict(model, mask)
    return lambda mask: model.apply("head", model.pool("encoder", mask))


def teaching_loss(logits: Array, guidance: Guidance, advantage: Array, causal: bool) -> Array:
    """Makes the generator select the spans that beat the other draws and helped the referee."""
    helped = guidance.attribution > 0 if causal else True
    surprise = jax.nn.softplus(-logits)[:, None] * guidance.spans
    mean_surprise = surprise.sum(axis=-1) / jnp.maximum(guidance.spans.sum(axis=-1), 1)
    return jnp.mean(helped * jax.nn.relu(advantage) * mean_surprise)


def loss(model: Model) -> Outcome:
    """Eq. 14."""
    config, label = model.config, model.batch.label
    logits, features = generate(model, disturbed_reading(model))
    starts, _ = candidates(model)
    mask = sampling.correlated_mask(model.key(), logits, model.batch.valid, starts, config.shared_noise)
    encoding = model.pool("encoder", mask)
    terms, metrics = backbone.omega(model, mask), backbone.selected(model, mask)
    if config.pretrained_agent:
        agent_logits = agent.predict(model, mask)
        terms["agent_loss"] = config.agent_weight * backbone.cross_entropy(agent_logits, label)
    if config.guidance:
        before = agent_logits if config.referee == "agent" else model.apply("head", encoding)
        guidance = guide(model, features, mask, encoding, before)
        advantage = (
            losses.leave_one_out_advantage(guidance.reward) if config.reward_baseline else guidance.reward
        )
        advantage *= guidance.spans.any(axis=-1)  # where Z is the whole text there is no action
        terms["policy_loss"] = losses.reinforce_loss(guidance.log_policy, advantage)
        terms["teaching_loss"] = config.teaching_weight * teaching_loss(
            logits, guidance, advantage, config.causal
        )
        metrics |= {"reward": guidance.reward.mean(), "attribution": guidance.attribution.mean()}
        if config.predict_from_guided:
            encoding = model.pool("encoder", mask + guidance.spans[:, 0])
    terms["task_loss"] = backbone.TASK_WEIGHT * backbone.cross_entropy(model.head("head", encoding), label)
    return Outcome(terms, metrics)


def trace(model: Model, mask: Array) -> Guidance:
    """One guidance step from a given [B, T] rationale, for a report to show."""
    _, features = generate(model, model.read("encoder"))
    return guide(model, features, mask, model.pool("encoder", mask), referee(model)(mask))


_WITHOUT_AGENT = {"pretrained_agent": False, "warm_start": False, "referee": "predictor"}

METHOD = agent.joint_method(
    "agr",
    networks,
    phases=lambda config: (Phase(loss, fr.GROUPS + policy_groups(config)),),
    uses_agent=lambda config: config.pretrained_agent or (config.guidance and config.referee == "agent"),
    defaults={
        "warm_start": True,
        "learning_rate": 1.5e-3,
        "omega": "text",
        "lambda_sparsity": 2.0,
        "lambda_continuity": 1.0,
    },
    paper={
        "policy": "own",
        "referee": "predictor",
        "predict_from_guided": True,
        "reward_baseline": False,
        "teaching_weight": 0.0,
        "agent_weight": 0.0,
        "draws": 4,
        "control_draw": False,
        "sentence_spans": False,
        "span_length": 5,
        "shared_noise": 0.0,
        "isolation": 0.0,
        "word_dropout": 0.0,
        "omega": "batch",
        "learning_rate": 2e-4,
        "epochs": 100,
        "lambda_sparsity": 11.0,
        "lambda_continuity": 6.8,
    },
    token_budget=5_000_000,
    ablations={
        "causal": {"causal": False},
        "embedding": _WITHOUT_AGENT,
        "both": _WITHOUT_AGENT | {"guidance": False},
    },
)
