"""The GRU's weights, and its side of the encoder interface."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array, Batch
from agr_jax.core.sampling import symmetric
from agr_jax.encoders.base import EMBEDDING_GAIN, Encoder
from agr_jax.encoders.gru import native, scan
from agr_jax.encoders.gru.states import States
from agr_jax.encoders.kernel import cuda, library
from agr_jax.encoders.precision import product_dtype
from agr_jax.settings.groups import EncoderSettings


class _Prepared(NamedTuple):
    # Of a mask, the tokens after which the state is kept, and whether to pool.
    features: Callable[[Array, Array, bool], Array]
    valid: Array
    gates: scan.Weights
    words: Array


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
        bias = jnp.repeat(weights["bias"][:, :, None], len(words), axis=2)
        if tag is not None:
            # A one-hot input that is the same at every token is a bias for that text.
            bias = bias.at[:, :3].add(weights["tag_input"][:, :, tag])
        gates = scan.Weights(weights["input"], weights["recurrent"], bias)
        arrays = gates, weights["scale"], weights["shift"], words, batch.valid
        path = library.instruction_set(product_dtype(self.settings))
        if path and jnp.result_type(*jax.tree.leaves(arrays)) == jnp.float32:
            return _Prepared(_native(path, *jax.tree.map(jnp.float32, arrays)), batch.valid, gates, words)
        return _Prepared(_on_xla(jnp.dtype(product_dtype(self.settings)), *arrays), batch.valid, gates, words)

    def encode(self, prepared: _Prepared, mask: Array, segments: Array | None) -> Array:
        kept = prepared.valid if segments is None else prepared.valid * (1 - segments)
        return prepared.features(mask, kept, False)

    def pool(self, prepared: _Prepared, mask: Array, valid: Array) -> Array:
        return prepared.features(mask, valid, True)

    def raw_pool(self, prepared: _Prepared, mask: Array, valid: Array) -> Array:
        """On XLA, since the native kernel normalises as it goes."""
        sides = scan.bidirectional(prepared.gates, prepared.words, jnp.dtype(product_dtype(self.settings)))(
            mask, valid
        )
        return jnp.max(jnp.concatenate(sides, axis=-1), axis=0, where=valid.T[..., None] > 0, initial=-1)

    @classmethod
    def kernel(cls, settings: EncoderSettings) -> tuple[str, str]:
        path = "cuda" if cuda.runs(settings.hidden_size) else library.instruction_set(product_dtype(settings))
        notice = library.slow_path_notice(product_dtype(settings))
        notice = notice or cuda.slow_path_notice(settings.hidden_size)
        return f"native ({path})" if path else "xla", notice

    @classmethod
    def skips_padding(cls, settings: EncoderSettings) -> bool:
        return bool(library.instruction_set(product_dtype(settings))) or cuda.runs(settings.hidden_size)


def _on_xla(dtype: Any, gates: scan.Weights, scale: Array, shift: Array, words: Array, valid: Array) -> Any:
    sides = scan.bidirectional(gates, words, dtype)

    def features(mask: Array, kept: Array, pooled: bool) -> Array:
        states = States(sides(mask, kept), scale, shift)
        return states.pooled(valid) if pooled else states.of_tokens()

    return features


def _native(path: str, gates: scan.Weights, scale: Array, shift: Array, words: Array, valid: Array) -> Any:
    projected = native.project(path, valid, words, gates.input)

    def features(mask: Array, kept: Array, pooled: bool) -> Array:
        mask, kept = (jnp.broadcast_to(jnp.float32(x), valid.shape) for x in (mask, kept))
        reading = native.Reading(valid, projected, words, mask, kept, *gates, scale, shift)
        return native.features(path, reading, pooled)

    return features
