"""AGR (Zhao et al., 2024): FR, guided by a policy whose reward is the causal effect of adding a span.

The policy q draws a span, which joins Z to make Z̃ and earns R = `rewards.causal_reward`. The loss (Eq. 14) is
0.9·CE(f(Z), Y) + Ω(m) − E[R·log q(span)]. By default it also has the frozen agent's CE on Z, and a term that
teaches the generator the spans that helped. docs/agr.md goes through each equation.

Paper: https://aclanthology.org/2024.acl-short.47
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from agr_jax import losses, rewards
from agr_jax.core import sampling, spans
from agr_jax.core.arrays import Array, Batch, Sizes
from agr_jax.core.errors import AgrError
from agr_jax.core.settings.fields import POSITIVE, RATE, Group, number, setting
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import agent, backbone, fr
from agr_jax.methods.framework.confounders import Adjustment
from agr_jax.methods.framework.method import Method, Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.policy import Policy, SizedPolicy

SPAN_LENGTH = 24  # tokens in the longest span that AGR's policy adds
FULL_LENGTH = 100  # tokens. In a shorter text spans shrink, or selections would be all or nothing.

Reward = Callable[[Array, Array, Array, Array], Array]
Bonus = Callable[[Batch, Array, Array], Array]


@dataclass(frozen=True)
class AgrSettings(Group):
    title = "AGR"

    ablation: str = setting(
        "",
        "agr: leave out the causal attribution, the pretrained agent, or both, as in the paper's Table 5.",
        choices=("", "causal", "embedding", "both"),
    )
    pretrained_agent: bool = setting(True, "agr: the agent, not the label, gives the target class.")
    guidance: bool = setting(True, "agr: draw spans, reward them and learn from them.")
    causal: bool = setting(True, "agr: the reward includes the causal attribution.")
    adjust: bool = setting(
        None, "agr: in training, the agent knows the other labels. Default: with label columns."
    )
    policy: str = setting(
        "shared",
        "agr: the policy reads the shared encoder, has its own, or is uniformly random.",
        choices=("shared", "own", "random"),
    )
    referee: str = setting("agent", "agr: who scores Z and Z̃.", choices=("agent", "predictor"))
    draws: int = setting(2, "agr: spans tried for each text and step.", POSITIVE)
    actions: int = setting(1, "agr: rounds of draws in a step. Each starts from the last one's Z̃.", POSITIVE)
    control_draw: bool = setting(True, "agr: the last of several draws is uniformly random.")
    span_length: int = setting(
        None, "agr: most tokens in a span. Default: 24; fewer in short texts.", POSITIVE
    )
    sentence_spans: bool = setting(True, "agr: spans are sentences or parts of one, not any window.")
    shared_noise: float = number(0.5, "agr: share of the mask's noise that a span has in common.", RATE)
    isolation: float = number(0.5, "agr: share of texts whose sentences the generator reads apart.", RATE)
    word_dropout: float = number(0.1, "agr: share of words hidden from the generator in training.", RATE)
    reward_baseline: bool = setting(True, "agr: take the other draws' mean from each reward.")
    predict_from_guided: bool = setting(False, "agr: the predictor trains on Z̃, not Z.")
    teaching_weight: float = number(3.0, "agr: weight of teaching the generator the spans that helped.")
    agent_weight: float = number(1.0, "agr: weight of the frozen agent's cross-entropy on Z.")


class Guidance(NamedTuple):
    """K actions for each text."""

    spans: Array  # [B, K, T] the tokens that each adds to Z
    log_policy: Array  # [B, K]
    attribution: Array  # [B, K]
    reward: Array  # [B, K]
    after: Any = None  # [B, K, C] the referee's logits for each Z̃
    helped: Any = True  # [B, K] whether each may be taught to the generator


def own_groups(config: AgrSettings) -> tuple[str, ...]:
    """The networks that it trains beside FR's."""
    groups = {"shared": ("policy",), "own": ("policy", "policy_encoder"), "random": ()}
    policy = groups[config.policy] if config.guidance else ()
    return (*policy, "adjustment") if config.adjust and config.pretrained_agent else policy


def networks(config: Settings, sizes: Sizes, policy: nn.Module) -> dict[str, Any]:
    features, own = backbone.features(config), AgrSettings.of(config)
    parts = {
        "policy": SizedPolicy(
            policy, features + (own.policy == "shared"), features + sizes.classes + len(sizes.targets)
        ),
        "policy_encoder": backbone.encoder(config, sizes),
        "adjustment": Adjustment(features, len(sizes.targets), sizes.classes),
    }
    return fr.networks(config, sizes) | {group: parts[group] for group in own_groups(own)}


def verdict(model: Model, mask: Array | None = None) -> Array:
    """The agent's logits. In training it may know the other labels, so words earn only what they add."""
    drawn = model.batch.targets
    if "adjustment" not in model.networks or not drawn or drawn.labels is None:
        return agent.predict(model, mask)
    features = model.pool("agent_encoder", mask)
    return model.head("agent_head", features) + model.apply("adjustment", features, drawn)  # type: ignore[no-any-return]


def candidates(model: Model) -> tuple[Array, Array]:
    """[B, T] starts and ends of the span that each token stands for."""
    config, batch = AgrSettings.of(model.config), model.batch
    if model.config.unit == "sentence":
        return spans.whole_sentences(batch.valid, batch.breaks, batch.words)
    # A run sets the length by its mean text. A user's own loop has no such text, so each goes by its own.
    own = jnp.ceil(SPAN_LENGTH * batch.valid.sum(axis=1, keepdims=True).clip(1, FULL_LENGTH) / FULL_LENGTH)
    longest = config.span_length or own.astype(int)
    if config.sentence_spans:
        return spans.sentences(batch.valid, batch.breaks, longest)
    return spans.windows(batch.valid, longest)


def disturbed_reading(model: Model) -> Array:
    """The generator's states in training.

    A generator that always knows the whole text's verdict learns to leave out the sentences that go against
    it. So in some texts it reads each sentence alone, and some words are hidden from it.
    """
    config, valid = AgrSettings.of(model.config), model.batch.valid
    shown = sampling.token_noise(jax.random.uniform, model.key(), valid.shape) >= config.word_dropout
    isolated = jax.random.bernoulli(model.key(), config.isolation, (len(valid), 1))
    return model.read("encoder", valid * shown, segments=isolated * model.batch.breaks)


def generate(model: Model, states: Array) -> tuple[Array, Array]:
    """[B, T] logits, and the [B, T, F + 1] features that the shared policy reads."""
    logits = model.head("selector", states)
    # The gradient stops here, since REINFORCE's noise would slow the shared encoder's learning.
    return model.pooled(logits[..., 0]), stop_gradient(jnp.concatenate([states, logits], axis=-1))


def draw(model: Model, scores: Array, allowed: Array) -> tuple[Array, Array]:
    """Draws K actions. The last is uniform, since a sure policy's equal draws would have no advantage."""
    config, key = AgrSettings.of(model.config), model.key()
    if not config.control_draw or config.draws == 1:
        return sampling.draw_actions(key, scores, allowed, config.draws)
    own_key, control_key = jax.random.split(key)
    own = sampling.draw_actions(own_key, scores, allowed, config.draws - 1)
    control = sampling.draw_actions(control_key, jnp.zeros_like(scores), allowed, 1)
    return jax.tree.map(lambda *draws: jnp.concatenate(draws, axis=1), own, control)


def span_scores(model: Model, features: Array, mask: Array, encoding: Array, target: Array) -> Array:
    """Eq. 9-11: the policy's [B, T] scores, from the rationale Z, its `encoding` and the [B] target class."""
    config, outside = AgrSettings.of(model.config), model.batch.valid * (1 - mask)
    if config.policy == "random":
        return jnp.zeros_like(mask)
    aim = [jax.nn.one_hot(drawn.chosen, len(model.sizes.targets))] if (drawn := model.batch.targets) else []
    context = jnp.concatenate([encoding, model.task.indicator(target), *aim], axis=-1)
    features = model.read("policy_encoder", outside) if config.policy == "own" else features
    scores = model.apply("policy", features, context, *candidates(model), outside)
    chex.assert_equal_shape([scores, mask])
    return scores  # type: ignore[no-any-return]


def policy_scores(model: Model, mask: Array, target: Array) -> Array:
    """`span_scores` outside training, where the generator reads the whole text."""
    _, features = generate(model, model.read("encoder"))
    return span_scores(model, features, mask, model.pool("encoder", mask), target)


def act(model: Model, features: Array, mask: Array, encoding: Array, target: Array) -> tuple[Array, Array]:
    """Eq. 12: [B, K, T] spans from outside Z, and the [B, K] log-probabilities of drawing them."""
    outside = model.batch.valid * (1 - mask)
    actions, log_policy = draw(model, span_scores(model, features, mask, encoding, target), outside)
    return spans.drawn(actions, *candidates(model)) * outside[:, None], log_policy


def guide(
    model: Model,
    features: Array,
    mask: Array,
    encoding: Array,
    before: Array,
    reward: Reward,
    bonus: Bonus | None = None,
) -> Guidance:
    """Draws actions from the state Z and rewards them (Eq. 5 and 7). `before` is the referee's view of Z."""
    config = AgrSettings.of(model.config)
    mask, encoding, before = stop_gradient((mask, encoding, before))  # The reward is not differentiated.
    sure_of_the_label = -1e9 * (1 - model.task.indicator(model.batch.label))
    full = verdict(model) if config.pretrained_agent else sure_of_the_label
    target = model.task.predicted(full)
    added, log_policy = act(model, features, mask, encoding, target)
    after = stop_gradient(jax.vmap(referee(model), 1, 1)(mask[:, None] + added))
    extra = partial(bonus, model.batch, mask) if bonus else None
    return rewarded(config, added, log_policy, (full, before, after), target, reward, extra)


def rewarded(
    config: AgrSettings,
    added: Array,
    log_policy: Array,
    logits: tuple[Array, Array, Array],
    target: Array,
    reward: Reward = rewards.causal_reward,
    bonus: Callable[[Array], Array] | None = None,
) -> Guidance:
    """Eq. 5 and 7 for the [B, K, T] spans that were drawn.

    `logits` are the referee's: [B, C] for the text and for Z, and [B, K, C] for each Z̃.
    """
    full, before, after = jnp.broadcast_arrays(logits[0][:, None], logits[1][:, None], logits[2])
    target = jnp.broadcast_to(target[:, None], log_policy.shape)
    attribution = rewards.causal_attribution(full, before, after, target)
    earned = _for_each_draw("reward", reward(full, before, after, target), target.shape)
    # A span is taught only if it earns more than adding nothing would.
    gain = attribution if reward is rewards.causal_reward else earned - reward(full, before, before, target)
    if not config.causal and reward is rewards.causal_reward:
        earned = jnp.round(earned - attribution)
    if bonus:
        extra = _for_each_draw("bonus", bonus(added), target.shape)
        earned, gain = earned + extra, gain + extra - jnp.nan_to_num(bonus(0 * added))
    # A user's reward may be NaN for adding nothing, or equal for most spans. Such spans may still be taught.
    helped = gain > 0 if reward is rewards.causal_reward else ~(gain < 0)
    return Guidance(added, log_policy, attribution, earned, after, helped | (not config.causal))


def _for_each_draw(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    if jnp.shape(values) != shape:
        raise AgrError(f"The {name} has the shape {jnp.shape(values)}. Give one for each draw: {shape}.")
    return jnp.asarray(values, jnp.float32)


def referee(model: Model) -> Callable[[Array], Array]:
    """From a mask to the logits of Eq. 5 and 7, without dropout."""
    if AgrSettings.of(model.config).referee == "agent":
        return partial(verdict, model)
    return lambda mask: model.apply("head", model.pool("encoder", mask))


def teaching_loss(logits: Array, guidance: Guidance, advantage: Array) -> Array:
    """Makes the generator select the spans that helped, and that beat the other draws."""
    chex.assert_shape(guidance.spans, (*advantage.shape, logits.shape[1]))
    surprise = jax.nn.softplus(-logits)[:, None] * guidance.spans
    mean_surprise = surprise.sum(axis=-1) / jnp.maximum(guidance.spans.sum(axis=-1), 1)
    return jnp.mean(guidance.helped * jax.nn.relu(advantage) * mean_surprise)


def episode(
    model: Model,
    features: Array,
    mask: Array,
    encoding: Array,
    before: Array,
    reward: Reward,
    bonus: Bonus | None = None,
) -> list[Guidance]:
    """--actions rounds of `guide`. The first draw of each joins the state."""
    rounds = [guide(model, features, mask, encoding, before, reward, bonus)]
    for _ in range(1, AgrSettings.of(model.config).actions):
        mask, before = stop_gradient(mask) + rounds[-1].spans[:, 0], rounds[-1].after[:, 0]
        rounds.append(guide(model, features, mask, model.pool("encoder", mask), before, reward, bonus))
    return rounds


def guidance_terms(config: AgrSettings, logits: Array, guidance: Guidance) -> dict[str, Array]:
    advantage = losses.leave_one_out_advantage(guidance.reward) if config.reward_baseline else guidance.reward
    advantage *= guidance.spans.any(axis=-1)  # Where Z is the whole text, there is no action.
    return {
        "policy_loss": losses.reinforce_loss(guidance.log_policy, advantage),
        "teaching_loss": config.teaching_weight * teaching_loss(logits, guidance, advantage),
    }


def _mean(rounds: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: jnp.stack([each[name] for each in rounds]).mean() for name in rounds[0]}


def loss(model: Model, reward: Reward = rewards.causal_reward, bonus: Bonus | None = None) -> Outcome:
    """Eq. 14."""
    config, label = AgrSettings.of(model.config), model.batch.label
    logits, features = generate(model, disturbed_reading(model))
    starts, _ = candidates(model)
    mask = sampling.correlated_mask(model.key(), logits, model.batch.valid, starts, config.shared_noise)
    mask = model.spread(mask)
    encoding = model.pool("encoder", mask)
    terms, metrics = backbone.omega(model, mask), backbone.selected(model, mask)
    if config.pretrained_agent:
        agent_logits = verdict(model, mask)
        terms["agent_loss"] = config.agent_weight * model.task.loss(agent_logits, label)
    if config.guidance:
        before = agent_logits if config.referee == "agent" else model.apply("head", encoding)
        rounds = episode(model, features, mask, encoding, before, reward, bonus)
        terms |= _mean([guidance_terms(config, logits, each) for each in rounds])
        metrics |= _mean([{"reward": each.reward, "attribution": each.attribution} for each in rounds])
        if config.predict_from_guided:
            encoding = model.pool("encoder", mask + sum(each.spans[:, 0] for each in rounds))
    terms["task_loss"] = backbone.TASK_WEIGHT * model.task.loss(model.head("head", encoding), label)
    return Outcome(terms, metrics)


def trace(
    model: Model, mask: Array, reward: Reward = rewards.causal_reward, bonus: Bonus | None = None
) -> Guidance:
    """One guidance step from a given [B, T] rationale, for a report to show."""
    _, features = generate(model, model.read("encoder"))
    return guide(model, features, mask, model.pool("encoder", mask), referee(model)(mask), reward, bonus)


_WITHOUT_AGENT = {"pretrained_agent": False, "warm_start": False, "referee": "predictor"}

_DEFAULTS = {
    "warm_start": True,
    "learning_rate": 1.5e-3,
    "omega": "text",
    "lambda_sparsity": 2.0,
    "lambda_continuity": 1.0,
}
# The rate, batch, epochs and draws are from PORAT, the authors' follow-up. Where its code differs from the
# AGR paper, we follow the paper. A λ1 this high flips its gradient's sign each step, which slows Adam.
_PAPER = {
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
    "balanced_epochs": True,
    # The authors' later paper sets these two to 11 and 6.8, but then Ω's gradient drowns the task's.
    "lambda_sparsity": 1.0,
    "lambda_continuity": 2.0,
}
_ABLATIONS = {
    "causal": {"causal": False},
    "embedding": _WITHOUT_AGENT,
    "both": _WITHOUT_AGENT | {"guidance": False},
}


def make_agr(
    name: str,
    reward: Reward = rewards.causal_reward,
    policy: Any = None,
    bonus: Bonus | None = None,
    **fields: Any,
) -> Method:
    """AGR with another reward, or another policy network. It has all of AGR's settings.

    Args:
        name: what logs, reports and config.json call it.
        reward: `reward(full_logits, before_logits, after_logits, target)`, as `rewards.causal_reward`. It
            runs in the compiled step, on three [B, K, C] arrays and [B, K] classes, and returns [B, K].
            The generator is taught the spans that it pays more than the other draws, and no less than adding
            nothing. To learn the latter, it is also called with `before_logits` in place of `after_logits`.
        policy: a linen module, or its class, called as `policy(features, context, starts, ends, allowed)`.
            `features` are [B, T, ...] and `context` is [B, ...]. Token t stands for the span from `starts` to
            `ends`, and can be drawn where `allowed` is 1; all three are [B, T]. It returns [B, T] scores.
        bonus: `bonus(batch, mask, spans)` gives [B, K] to add to the reward. Unlike that, it sees the action:
            `mask` is the [B, T] rationale, and `spans` are the [B, K, T] tokens that each draw adds to it. It
            is also called with empty spans, to learn what adding nothing would earn.
        **fields: those of Method. `defaults` and `paper` add to AGR's.
    """
    module = policy() if isinstance(policy, type) else Policy() if policy is None else policy
    if not isinstance(module, nn.Module):
        raise AgrError(f"The policy must be a linen module, not {policy!r}. Config(policy=...) takes a name.")
    # The built-in reward is not bound, since `guide` tests for it by identity and a pickle would copy it.
    given: dict[str, Any] = {} if reward is rewards.causal_reward else {"reward": reward}
    given |= {"bonus": bonus} if bonus else {}
    rewarded_loss = partial(loss, **given)
    fields = {"ablations": _ABLATIONS, "token_budget": 5_000_000, "trace": partial(trace, **given), **fields}
    return agent.joint_method(
        name,
        partial(networks, policy=module),
        phases=lambda config: (Phase(rewarded_loss, fr.GROUPS + own_groups(config)),),
        uses_agent=lambda config: config.pretrained_agent or (config.guidance and config.referee == "agent"),
        defaults=_DEFAULTS | fields.pop("defaults", {}),
        paper=_PAPER | fields.pop("paper", {}),
        **fields,
    )


METHOD = make_agr("agr")
