"""The transformer's side of the encoder interface."""

from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agr_jax.core.records import PRETRAINED, Array, Batch, Pieces
from agr_jax.encoders.base import Encoder
from agr_jax.encoders.kernel import calls, library
from agr_jax.encoders.kernel.calls import ROWS, WHOLE
from agr_jax.encoders.transformer import native, passages
from agr_jax.encoders.transformer.architecture import Architecture
from agr_jax.encoders.transformer.network import Network, weight_shapes
from agr_jax.settings.groups import EncoderSettings

_FAINTEST = 1e-6  # a word that is shown less is hidden, since its gradient divides by it


class _Prepared(NamedTuple):
    weights: dict[str, Any]  # the network's
    pieces: Pieces
    breaks: Array
    shifts: Array  # [B, F], for each text's tag
    norm: dict[str, Array]


@dataclass(frozen=True)
class Transformer(Encoder):
    """Its weights are the changes to the pretrained ones, which all the encoders of a run share.

    So they start at zero, and weight decay pulls towards the pretrained model. The embeddings never train.
    A word's features are the mean over its pieces, and zero where it is hidden.

    Attributes:
        half: "lower" or "upper" for only those layers, on top of the embeddings.
    """

    half: str = ""

    pretrained = True

    @classmethod
    def features(cls, settings: EncoderSettings) -> int:
        return int(settings.architecture["width"])

    @classmethod
    def skips_padding(cls, settings: EncoderSettings) -> bool:
        return True

    def halves(self) -> tuple[Encoder, Encoder]:
        return replace(self, half="lower"), replace(self, half="upper")

    @property
    def _shape(self) -> Architecture:
        return Architecture(**self.settings.architecture)

    @property
    def _stacks(self) -> dict[str, range]:
        """The layers that it has, under `frozen` and `tuned`, of which one may be absent."""
        every, middle = range(self._shape.layers), -(-self._shape.layers // 2)
        layers = {"": every, "lower": every[:middle], "upper": every[middle:]}[self.half]
        frozen = max(0, self.settings.frozen_layers - layers.start)
        return {
            name: part for name, part in (("frozen", layers[:frozen]), ("tuned", layers[frozen:])) if part
        }

    def initial(self, key: Array) -> dict[str, Any]:
        layers, width, weights = weight_shapes(self._shape)["layers"], self._shape.width, {}
        if tuned := self._stacks.get("tuned"):
            weights["tuned"] = jax.tree.map(lambda leaf: jnp.zeros((len(tuned), *leaf.shape[1:])), layers)
        weights["norm"] = {"gain": jnp.zeros(width), "shift": jnp.zeros(width)}
        if self.tags:
            weights["tags"] = 0.1 * jax.random.normal(key, (self.tags, width))
        return weights

    def prepare(self, weights: dict[str, Any], batch: Batch, tag: Array | None) -> _Prepared:
        first = weights[PRETRAINED]
        shifts = jnp.zeros((len(batch.valid), self._shape.width)) if tag is None else weights["tags"][tag]
        own = {"embeddings": first["embeddings"]}
        for name, layers in self._stacks.items():
            own[name] = jax.tree.map(itemgetter(slice(layers.start, layers.stop)), first["layers"])
        if "tuned" in own:
            own["tuned"] = jax.tree.map(jnp.add, own["tuned"], weights["tuned"])
        assert batch.pieces
        return _Prepared(own, batch.pieces, batch.breaks, shifts, weights["norm"])

    def encode(self, prepared: _Prepared, mask: Array, segments: Array | None) -> Array:
        mask = jnp.broadcast_to(mask, prepared.pieces.ids.shape)
        if self.settings.sentences_apart:  # or every word's features tell the whole text's label
            ends = prepared.breaks * (mask >= _FAINTEST)
            segments = ends if segments is None else jnp.maximum(segments, ends)
        return _normalised(self._sums(prepared, mask, segments, pooled=False), prepared) * mask[..., None]

    def pool(self, prepared: _Prepared, mask: Array, valid: Array) -> Array:
        """The mean over the pieces of all of a text's windows, each weighted by the mask."""
        mask = jnp.broadcast_to(mask, prepared.pieces.ids.shape)
        return _normalised(self._sums(prepared, mask, None, pooled=True), prepared)

    def raw_pool(self, prepared: _Prepared, mask: Array, valid: Array) -> Array:
        mask, owners = jnp.broadcast_to(mask, prepared.pieces.ids.shape), prepared.pieces.owners
        pieces = jnp.sum(jnp.take_along_axis(mask, owners, axis=1), axis=1, keepdims=True, where=owners >= 0)
        return self._sums(prepared, mask, None, pooled=True) / jnp.maximum(pieces, 1)

    def _sums(self, prepared: _Prepared, mask: Array, segments: Array | None, pooled: bool) -> Array:
        """Of the hidden states: [B, F] for each text, or [B, T, F] for each word."""
        stacks = tuple((name, len(layers)) for name, layers in self._stacks.items())
        network, path = Network(self._shape, stacks, jnp.dtype(self.settings.dtype)), _path(self.settings)
        sums = partial(native.sums, path) if path and stacks else passages.sums
        mask = jnp.where(mask >= _FAINTEST, jnp.float32(mask), 0)
        segments = jnp.broadcast_to(jnp.float32(0 if segments is None else segments), mask.shape)
        reading = passages.Reading(mask, segments, prepared.pieces, prepared.shifts, prepared.weights)
        on_device = partial(sums, network, self.settings.window, pooled)
        return calls.on_each_shard(on_device, passages.Reading(ROWS, ROWS, ROWS, ROWS, WHOLE))(reading)

    @classmethod
    def kernel(cls, settings: EncoderSettings) -> tuple[str, str]:
        path = _path(settings)
        return f"native ({path})" if path else "xla", library.slow_path_notice(settings.dtype)


def _path(settings: EncoderSettings) -> str:
    """The kernel's instruction set, or "" where XLA runs."""
    fits = native.can_read(Architecture(**settings.architecture)) and not jax.config.values["jax_enable_x64"]
    return library.instruction_set(settings.dtype) if fits else ""


def _normalised(sums: Array, prepared: _Prepared) -> Array:
    """To unit size, whatever the model. A sum then gives the same as a mean."""
    return jax.nn.standardize(sums) * (1 + prepared.norm["gain"]) + prepared.norm["shift"]
