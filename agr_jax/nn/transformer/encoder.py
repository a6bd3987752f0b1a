"""The transformer's side of the encoder interface."""

from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.core.arrays import PRETRAINED, Array, Batch
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.nn.base import Encoder
from agr_jax.nn.precision import product_dtype
from agr_jax.nn.shards import ROWS, WHOLE, on_each_shard, varying_alike
from agr_jax.nn.transformer import defaults, passages
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.nn.transformer.network import Network, weight_shapes
from agr_jax.nn.transformer.pieces import Pieces
from agr_jax.nn.transformer.pretrained import Pretrained, read_pretrained
from agr_jax.nn.transformer.shown import Shown, shown

_WARM_UP = 0.1  # The learning rate rises over this share of the steps, and then falls.
_LAST_RATE = 0.05  # It starts and ends at this share of its peak.
_WEIGHT_DECAY = 0.01  # This is AdamW's weight decay.
_FAINTEST = 1e-6  # A word with a lower mask counts as hidden, since the gradient divides by the mask.


class _PreparedPieces(NamedTuple):
    weights: dict[str, Any]  # the network's
    pieces: Pieces
    valid: Array
    breaks: Array
    lanes: Array | None
    shifts: Array  # [B, F], for each text's tag
    norm: dict[str, Array]


@dataclass(frozen=True)
class Transformer(Encoder):
    """A pretrained encoder, whose weights are changes to the pretrained ones that a run shares.

    So they start at zero, and weight decay pulls towards the pretrained model. The embeddings never train.
    A word's features are the mean over the pieces that start in it, or else those of the word before it.
    They are zero where it is hidden.

    Attributes:
        half: "lower" or "upper" for only those layers, on top of the embeddings.
    """

    half: str = ""

    pretrained = True

    @classmethod
    def features(cls, settings: EncoderSettings) -> int:
        shape = Architecture(**settings.architecture)
        return max(shape.width, shape.vector_width)

    @classmethod
    def fills_the_cpu(cls) -> bool:
        return True

    @classmethod
    def checked(cls, config: Any) -> Any:
        return defaults.of_model(config)

    @classmethod
    def budgeted(cls, config: Any, token_budget: int, lengths: np.ndarray, paired: bool) -> Any:
        return defaults.of_data(config, token_budget, lengths, paired)

    @classmethod
    def fetch(cls, settings: EncoderSettings) -> Pretrained:
        return read_pretrained(settings.pretrained_model, Architecture(**settings.architecture))

    @classmethod
    def started(cls, arrays: dict[str, Any]) -> Pretrained:
        return Pretrained(**arrays)

    def stepped(
        self, weights: Any, direction: Any, rate: Any, config: Any, progress: Array
    ) -> tuple[Any, Any]:
        """AdamW at --encoder_learning_rate, with a linear warm-up and decay."""
        share = jnp.interp(progress, jnp.array([0, _WARM_UP, 1]), jnp.array([_LAST_RATE, 1, _LAST_RATE]))
        decayed = jax.tree.map(lambda way, weight: way + _WEIGHT_DECAY * weight, direction, weights)
        return config.encoder_learning_rate * share, decayed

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
        weights["norm"] = {name: jnp.zeros(self.features(self.settings)) for name in ("gain", "shift")}
        if self.tags:
            weights["tags"] = 0.1 * jax.random.normal(key, (self.tags, width))
        return weights

    def prepare(self, weights: dict[str, Any], batch: Batch, tag: Array | None) -> _PreparedPieces:
        first = weights[PRETRAINED]
        shifts = jnp.zeros((len(batch.valid), self._shape.width)) if tag is None else weights["tags"][tag]
        own = {"embeddings": first["embeddings"]}
        for name, layers in self._stacks.items():
            own[name] = jax.tree.map(itemgetter(slice(layers.start, layers.stop)), first["layers"])
        if "tuned" in own:
            own["tuned"] = jax.tree.map(jnp.add, own["tuned"], weights["tuned"])
        assert batch.inputs
        return _PreparedPieces(
            own, batch.inputs, batch.valid, batch.breaks, batch.lanes, shifts, weights["norm"]
        )

    def encode(self, prepared: _PreparedPieces, mask: Array, segments: Array | None) -> Array:
        mask = jnp.broadcast_to(mask, prepared.pieces.ids.shape)
        if self.settings.sentences_apart:  # Otherwise each word's features would tell the whole text's label.
            ends = prepared.breaks * (mask >= _FAINTEST)
            segments = ends if segments is None else jnp.maximum(segments, ends)
        seen = _shown(prepared, mask)
        sums = self._sums(prepared, seen, segments, pooled=False)
        if seen.holders is not None:
            sums = jnp.take_along_axis(sums, seen.holders[..., None], axis=1)
        return _normalised(sums, prepared) * mask[..., None]

    def pool(self, prepared: _PreparedPieces, mask: Array, valid: Array) -> Array:
        """The model's own pooling, over all of a text's windows. In a mean, the mask weights each piece."""
        return _normalised(self._sums(prepared, _shown(prepared, mask), None, pooled=True), prepared)

    def raw_pool(self, prepared: _PreparedPieces, mask: Array, valid: Array) -> Array:
        """With nothing hidden and nothing trained, it is the model's own vector of a text."""
        seen, shape = _shown(prepared, mask), self._shape
        sums = self._sums(prepared, seen, None, pooled=True)
        weights = passages.of_pieces(seen.pieces, seen.mask)
        weight, frame = weights.sum(axis=1, keepdims=True), passages.frame_sizes(seen.pieces)[:, None]
        # Folders from before format 3 were trained without the frame in the divisor.
        if prepared.pieces.phrases is None:
            return sums / jnp.maximum(weight, 1)
        count = jnp.count_nonzero(weights, axis=1, keepdims=True)
        windows = jnp.maximum(-(-count // (self.settings.window - frame)), 1)
        weight = jnp.maximum(weight + windows * (frame - shape.unpooled), 1)
        divisors = {"mean": weight, "mean_sqrt_len_tokens": jnp.sqrt(weight)}
        return sums if shape.pooling == "max" else sums / divisors.get(shape.pooling, windows)

    def _sums(self, prepared: _PreparedPieces, seen: Shown, segments: Array | None, pooled: bool) -> Array:
        """Sums of the hidden states: [B, F] for each text, or [B, T, F] for each word."""
        first = min((layers.start for layers in self._stacks.values()), default=0)
        network = Network(self._shape, product_dtype(self.settings), first)
        segments = jnp.broadcast_to(jnp.float32(0 if segments is None else segments), seen.mask.shape)
        of_rows = seen.mask, segments, seen.pieces, prepared.shifts, prepared.lanes
        read = on_each_shard(
            lambda own: passages.sums(network, self.settings.window, pooled, varying_alike(own)),
            passages.Reading(ROWS, ROWS, ROWS, ROWS, ROWS, WHOLE),
        )
        sums = read(passages.Reading(*of_rows, prepared.weights))
        # Dense layers may give a text another width than a word has, so zeros fill up the narrower.
        return jnp.pad(
            sums, [(0, 0)] * (sums.ndim - 1) + [(0, self.features(self.settings) - sums.shape[-1])]
        )


def _shown(prepared: _PreparedPieces, mask: Array) -> Shown:
    pieces = prepared.pieces
    mask = jnp.broadcast_to(jnp.where(mask >= _FAINTEST, jnp.float32(mask), 0), pieces.ids.shape)
    return Shown(pieces, mask, None) if pieces.phrases is None else shown(pieces, mask, prepared.valid)


def _normalised(sums: Array, prepared: _PreparedPieces) -> Array:
    """Layer normalisation, so that every model's features have one size, and a sum equals a mean."""
    return jax.nn.standardize(sums) * (1 + prepared.norm["gain"]) + prepared.norm["shift"]
