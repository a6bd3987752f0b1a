"""The generator, the predictor and Ω, which all the methods share."""

from typing import Any, cast

import chex
import jax
import jax.numpy as jnp

from agr_jax import losses
from agr_jax.core import sampling
from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.settings.groups import EncoderSettings, Settings
from agr_jax.methods.framework.head import Head
from agr_jax.methods.framework.method import Outcome
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.task import cross_entropy as cross_entropy
from agr_jax.methods.framework.task import kl_divergence as kl_divergence
from agr_jax.nn import Encoder, encoder_class
from agr_jax.nn.paired import Paired

TASK_WEIGHT = 0.9  # The published code of RNP's descendants puts this weight on the cross-entropy.
PREDICTOR = ("encoder", "head")
GENERATOR = ("generator", "selector")


def encoder(config: Settings, sizes: Sizes, tags: int = 0) -> Encoder:
    """The run's kind of encoder. With `tags`, `model.read` can tell it one of that many values."""
    made = encoder_class(config)(EncoderSettings.of(config), sizes, tags)
    return cast(Encoder, Paired(made)) if sizes.paired and not made.pretrained else made


def features(config: Settings) -> int:
    """F, the number of features that `encoder` gives."""
    return encoder_class(config).features(EncoderSettings.of(config))


def head(config: Settings, outputs: int, states: int = 1) -> Head:
    """Dropout and a linear layer, from [..., states · F] features to [..., outputs]."""
    return Head(features(config) * states, outputs, dropout=config.dropout)


def selector(config: Settings, outputs: int = 1, states: int = 1) -> Head:
    """A `head` for the logits of selecting each token. For pairs, they start from its sentence's overlap."""
    return head(config, outputs, states).clone(selects=True)


def predictor(config: Settings, sizes: Sizes) -> dict[str, Any]:
    """The networks that `predict` uses. PREDICTOR has their names."""
    return {"encoder": encoder(config, sizes), "head": head(config, sizes.classes)}


def generator(config: Settings, sizes: Sizes, outputs: int = 1) -> dict[str, Any]:
    """The networks that `score` uses, with `outputs` numbers for each token. GENERATOR has their names."""
    return {"generator": encoder(config, sizes), "selector": selector(config, outputs)}


def score(model: Model) -> Array:
    """[B, T] selection logits, from the generator's own encoder or else the one that it shares."""
    states = model.read("generator" if "generator" in model.networks else "encoder")
    return model.head("selector", states)[..., 0]


def predict(model: Model, mask: Array | None) -> Array:
    """[B, C] logits from the words that a [B, T] mask shows. None shows the whole text."""
    return model.head("head", model.pool("encoder", mask))


def sample(model: Model, logits: Array) -> Array:
    """A [B, T] mask of 0 and 1, drawn from [B, T] logits, with the gradient of its Gumbel relaxation.

    Under --unit=sentence, each sentence is drawn as one.
    """
    chex.assert_equal_shape([logits, model.batch.valid])
    return model.spread(sampling.hard_mask(model.key(), model.pooled(logits), model.batch.valid))


def likeliest(model: Model, logits: Array) -> Array:
    """`sample` without the noise: the argmax, with the softmax's gradient."""
    logits = model.pooled(logits)
    return sampling.straight_through(logits > 0, jax.nn.sigmoid(logits)) * model.batch.valid


def mean_sparsity(model: Model) -> Array:
    """The share of a batch's tokens to select."""
    valid, shares = model.batch.valid, model.sparsity
    return losses.masked_mean(jnp.broadcast_to(shares, valid.shape), valid) if jnp.ndim(shares) else shares


def _batch_sparsity(model: Model, mask: Array, shares: Array) -> Array:
    """The batch's sparsity penalty, for each target apart so that none spends another's tokens."""
    valid, drawn = model.batch.valid, model.batch.targets
    if drawn is None:
        return losses.sparsity_penalty(mask, valid, model.config.sparsity)
    alike = drawn.chosen[:, None] == drawn.chosen
    return jax.vmap(losses.sparsity_penalty, (None, 0, 0))(mask, alike[..., None] * valid, shares).mean()


def omega(model: Model, mask: Array) -> dict[str, Array]:
    """The two weighted terms of Ω = λ1·|selected share − s| + λ2·mean |m_t − m_{t−1}|, for a [B, T] mask."""
    config, valid = model.config, model.batch.valid
    chex.assert_equal_shape([mask, valid])
    shares = jnp.broadcast_to(model.sparsity, (len(mask), 1))[:, 0]
    if config.omega == "batch":
        sparsity = _batch_sparsity(model, mask, shares)
        continuity = losses.continuity_penalty(mask, valid)
    else:
        sparsity = jax.vmap(losses.sparsity_penalty)(mask, valid, shares).mean()
        pairs = valid[:, 1:].sum(axis=1) if config.omega == "printed" else 1
        continuity = jnp.mean(jax.vmap(losses.continuity_penalty)(mask, valid) * pairs)
    return {
        "sparsity_loss": config.lambda_sparsity * sparsity,
        "continuity_loss": config.lambda_continuity * continuity,
    }


def whole_omega(model: Model, mask: Array) -> Array:
    """Ω as one term, for a method that steps on it in two phases."""
    terms = omega(model, mask)
    return terms["sparsity_loss"] + terms["continuity_loss"]


def selected(model: Model, mask: Array) -> dict[str, Array]:
    """The share of the real tokens that a [B, T] mask selects, as a metric."""
    return {"selected": losses.masked_mean(mask, model.batch.valid)}


def cooperate(model: Model, mask: Array) -> Outcome:
    """The predictor's loss on a [B, T] mask (Eq. 1), plus Ω."""
    task = TASK_WEIGHT * model.task.loss(predict(model, mask), model.batch.label)
    return Outcome({"task_loss": task, **omega(model, mask)}, selected(model, mask))


def cooperative_loss(model: Model) -> Outcome:
    """`cooperate` on a mask that the generator draws: the whole loss of RNP and of FR."""
    return cooperate(model, sample(model, score(model)))
