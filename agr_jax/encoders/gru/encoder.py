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
from agr_jax.encoders.base import EMBEDDING_GAIN, Encoder
from agr_jax.encoders.gru import scan
from agr_jax.encoders.lanes import Layout
from agr_jax.encoders.precision import product_dtype
from agr_jax.encoders.shards import ROWS, WHOLE, on_each_shard, varying_alike
from agr_jax.settings.groups import EncoderSettings

_EPSILON = 1e-5
_BY_LANE = PartitionSpec(None, None, DATA_AXIS)


class _Prepared(NamedTuple):
    """A mask only scales the words' product with the input weights, so all readings of a batch share that."""

    weights: dict[str, Array]
    projected: Array  # [2, S, L, 3H]
    lanes: Array | None
    valid: Array
    tag: Array | None


_SPLIT = _Prepared._make([WHOLE, _BY_LANE, ROWS, ROWS, ROWS])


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

    def prepare(self, weights: dict[str, Any], batch: Batch, tag: Array | None) -> _Prepared:
        learned = self.sizes.learned_words
        words = EMBEDDING_GAIN * weights["embedding"][batch.tokens] if learned else batch.vectors
        on_device = partial(_projected, product_dtype(self.settings))
        project = on_each_shard(on_device, WHOLE, ROWS, ROWS, result=_BY_LANE)
        own = {name: weights[name] for name in weights.keys() - {"embedding", "input"}}
        return _Prepared(own, project(weights["input"], words, batch.lanes), batch.lanes, batch.valid, tag)

    def encode(self, prepared: _Prepared, mask: Array, segments: Array | None) -> Array:
        kept = prepared.valid if segments is None else prepared.valid * (1 - segments)
        return self._read(_of_tokens, prepared, mask, kept)

    def pool(self, prepared: _Prepared, mask: Array, valid: Array) -> Array:
        return self._read(_pooled, prepared, mask, valid)

    def raw_pool(self, prepared: _Prepared, mask: Array, valid: Array) -> Array:
        return self._read(_raw_pooled, prepared, mask, valid)

    def _read(self, reading: Callable[..., Array], prepared: _Prepared, *of_tokens: Array) -> Array:
        reading = on_each_shard(partial(reading, product_dtype(self.settings)), _SPLIT, ROWS, ROWS)
        return reading(prepared, *(jnp.broadcast_to(each, prepared.valid.shape) for each in of_tokens))


def _both_ways(values: Array) -> Array:
    return jnp.stack([values, values[::-1]])


def _side_by_side(gates: Array) -> Array:
    """[2, N, 3H], from weights of [2, 3, N, H]."""
    return gates.swapaxes(1, 2).reshape(2, gates.shape[2], -1)


def _projected(dtype: str, kernel: Array, words: Array, lanes: Array | None) -> Array:
    words = _both_ways(Layout.of(lanes, words.shape[:2]).packed(words))
    return scan.projected(dtype, *varying_alike((words.astype(kernel.dtype), _side_by_side(kernel))))


def _states(dtype: str, prepared: _Prepared, mask: Array, kept: Array) -> tuple[Array, Layout]:
    """[S, L, 2H], before LayerNorm."""
    weights, layout = prepared.weights, Layout.of(prepared.lanes, mask.shape)
    bias = weights["bias"][:, :3].reshape(2, 1, 1, -1)
    if prepared.tag is not None:  # A one-hot input that is the same at every token is a bias for that text.
        tags = _both_ways(layout.packed(jnp.broadcast_to(prepared.tag[:, None], mask.shape)))
        bias += jax.vmap(lambda table, own: table[own])(_side_by_side(weights["tag_input"]), tags)
    mask, kept = (_both_ways(layout.packed(x.astype(bias.dtype)))[..., None] for x in (mask, kept))
    recurrent, memory_bias = _side_by_side(weights["recurrent"]), weights["bias"][:, 3:]
    inputs = scan.Inputs(recurrent, memory_bias, bias, prepared.projected, mask, kept)
    forwards, backwards = scan.states(dtype, varying_alike(inputs))
    return jnp.concatenate([forwards, backwards[::-1]], axis=-1), layout


def _statistics(states: Array) -> tuple[Array, Array]:
    """LayerNorm's mean of each slot's features, and one over their deviation."""
    mean, square = states.mean(axis=-1, keepdims=True), jnp.mean(states * states, axis=-1, keepdims=True)
    return mean, jax.lax.rsqrt(jnp.maximum(square - mean * mean, 0) + _EPSILON)


@partial(jax.jit, static_argnums=0)
def _of_tokens(dtype: str, prepared: _Prepared, mask: Array, kept: Array) -> Array:
    states, layout = _states(dtype, prepared, mask, kept)
    (mean, gain), weights = _statistics(states), prepared.weights
    return layout.unpacked(
        (states - mean) * gain * weights["scale"][None, None] + weights["shift"][None, None]
    )


def _best_slots(values: Array, layout: Layout, valid: Array) -> Array:
    """[B, F]: for each feature, the first slot at which a text's [S, L, F] values are highest."""
    values = jnp.where(valid[..., None] > 0, layout.unpacked(jax.lax.stop_gradient(values)), -jnp.inf)
    # Two maxima, since XLA does not vectorise an argmax on a CPU.
    earliness = -jnp.arange(valid.shape[1], dtype=values.dtype)[None, :, None]
    first = -jnp.where(values < values.max(axis=1, keepdims=True), -jnp.inf, earliness).max(axis=1)
    return jnp.take_along_axis(layout.slots, first.astype(int), axis=1, mode="clip")


def _at_slots(values: Array, slots: Array) -> Array:
    return jnp.take_along_axis(values.reshape(-1, values.shape[-1]), slots, axis=0, mode="clip")


@partial(jax.jit, static_argnums=0)
def _pooled(dtype: str, prepared: _Prepared, mask: Array, valid: Array) -> Array:
    """The maximum of `_of_tokens`. Only the slots that hold it are differentiated."""
    states, layout = _states(dtype, prepared, mask, valid)
    (mean, gain), scale, shift = _statistics(states), prepared.weights["scale"], prepared.weights["shift"]
    slots = _best_slots((states - mean) * gain * jnp.where(scale < 0, -1, 1)[None, None], layout, valid)
    best = (_at_slots(states, slots) - _at_slots(mean, slots)) * _at_slots(gain, slots)
    return jnp.where(valid.any(axis=1, keepdims=True), best * scale[None] + shift[None], 0)


@partial(jax.jit, static_argnums=0)
def _raw_pooled(dtype: str, prepared: _Prepared, mask: Array, valid: Array) -> Array:
    states, layout = _states(dtype, prepared, mask, valid)
    best = _at_slots(states, _best_slots(states, layout, valid))
    return jnp.where(valid.any(axis=1, keepdims=True), best, -1)
