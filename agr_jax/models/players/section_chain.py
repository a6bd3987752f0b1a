"""A linear-chain CRF over words, in which the targets and some "none" states compete for each token.

A target is predicted from the words that it wins *and* from the other targets' labels, so a verdict that all
of them share earns nothing. Two more terms prefer sections that keep to their own vocabulary, and that are of
like size.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from agr_jax.core import program_cache
from agr_jax.core.arrays import Array
from agr_jax.core.text.texts import EncodedTexts, width_for

_FEWEST_STATES = 6  # A single "none" state could not stand for all else that a text speaks of.
_TEXTS_A_BATCH = 128  # texts drawn at random for each training step
_LONGEST = 192  # tokens of each text that training reads
_LEARNING_RATE = 0.01  # AdamW's rate, which `_GAINS` scales for each kind of weight
_WEIGHT_DECAY = 0.05  # AdamW's weight decay
_AVERAGING = 0.98  # the decay of the weights' moving average, and of the counts of words won
# Each kind of weight is its parameter times this gain, which sets how fast Adam moves it.
_GAINS = {
    "claims": 0.2,  # [words, S]: how strongly each state claims each word
    "openings": 1.5,  # [words, S]: how readily a word opens a section of each state
    "votes": 1.5,  # [words, A, C]: what a word says for each class of the target that wins it
    "bias": 0.1,  # [S]: each state's claim on any word
    "order": 10.0,  # [S, S]: how readily one state follows another
    "others": 0.5,  # [A, C, A, C]: what one target's label says for another's classes
    "classes": 0.5,  # [A, C]: each class's bias
}
_WORD_DROPOUT = 0.3  # the share of the tokens whose claims are hidden in a training step
_SWITCH_COST = 6.0  # the cost of changing state within a sentence, less the word's `openings` weight
_BALANCE = 0.5  # the weight of the term that prefers sections of like size
_COHERENCE = 0.6  # the weight of the term that prefers sections that keep to their own vocabulary
_CONTINUITY = 1.0  # the weight of the term that counts changes of state within sentences
_FIRST_COUNTS = 100  # steps in which the states' vocabularies are counted, but not yet used in the loss
_PRIOR_COUNT = 3000.0  # Each state's vocabulary is smoothed with this many tokens of the whole corpus.
_LEAST_DIVISOR = 2.5  # The labels' loss is divided by max(A, this), or a lone label would drown the rest.
_VOTES_PRIOR = 0.2  # the weight of the Gaussian prior on `votes`


def _marginals(claims: Array, entering: Array, order: Array, valid: Array) -> Array:
    """Returns each token's [B, T, S] probabilities of the S states, by the forward-backward algorithm.

    Staying in a state weighs 1, and going from i to j at token t weighs order[i, j] · entering[t, j].
    """
    # The arrays are made [T, S, B], so that each product runs over whole vectors of B.
    emitted = jnp.exp((claims - claims.max(axis=-1, keepdims=True)) * valid[..., None]).transpose(1, 2, 0)
    entering = (entering * valid[..., None]).transpose(1, 2, 0)
    order = (order * (1 - jnp.eye(len(order))))[..., None]

    def forward(before: Array, token: tuple[Array, Array]) -> tuple[Array, Array]:
        here = (before + token[1] * (order * before[:, None]).sum(axis=0)) * token[0]
        return (here / here.sum(axis=0),) * 2

    def backward(after: Array, token: tuple[Array, Array]) -> tuple[Array, Array]:
        here = after * token[0]
        before = here + (order * (here * token[1])).sum(axis=1)
        return before / before.sum(axis=0), after

    start, tokens = jnp.ones_like(emitted[0]), (emitted, entering)
    both = jax.lax.scan(forward, start, tokens)[1] * jax.lax.scan(backward, start, tokens, reverse=True)[1]
    return (both / both.sum(axis=1, keepdims=True)).transpose(2, 0, 1) * valid[..., None]


@jax.jit
def _shares(weights: dict[str, Array], words: Array, valid: Array, breaks: Array, shown: Any = 1.0) -> Array:
    after_break = jnp.pad(breaks, ((0, 0), (1, 0)))[:, :-1, None]
    entering = jnp.where(after_break > 0, 1, jnp.exp(weights["openings"][words] - _SWITCH_COST))
    claims = weights["claims"][words] * shown + weights["bias"]
    return _marginals(claims, entering, jnp.exp(weights["order"]), valid)


def _scaled(params: dict[str, Any]) -> dict[str, Any]:
    return {name: _GAINS[name] * values for name, values in params.items()}


class _Rows(NamedTuple):
    words: Array  # [B, T]
    valid: Array
    breaks: Array
    labels: Any  # [B, A]
    weights: Any  # [B, A]: they make every class count the same, and are 0 for an unknown label


def _loss(
    params: dict[str, Array], rows: _Rows, typical: Array, key: Array, texts: Array
) -> tuple[Array, Array]:
    weights, (words, valid, breaks, labels, _) = _scaled(params), rows
    shown = jax.random.bernoulli(key, 1 - _WORD_DROPOUT, (*words.shape, 1))
    shares = _shares(weights, words, valid, breaks, shown)
    targets, classes = weights["classes"].shape
    won, sizes = shares[..., :targets], shares.sum(axis=1)
    votes = jnp.einsum("bta,btac->bac", won, weights["votes"][words]) / jnp.sqrt(sizes[:, :targets, None] + 5)
    given = jax.nn.one_hot(labels, classes)
    others = jnp.einsum(
        "bik,ikac,ia->bac", 2 * given - given.max(-1, keepdims=True), weights["others"], 1 - jnp.eye(targets)
    )
    surprise = optax.softmax_cross_entropy(votes + others + weights["classes"], given)
    imbalance = jnp.abs(sizes[:, :-1] / valid.sum(axis=1, keepdims=True).clip(1) - 1 / sizes.shape[1])
    switches = jnp.abs(jnp.diff(shares, axis=1)).sum(axis=-1) * valid[:, 1:] * (1 - breaks[:, :-1])
    of_tokens = _CONTINUITY * switches.sum() - _COHERENCE * jnp.sum(shares * typical[words])
    # Without the prior, the votes would learn a few texts' labels by heart, from any section.
    prior = _VOTES_PRIOR * jnp.sum(weights["votes"] ** 2) / texts
    of_labels = (jnp.sum(rows.weights * surprise, axis=1).mean() + prior) / max(targets, _LEAST_DIVISOR)
    return of_labels + _BALANCE * imbalance.mean() + of_tokens / valid.sum(), shares


_OPTIMIZER = optax.chain(
    optax.clip_by_global_norm(1.0), optax.adamw(_LEARNING_RATE, eps=1e-5, weight_decay=_WEIGHT_DECAY)
)


@jax.jit
def _step(state: Any, rows: _Rows, frequencies: Array, anchors: Array, step: Array, texts: Array) -> Any:
    """Takes one training step. `counts` in the state says how often each state has lately won each word."""
    params, average, moments, counts = state
    typical = jnp.log((counts / frequencies[:, None] + _PRIOR_COUNT) / (counts.sum(axis=0) + _PRIOR_COUNT))
    gradients, shares = jax.grad(_loss, has_aux=True)(
        params, rows, typical * (step > _FIRST_COUNTS) + anchors, jax.random.key(step), texts
    )
    updates, moments = _OPTIMIZER.update(gradients, moments, params)
    params = optax.apply_updates(params, updates)
    average = optax.incremental_update(params, average, 1 - jnp.minimum(_AVERAGING, step / (step + 10)))
    return params, average, moments, (_AVERAGING * counts).at[rows.words].add(shares)


def _class_weights(label: np.ndarray) -> np.ndarray:
    counts = np.bincount(label[label >= 0])
    return np.append(len(label) / (len(counts) * counts), 0).astype(np.float32)[label]


def fit(texts: EncodedTexts, classes: int, anchors: np.ndarray, steps: int) -> dict[str, np.ndarray]:
    """Trains the chain. `anchors` are [words, A]: a target's reward for winning a word, beside the labels."""
    words, targets = anchors.shape
    states = max(targets + 1, _FEWEST_STATES)
    shapes = {
        **dict.fromkeys(("claims", "openings"), (words, states)),
        "bias": (states,),
        "order": (states, states),
        "votes": (words, targets, classes),
        "others": (targets, classes, targets, classes),
        "classes": (targets, classes),
    }
    params = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    state = params, params, _OPTIMIZER.init(params), np.zeros((words, states), np.float32)
    frequencies = np.float32((np.bincount(texts.tokens, minlength=words) + 0.1) / len(texts.tokens))
    anchors = np.pad(anchors.astype(np.float32), ((0, 0), (0, states - targets)))
    balance = np.stack([_class_weights(label) for label in texts.labels.T], axis=1)
    width, random = min(width_for(texts.lengths.max()), _LONGEST), np.random.default_rng(0)
    texts = replace(texts, lengths=texts.lengths.clip(max=width))
    for step in range(steps):
        rows = random.integers(len(texts), size=_TEXTS_A_BATCH)
        batch = texts.padded(rows, width)
        drawn = _Rows(batch.tokens, batch.valid, batch.breaks, texts.labels[rows], balance[rows])
        state = _step(state, drawn, frequencies, anchors, step, len(texts))
    weights = jax.device_get(_scaled(state[1]))
    return {name: weights[name] for name in ("claims", "openings", "bias", "order")}


@program_cache.borrowed()
def won(weights: dict[str, np.ndarray], texts: EncodedTexts, targets: int) -> np.ndarray:
    """Returns each target's probability of winning each token, as [tokens, A]."""
    found = np.zeros((len(texts.tokens), targets), np.float32)
    widths = np.maximum(64, 4 ** np.ceil(np.log2(texts.lengths.clip(1)) / 2).astype(int))
    for width in np.unique(widths).tolist():
        members, size = np.flatnonzero(widths == width), max(1, 4096 // width)
        for rows in np.split(members, range(size, len(members), size)):
            batch = texts.padded(np.resize(rows, size), width)
            shares = np.asarray(_shares(weights, batch.tokens, batch.valid, batch.breaks))
            valid = batch.valid[: len(rows)] > 0
            places = texts.starts[rows, None] + np.arange(width)
            found[places[valid]] = shares[: len(rows), :, :targets][valid]
    return found
