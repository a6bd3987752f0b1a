"""The loss of one phase, as the trainer and `agr_jax.functional` both compute it."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from agr_jax.core import decoding, sampling
from agr_jax.core.arrays import Array, Batch, Params, Sizes
from agr_jax.losses import masked_mean
from agr_jax.methods.framework.method import Method, Outcome, Phase
from agr_jax.methods.framework.model import Model

# The shown share of a text is drawn evenly on a log scale, between these two.
_LEAST_SHARE = 0.03  # This is the least share.
_MOST_SHARE = 3.0  # A share above 1 shows the whole text, which a quarter of the draws do.
_MARKS_WEIGHT = 10.0  # With this, at --supervise=1 the marks outweigh a method's own pull on its generator.
_NEARLY_ALL = 0.9  # A text with this share of its tokens marked counts as marked whole.
_SECTIONS_WEIGHT = 10.0  # This weighs `section_loss`, times --competition.


def _top_of_any_size(model: Model, logits: Array) -> Array:
    """A [B, T] mask of each text's best tokens, as the growing rationale will show them."""
    valid, bounds = model.batch.valid, jnp.log(jnp.array([_LEAST_SHARE, _MOST_SHARE]))
    share = jnp.exp(jax.random.uniform(model.key(), (len(valid), 1), minval=bounds[0], maxval=bounds[1]))
    noisy = logits + sampling.token_noise(jax.random.logistic, model.key(), logits.shape)
    return model.spread((decoding.rank_scores(model.pooled(noisy), valid) > -share) * valid)


def _teaching(marks: Array) -> Array:
    """[B, T]: the tokens whose marks tell words apart. A text marked whole would only teach to hedge."""
    known = marks >= 0
    return known & (jnp.sum(marks > 0, 1, keepdims=True) < _NEARLY_ALL * jnp.sum(known, 1, keepdims=True))


def common_terms(method: Method, model: Model) -> dict[str, Array]:
    """What --competition, --decode=sufficient and --supervise add to the joint loss of any method."""
    config, batch, found = model.config, model.batch, {}
    if model.own_selections:
        # Without this loss the generator would undo the sections' part, and drift to what labels share.
        selections, wanted = jnp.stack(model.own_selections), jax.nn.sigmoid(batch.sections)
        surprise = optax.sigmoid_binary_cross_entropy(selections, wanted).mean(axis=0)
        found["section_loss"] = _SECTIONS_WEIGHT * config.competition * masked_mean(surprise, batch.valid)
    if config.decode != "sufficient" and not config.supervise:
        return found
    logits = method.score(model)
    if config.decode == "sufficient":
        mask = _top_of_any_size(model, stop_gradient(logits))
        found["any_size_loss"] = model.task.loss(method.predict(model, mask), batch.label)
    if config.supervise:
        surprise = optax.sigmoid_binary_cross_entropy(model.pooled(logits), batch.marks)
        weight = _MARKS_WEIGHT * config.supervise
        found["supervision_loss"] = weight * masked_mean(surprise, _teaching(batch.marks))
    return found


def objective(
    method: Method,
    config: Any,
    sizes: Sizes,
    phase: Phase,
    is_joint: bool,
    params: Params,
    batch: Batch,
    key: Array,
    **training: Any,
) -> tuple[Array, tuple[Outcome, dict[str, Array]]]:
    """The sum to descend, with the phase's own Outcome and, in the last stage, the common terms.

    Only the networks that the phase updates get a gradient. `training` are further attributes of Model.
    """
    params = {group: own if group in phase.updates else stop_gradient(own) for group, own in params.items()}
    model = method.bind(params, config, sizes, batch, learning=phase.updates, random_key=key, **training)
    with config.chosen_precision():
        outcome = Outcome(*map(dict, phase.loss(model)))
        # Every phase gets these terms. The compiler drops those that reach none of its networks.
        common = common_terms(method, model) if is_joint else {}
    return sum(common.values(), sum(outcome.terms.values())), (outcome, common)  # type: ignore[return-value]
