"""The generator, the predictor and Ω, which all the methods share."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from agr_jax import losses, sampling
from agr_jax.config import Config
from agr_jax.methods.base import Model, Outcome
from agr_jax.nets.modules import Encoder, Head
from agr_jax.types import Array, Sizes

TASK_WEIGHT = 0.9  # on the cross-entropy, in the code published for RNP's descendants


def encoder(config: Config, sizes: Sizes, tags: int = 0) -> Encoder:
    return Encoder(sizes.vector_size, config.hidden_size, sizes.learned_words, tags, jnp.dtype(config.dtype))


def head(config: Config, outputs: int, states: int = 1) -> Head:
    """A linear head on `states` encoder states side by side."""
    return Head(2 * config.hidden_size * states, outputs, dropout=config.dropout)


def predictor(config: Config, sizes: Sizes) -> dict[str, Any]:
    return {"encoder": encoder(config, sizes), "head": head(config, sizes.classes)}


def generator(config: Config, sizes: Sizes, outputs: int = 1) -> dict[str, Any]:
    return {"generator": encoder(config, sizes), "selector": head(config, outputs)}


PREDICTOR = ("encoder", "head")
GENERATOR = ("generator", "selector")


def score(model: Model) -> Array:
    """[B, T] selection logits, from the generator's own encoder or else the one that it shares."""
    states = model.read("generator" if "generator" in model.networks else "encoder")
    return model.head("selector", states)[..., 0]


def predict(model: Model, mask: Array | None) -> Array:
    return model.head("head", model.pool("encoder", mask))


def sample(model: Model, logits: Array) -> Array:
    return sampling.hard_mask(model.key(), logits, model.batch.valid)


def cross_entropy(logits: Array, label: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, label).mean()


def kl_divergence(logits: Array, other: Array) -> Array:
    """The mean KL(softmax(logits) ‖ softmax(other))."""
    log_p, log_q = jax.nn.log_softmax(logits), jax.nn.log_softmax(other)
    return jnp.sum(jnp.exp(log_p) * (log_p - log_q), axis=-1).mean()


def omega(model: Model, mask: Array) -> dict[str, Array]:
    config, valid = model.config, model.batch.valid
    if config.omega == "batch":
        sparsity = losses.sparsity_penalty(mask, valid, config.sparsity)
        continuity = losses.continuity_penalty(mask, valid)
    else:
        sparsity = jax.vmap(losses.sparsity_penalty, (0, 0, None))(mask, valid, config.sparsity).mean()
        pairs = valid[:, 1:].sum(axis=1) if config.omega == "printed" else 1
        continuity = jnp.mean(jax.vmap(losses.continuity_penalty)(mask, valid) * pairs)
    return {
        "sparsity_loss": config.lambda_sparsity * sparsity,
        "continuity_loss": config.lambda_continuity * continuity,
    }


def selected(model: Model, mask: Array) -> dict[str, Array]:
    return {"selected": losses.masked_mean(mask, model.batch.valid)}


def cooperate(model: Model, mask: Array) -> Outcome:
    """Eq. 1 and Ω for a given mask."""
    task = TASK_WEIGHT * cross_entropy(predict(model, mask), model.batch.label)
    return Outcome({"task_loss": task, **omega(model, mask)}, selected(model, mask))


def cooperative_loss(model: Model) -> Outcome:
    return cooperate(model, sample(model, score(model)))
