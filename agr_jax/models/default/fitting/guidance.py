"""The agent teaches the generator through AGR's causal reward, in one compiled loop.

A step draws a rationale Z from the generator's logits, and then spans to add to it. The agent rewards each
by Eq. 5 and 7, and the loss is AGR's own: Eq. 13, the teaching term, and Ω. The generator is its own policy.

Reading every rationale through the encoder would take minutes. So each span is read alone, once, and the
agent takes a rationale as the sum of its spans, as it takes a long text as the sum of its windows.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from agr_jax import losses
from agr_jax.core import sampling, spans
from agr_jax.core.arrays import Array
from agr_jax.core.documents import Document
from agr_jax.core.text.texts import width_for
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.inference.spans import shapes_of
from agr_jax.inference.words import SHORT_TEXT
from agr_jax.methods import agr
from agr_jax.models.default.fitting.lessons import Lessons
from agr_jax.models.default.generator import GROWTH, GeneratorWeights, generator_logits
from agr_jax.models.default.head import head_logits
from agr_jax.models.ngrams import length_factor

_STEPS = 200  # On dev queries, twice as many steps gained nothing.
_RATE = 7e-4  # Adam's first rate, which falls to 0.
_DRAWS = 4  # This many spans are tried for each text and step.
_HIDDEN_SIZE = 64
_TOKENS_A_BATCH = 2048  # A batch has about this many places for tokens, in 8 to 32 texts.
_SHARPNESS = 2.0  # This factor on the logits makes the best spans likely, and leaves the others a chance.
_OF_SPARSITY = 2.0  # This weighs Ω's first term, as in AGR.
_OF_CONTINUITY = 0.1  # This weighs its second, which is slight since a span is selected whole anyway.


class PaddedLessons(NamedTuple):
    """N padded texts, each for one target."""

    valid: Any  # [N, T], 1 on the tokens that the encoder read
    places: Any  # [N, T] each token's row in the states
    spans: Any  # [N, T] its span's row in the tables
    starts: Any  # [N, T] where that span starts
    ends: Any  # [N, T]
    sizes: Any  # [N] about how many tokens its rationale will have
    shares: Any  # [N] its target's sparsity
    targets: Any  # [N]
    classes: Any  # [N] the agent's verdict
    logits: Any  # [N, C] the agent's, for the whole text
    empty: Any  # [N, C] the n-grams' logits for no token


class SpanTables(NamedTuple):
    """What the steps look up, for S distinct spans."""

    states: Any  # [tokens, F] standardised
    sums: Any  # [S, F] the encoder's, for each span alone
    ngrams: Any  # [S, C] what each span's n-grams add, before the factor for the length
    head: Any  # what `head_logits` takes
    columns: Any  # [A, C]
    trust: Any  # [A] the blend's weight on the head


def _agent_logits(tables: SpanTables, text: PaddedLessons, masks: Array) -> Array:
    """[K, C] logits from [K, T] masks over one text. Like AGR's agent, it weighs the classes equally."""
    shares = masks / (text.ends - text.starts).clip(1)[None]
    head = head_logits(tables.head, shares @ tables.sums[text.spans])[:, tables.columns[text.targets]]
    ngrams = length_factor(masks.sum(axis=1, keepdims=True)) * (shares @ tables.ngrams[text.spans])
    return tables.trust[text.targets] * head + ngrams + text.empty[None]  # type: ignore[no-any-return]


def _padded(each: Any, width: int) -> np.ndarray:
    return np.stack([np.pad(own, (0, width - len(own))) for own in each])


def _edges(documents: Documents, width: int, by_sentence: bool) -> Any:
    """[N, T] starts and ends of each token's span: a word of a short text, or else a sentence or its part."""
    shapes = [*map(documents.prepared(shapes_of).__getitem__, documents.rows)]
    valid = _padded((np.ones(len(each.words), np.float32) for each in shapes), width)
    breaks = _padded((np.diff(each.sentences, append=-1) != 0 for each in shapes), width)
    longest = np.where(valid.sum(axis=1, keepdims=True) > SHORT_TEXT, agr.SPAN_LENGTH, 1)
    return jax.device_get(jax.jit(spans.sentences)(valid, breaks, width if by_sentence else longest))


def _tabled(agent: Explainer, lessons: Lessons, states: np.ndarray) -> tuple[SpanTables, PaddedLessons]:
    """Reads each distinct span alone. Row 0 of the tables serves the padding and the unread tokens."""
    blend: Any = agent.scorer
    documents, targets, head = lessons.documents, lessons.targets, blend.parts["head"]
    lengths = np.array([*map(len, lessons.states)])
    width = width_for(lengths.max())
    starts, ends = _edges(documents, width, agent.unit == "sentence")
    valid = _padded((~np.isnan(each[:, 0]) for each in lessons.states), width)
    # Each span is listed with its text's query, and so is each text's empty span.
    listed, rows = {((), documents[0].query, 0): 0}, np.zeros(valid.shape, np.int32)
    for row, place in np.argwhere(valid).tolist():
        tokens = documents[row].tokens[starts[row, place] : ends[row, place]]
        rows[row, place] = listed.setdefault((tokens, documents[row].query, targets[row]), len(listed))
    alone = Documents([Document(tokens, query=query) for tokens, query, _ in listed])

    def of_ngrams(texts: Documents, aims: Any, is_shown: bool) -> np.ndarray:
        logits = blend.parts["ngrams"](texts, [mask & is_shown for mask in texts.whole()])
        return (blend.weights["ngrams"][0, :, None] * logits)[np.arange(len(texts)), aims]  # type: ignore[no-any-return]

    aims, sizes = np.transpose([(target, len(tokens)) for tokens, _, target in listed])
    ngrams = (of_ngrams(alone, aims, True) - of_ngrams(alone, aims, False)) / length_factor(sizes)[:, None]
    sums = head.encoder.sums(head.encoder.tokenizer.of(alone))
    trust = blend.weights["head"][0]
    tables = SpanTables(states, sums, np.float32(ngrams), head.placed[0], head.columns, trust)
    shares = np.array(agent.share.sparsities)[targets]
    return tables, PaddedLessons(
        valid=np.float32(valid),
        places=(lengths.cumsum()[:, None] - lengths[:, None] + np.arange(width)) * valid,
        spans=rows,
        starts=starts,
        ends=ends,
        sizes=shares * lengths**GROWTH * lengths.sum() / np.sum(lengths**GROWTH) + 0.5,
        shares=shares,
        targets=targets,
        classes=lessons.classes,
        logits=lessons.logits,
        # A class that the target lacks stays ruled out.
        empty=np.where(lessons.logits < -1e8, lessons.logits, of_ngrams(documents, targets, False)),
    )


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
    read = jax.vmap(partial(_agent_logits, tables))(texts, masks)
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
        gradients = jax.grad(_loss)(params, tables, batch, loss_key, settings)
        updates, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(params, updates), moments), None

    return jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(key, _STEPS))[0][0]


def guided(
    agent: Explainer, lessons: Lessons, linear: np.ndarray, settings: agr.AgrSettings, seed: int
) -> GeneratorWeights:
    """The generator after its steps, from the [F, A] weights of its closed form."""
    states = np.concatenate(lessons.states)
    read = states[~np.isnan(states[:, 0])]
    centre, scale = read.mean(axis=0), read.std() + np.float32(1e-6)
    tables, texts = _tabled(agent, lessons, np.nan_to_num((states - centre) / scale, copy=False))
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
