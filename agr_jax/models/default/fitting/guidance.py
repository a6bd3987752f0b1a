"""The agent teaches the generator through AGR's causal reward, in one compiled loop.

A step draws a rationale Z from the generator's logits, and then spans to add to it. The agent rewards each
by Eq. 5 and 7, and the loss is AGR's own: Eq. 13, the teaching term, and Ω. The generator is its own policy.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from agr_jax import losses
from agr_jax.core import sampling, spans
from agr_jax.core.arrays import Array
from agr_jax.inference.explainer import Explainer
from agr_jax.methods import agr
from agr_jax.models.default.fitting.lessons import Lessons
from agr_jax.models.default.fitting.span_tables import PaddedLessons, SpanTables, agent_logits, tabled
from agr_jax.models.default.generator import GeneratorWeights, generator_logits

_STEPS = 200  # On dev queries, twice as many steps gained nothing.
_RATE = 7e-4  # Adam's first rate, which falls to 0.
_DRAWS = 4  # This many spans are tried for each text and step.
_HIDDEN_SIZE = 64
_TOKENS_A_BATCH = 2048  # A batch has about this many places for tokens, in 8 to 32 texts.
_SHARPNESS = 2.0  # This factor on the logits makes the best spans likely, and leaves the others a chance.
_OF_SPARSITY = 2.0  # This weighs Ω's first term, as in AGR.
_OF_CONTINUITY = 0.1  # This weighs its second, which is slight since a span is selected whole anyway.


def _rationale(key: Array, logits: Array, texts: PaddedLessons) -> Array:
    """[B, T] Z: the best spans under Gumbel noise, up to a random part of a full rationale."""
    noise_key, size_key = jax.random.split(key)
    noise = jnp.take_along_axis(jax.random.gumbel(noise_key, logits.shape), texts.starts, axis=1)
    noisy = jnp.where(texts.valid > 0, logits + noise, -jnp.inf)
    sizes = (jax.random.uniform(size_key, texts.sizes.shape) * texts.sizes).astype(int)
    least = jnp.take_along_axis(-jnp.sort(-noisy), sizes[:, None], axis=1, mode="clip")
    return (noisy > least) * texts.valid  # type: ignore[no-any-return]


def _loss(
    params: Any, tables: SpanTables, texts: PaddedLessons, key: Array, settings: agr.AgrSettings
) -> Array:
    (weights, offset), (state_key, draw_key) = params, jax.random.split(key)
    every = generator_logits(weights, tables.states[texts.places])
    logits = jnp.take_along_axis(every, texts.targets[:, None, None], axis=2)
    logits = _SHARPNESS * spans.span_means(logits, texts.starts, texts.ends)[..., 0] + offset
    mask = _rationale(state_key, jax.lax.stop_gradient(logits), texts)
    outside, scores = texts.valid - mask, logits * (settings.policy != "random")
    actions, log_policy = sampling.draw_actions(draw_key, scores, outside, _DRAWS)
    added = spans.drawn(actions, texts.starts, texts.ends) * outside[:, None]
    masks = mask[:, None] + jnp.pad(added, ((0, 0), (1, 0), (0, 0)))  # The first adds nothing.
    read = jax.vmap(partial(agent_logits, tables))(texts, masks)
    guidance = agr.rewarded(
        settings, added, log_policy, (texts.logits, read[:, 0], read[:, 1:]), texts.classes
    )
    chances = jax.nn.sigmoid(logits)
    omega = _OF_SPARSITY * jax.vmap(losses.sparsity_penalty)(chances, texts.valid, texts.shares).mean()
    omega += _OF_CONTINUITY * losses.continuity_penalty(chances, texts.valid)
    return sum(agr.guidance_terms(settings, logits, guidance).values(), omega)


@partial(jax.jit, static_argnames="settings")
def _trained(
    params: Any, tables: SpanTables, texts: PaddedLessons, key: Array, settings: agr.AgrSettings
) -> Any:
    optimizer = optax.adam(optax.cosine_decay_schedule(_RATE, _STEPS))
    count, width = texts.valid.shape

    def step(state: Any, key: Array) -> tuple[Any, None]:
        (params, moments), (row_key, loss_key) = state, jax.random.split(key)
        rows = jax.random.randint(row_key, (np.clip(_TOKENS_A_BATCH // width, 8, 32),), 0, count)
        batch = jax.tree.map(lambda each: each[rows], texts)
        updates, moments = optimizer.update(
            jax.grad(_loss)(params, tables, batch, loss_key, settings), moments
        )
        return (optax.apply_updates(params, updates), moments), None

    return jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(key, _STEPS))[0][0]


def guided(
    agent: Explainer, lessons: Lessons, linear: np.ndarray, settings: agr.AgrSettings, seed: int
) -> GeneratorWeights:
    """The generator after its steps, from the [F, A] weights of its closed form."""
    states = np.concatenate(lessons.states)
    read = states[~np.isnan(states[:, 0])]
    centre, scale = read.mean(axis=0), read.std() + np.float32(1e-6)
    tables, texts = tabled(agent, lessons, np.nan_to_num((states - centre) / scale, copy=False))
    hidden = np.random.default_rng(seed).normal(size=(len(linear), _HIDDEN_SIZE)) / len(linear) ** 0.5
    zeros = np.zeros((_HIDDEN_SIZE, linear.shape[1]))
    first = GeneratorWeights(linear * scale, hidden, zeros[:, 0], zeros), np.log(texts.shares.mean())
    first, tables, texts = jax.tree.map(_narrowed, (first, tables, texts))
    found, _ = jax.device_get(_trained(first, tables, texts, jax.random.key(seed), settings))
    # The standardising moves into the weights. What it adds to all logits alike changes no order.
    bias = found.bias - centre / scale @ found.hidden
    return GeneratorWeights(found.linear / scale, found.hidden / scale, bias, found.output)


def _narrowed(array: Any) -> Any:
    """Floats as float32, also where a caller has turned on JAX's 64 bits."""
    return array.astype(np.float32) if array.dtype == np.float64 else array
