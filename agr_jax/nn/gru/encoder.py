"""The GRU's weights, and its side of the encoder interface."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from agr_jax.core.arrays import DATA_AXIS, Array, Batch
from agr_jax.core.sampling import symmetric
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.nn.base import EMBEDDING_GAIN, Encoder
from agr_jax.nn.gru import scan
from agr_jax.nn.lanes import Layout
from agr_jax.nn.precision import product_dtype
from agr_jax.nn.shards import ROWS, WHOLE, on_each_shard, varying_alike

_EPSILON = 1e-5
_ROUNDING = 1e-6  # XLA may compute a value twice, and round it differently each time.
_BY_LANE = PartitionSpec(None, None, None, DATA_AXIS)


class _PreparedWords(NamedTuple):
    """What all readings of a batch share, whatever their masks."""

    cell: dict[str, Array]  # the fields of `scan.Inputs` that are the same for every text
    norm: tuple[Array, Array]  # LayerNorm's scale and shift
    words: Array  # as in `scan.Inputs`
    lanes: Array | None
    valid: Array


_SPLIT = _PreparedWords._make([WHOLE, WHOLE, _BY_LANE, ROWS, ROWS])


class _Declared(nn.Module):
    """Draws weights as linen does, each from a key of its own."""

    @nn.compact
    def __call__(self, weights: dict[str, Any]) -> None:
        for name, (initializer, shape) in weights.items():
            self.param(name, initializer, shape)


class Gru(Encoder):
    """Reads frozen vectors, or an embedding of its own. A hidden word is a vector of zeros."""

    @classmethod
    def features(cls, settings: EncoderSettings) -> int:
        return 2 * settings.hidden_size

    def initial(self, key: Array) -> dict[str, Any]:
        size, hidden = self.sizes.vector_size, self.settings.hidden_size
        uniform = symmetric(hidden**-0.5)
        weights = {
            "input": (uniform, (2, 3, size, hidden)),
            "recurrent": (uniform, (2, 3, hidden, hidden)),
            "bias": (uniform, (2, 4, hidden)),
            "scale": (nn.initializers.ones, (2 * hidden,)),
            "shift": (nn.initializers.zeros, (2 * hidden,)),
        }
        if self.sizes.learned_words:
            weights["embedding"] = symmetric(0.02), (self.sizes.learned_words, size)
        if self.tags:
            weights["tag_input"] = uniform, (2, 3, self.tags, hidden)
        return dict(_Declared().init(key, weights)["params"])

    def prepare(self, weights: dict[str, Any], batch: Batch, tag: Array | None) -> _PreparedWords:
        learned = self.sizes.learned_words
        words = EMBEDDING_GAIN * weights["embedding"][batch.tokens] if learned else batch.vectors
        # The biases and a text's tag are read as further features of each word, which no mask hides.
        constant, kernels = jnp.ones((len(words), 1)), [weights["input"], weights["bias"][:, :3, None]]
        if tag is not None:
            constant = jnp.concatenate([constant, jax.nn.one_hot(tag, self.tags)], axis=1)
            kernels.append(weights["tag_input"])
        kernel = _by_gate(jnp.concatenate(kernels, axis=2))
        cell = {
            "input": kernel,
            "recurrent": _by_gate(weights["recurrent"]),
            "memory_bias": weights["bias"][:, 3, :, None],
            "maskable": (jnp.arange(kernel.shape[-1]) < words.shape[-1]).astype(kernel.dtype)[None, :, None],
        }
        laid = on_each_shard(_laid, ROWS, ROWS, ROWS, result=_BY_LANE)(words, constant, batch.lanes)
        norm = weights["scale"], weights["shift"]
        return _PreparedWords(cell, norm, laid.astype(kernel.dtype), batch.lanes, batch.valid)

    def encode(self, prepared: _PreparedWords, mask: Array, segments: Array | None) -> Array:
        kept = prepared.valid if segments is None else prepared.valid * (1 - segments)
        return self._read(_of_tokens, prepared, mask, kept)

    def pool(self, prepared: _PreparedWords, mask: Array, valid: Array) -> Array:
        return self._read(_pooled, prepared, mask, valid)

    def raw_pool(self, prepared: _PreparedWords, mask: Array, valid: Array) -> Array:
        return self._read(_raw_pooled, prepared, mask, valid)

    def _read(self, reading: Callable[..., Array], prepared: _PreparedWords, *of_tokens: Array) -> Array:
        reading = on_each_shard(partial(reading, product_dtype(self.settings)), _SPLIT, ROWS, ROWS)
        return reading(prepared, *(jnp.broadcast_to(each, prepared.valid.shape) for each in of_tokens))


def _by_gate(weights: Array) -> Array:
    """[2, 3H, N], from weights of [2, 3, N, H]."""
    return weights.mT.reshape(2, -1, weights.shape[2])


def _layout(lanes: Array | None, shape: tuple[int, ...]) -> Layout:
    steps = shape[1] if lanes is None else lanes.shape[1]
    return Layout.of(lanes, shape, empty_steps=-steps % scan.chunk_length(steps))


def _for_the_scan(layout: Layout, *parts: Array) -> Array:
    """[S, 2, N, L], from some [B, T, ...] that have N features in all."""
    values = jnp.concatenate([layout.packed(part).mT for part in parts], axis=1)
    return jnp.stack([values, values[::-1]], axis=1)


def _laid(words: Array, constant: Array, lanes: Array | None) -> Array:
    repeated = jnp.broadcast_to(constant[:, None], (*words.shape[:2], constant.shape[1]))
    return _for_the_scan(_layout(lanes, words.shape[:2]), words, repeated)


def _states(dtype: str, prepared: _PreparedWords, mask: Array, kept: Array) -> tuple[Array, Layout]:
    """[S, 2, H, L], before LayerNorm."""
    layout = _layout(prepared.lanes, mask.shape)
    mask, kept = (_for_the_scan(layout, x.astype(prepared.words.dtype)[..., None]) for x in (mask, kept))
    inputs = scan.Inputs(**prepared.cell, words=prepared.words, mask=mask, kept=kept)
    return scan.states(dtype, varying_alike(inputs)), layout


def _statistics(states: Array) -> tuple[Array, Array]:
    """[S, 2, 1, L]: LayerNorm's mean over both directions' features, and one over their deviation."""

    def mean(values: Array) -> Array:
        halves = values.mean(axis=2, keepdims=True)
        return (halves + halves[::-1, ::-1]) / 2

    centre = mean(states)
    return centre, jax.lax.rsqrt(jnp.maximum(mean(states * states) - centre * centre, 0) + _EPSILON)


def _by_slot(values: Array) -> Array:
    """[S, L, 2H], from [S, 2, H, L]."""
    return jnp.concatenate([values[:, 0].mT, values[::-1, 1].mT], axis=-1)


@partial(jax.jit, static_argnums=0)
def _of_tokens(dtype: str, prepared: _PreparedWords, mask: Array, kept: Array) -> Array:
    states, layout = _states(dtype, prepared, mask, kept)
    (mean, gain), (scale, shift) = _statistics(states), (each.reshape(1, 2, -1, 1) for each in prepared.norm)
    return layout.unpacked(_by_slot((states - mean) * gain * scale + shift))


def _best_slots(values: Array, layout: Layout, valid: Array) -> Array:
    """[B, F]: for each feature, the first slot at which a text's [S, L, F] values are highest."""
    (texts, width), values = valid.shape, jax.lax.stop_gradient(values).reshape(-1, values.shape[-1])
    text, place = jnp.divmod(layout.tokens.ravel(), width)
    text = jnp.where(layout.packed(valid).ravel() > 0, text, texts)  # One more text takes the empty slots.
    highest = jax.ops.segment_max(values, text, texts + 1, mode="clip").at[text].get(mode="clip")
    places = jnp.where(
        values < highest - _ROUNDING * (1 + jnp.abs(highest)), jnp.inf, place[:, None].astype(values.dtype)
    )
    first = jax.ops.segment_min(places, text, texts + 1, mode="clip")[:-1]
    return jnp.take_along_axis(layout.slots, first.astype(int), axis=1, mode="clip")


def _at_slots(values: Array, slots: Array) -> Array:
    """[B, 2H], from [S, 2, H, L] values and a slot for each feature. One value may stand for all H."""
    step, lane = jnp.divmod(slots, values.shape[-1])
    direction, feature = jnp.divmod(jnp.arange(slots.shape[1])[None], slots.shape[1] // 2)
    step = jnp.where(direction, len(values) - 1 - step, step)
    return values.at[step, direction, feature, lane].get(mode="clip")


@partial(jax.jit, static_argnums=0)
def _pooled(dtype: str, prepared: _PreparedWords, mask: Array, valid: Array) -> Array:
    """The maximum of `_of_tokens`. Only the slots that hold it are differentiated."""
    states, layout = _states(dtype, prepared, mask, valid)
    (mean, gain), (scale, shift) = _statistics(states), prepared.norm
    signs = jnp.where(scale < 0, -1, 1).reshape(1, 2, -1, 1)
    slots = _best_slots(_by_slot((states - mean) * gain * signs), layout, valid)
    best = (_at_slots(states, slots) - _at_slots(mean, slots)) * _at_slots(gain, slots)
    return jnp.where(valid.any(axis=1, keepdims=True), best * scale[None] + shift[None], 0)


@partial(jax.jit, static_argnums=0)
def _raw_pooled(dtype: str, prepared: _PreparedWords, mask: Array, valid: Array) -> Array:
    states, layout = _states(dtype, prepared, mask, valid)
    best = _at_slots(states, _best_slots(_by_slot(states), layout, valid))
    return jnp.where(valid.any(axis=1, keepdims=True), best, -1)
