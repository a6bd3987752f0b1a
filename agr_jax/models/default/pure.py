"""The whole default model as one pure function of arrays, for `model.agent` and the rewards."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.core.arrays import Array, Params
from agr_jax.core.text.texts import width_for
from agr_jax.inference.blend import Blend
from agr_jax.inference.protocol import Documents
from agr_jax.models.default.head import HeadScorer, head_logits
from agr_jax.models.default.ngrams import EDGE, Ngrams, NgramScorer, candidates, in_buckets
from agr_jax.models.default.passages import Passage
from agr_jax.models.ngrams import length_factor
from agr_jax.nn.precision import reading_precision
from agr_jax.nn.shards import varying_alike
from agr_jax.nn.transformer import passages
from agr_jax.nn.transformer.pieces import Pieces


class DefaultBatch(NamedTuple):
    """Right-padded texts."""

    tokens: Any  # [B, T] int32, the id of each token's first piece
    valid: Any  # [B, T] float32
    inputs: Pieces  # what the encoder reads
    pieces: Any  # [B, T] int32, all of a text's pieces, which the n-grams read
    owners: Any  # [B, T] int32, the token in which each of those starts; -1 on padding
    of_queries: Any  # [B, K] the n-grams' logits for the query
    columns: Any  # [C] the target's classes, among those of all targets
    blend: Any  # [2] the target's weights on the head and on the n-grams


def _ngram_logits(model: Ngrams, pieces: Array, shown: Array) -> Array:
    """[K] logits from one text's pieces and how much of each is shown. Hidden pieces leave no gap."""
    order, count = jnp.argsort(shown <= 0, stable=True), jnp.count_nonzero(shown > 0)
    is_shown = jnp.arange(len(pieces)) < count
    ids = jnp.pad(jnp.where(is_shown, pieces[order], EDGE), 1, constant_values=EDGE)
    weights = jnp.pad(jnp.where(is_shown, shown[order], 1), 1, constant_values=1)
    places, shares = [], []
    for size, (rows, is_run, buckets) in enumerate(candidates(ids, int(model.longest)), 1):
        of_pieces = jnp.stack([weights[step:][: len(rows)] for step in range(size)])
        places.append(model.places(buckets))
        shares.append((is_run & (rows == 0)) * of_pieces.prod(axis=0))  # Later rows are padding.
    place, share = jnp.concatenate(places), jnp.concatenate(shares)
    # A run counts once, however often the text has it.
    present = jnp.sort(jnp.where(share > 0, place, -1))
    times = jnp.searchsorted(present, place, "right") - jnp.searchsorted(present, place)
    summed = jnp.matmul(share / jnp.maximum(times, 1), model.weights[place], precision="highest")
    return length_factor(shown.sum()) * summed + model.bias  # type: ignore[no-any-return]


class PureDefault:
    """The default model as `params` and `apply`.

    It agrees with `predict_proba`, except that hiding a token never changes how its neighbours are split.
    """

    def __init__(self, blend: Blend) -> None:
        head, ngrams = blend.parts["head"], blend.parts["ngrams"]
        assert isinstance(head, HeadScorer) and isinstance(ngrams, NgramScorer)
        self._head, self._ngrams, self._weights = head, ngrams.model, blend.weights

    @property
    def params(self) -> Params:
        model = self._ngrams
        ngrams = {"buckets": model.buckets, "weights": model.weights[0], "bias": model.bias[0]}
        return {"encoder": self._head.encoder.placed, "head": self._head.placed[0], "ngrams": ngrams}

    def apply(self, params: Params, batch: DefaultBatch, mask: Array | None = None) -> Array:
        """[B, C] logits that weigh the classes equally."""
        mask, encoder = (
            jnp.asarray(batch.valid if mask is None else mask * batch.valid, float),
            self._head.encoder,
        )
        shifts = jnp.zeros((len(mask), encoder.network.shape.width))
        reading = varying_alike(
            passages.Reading(mask, 0 * mask, batch.inputs, shifts, None, params["encoder"])
        )
        with reading_precision(encoder.settings):
            sums = passages.sums(encoder.network, encoder.settings.window, True, reading, adds_maxima=True)
        shown = passages.of_pieces(batch.inputs._replace(owners=batch.owners), mask)
        ngrams = Ngrams(**params["ngrams"], longest=self._ngrams.longest)
        linear = jax.vmap(partial(_ngram_logits, ngrams))(batch.pieces, shown) + batch.of_queries
        logits = batch.blend[0] * head_logits(params["head"], sums) + batch.blend[1] * linear
        return logits[:, batch.columns]  # type: ignore[no-any-return]

    def batch(self, documents: Documents, target: int) -> DefaultBatch:
        encoder, model, count = self._head.encoder, self._ngrams, len(documents)
        encoded, splitter = encoder.tokenizer.of(documents), encoder.tokenizer.splitter
        windows: list[list[Passage]] = [[] for _ in documents]
        for passage in encoder.passages(encoded):
            windows[passage.row].append(passage)
        lengths = np.array([len(each.tokens) for each in documents], int)
        needs = (sum(each.size for each in own) for own in windows)
        width = width_for(max([1, *lengths, *encoded.lengths, *needs]))
        tokens, pieces, read = np.zeros((3, count, width), np.int32)
        owners, read_owners, frames = np.full((3, count, width), -1, np.int32)
        each = encoded.texts, encoder.tokenizer.owners_of(documents), windows
        for row, (ids, whose, own) in enumerate(zip(*each, strict=True)):
            tokens[row, whose[::-1]], pieces[row, : len(ids)], owners[row, : len(ids)] = ids[::-1], ids, whose
            places = np.concatenate([passage.places for passage in own])  # The network cuts passages again.
            read[row, : len(places)], read_owners[row, : len(places)] = ids[places], whose[places]
            frame = [*own[0].before, *own[0].after]
            frames[row, : len(frame)] = frame
        read[read >= splitter.size] = frames[frames >= splitter.size] = splitter.unknown
        kinds = np.full(count, splitter.second_kind * encoder.tokenizer.paired, np.int32)
        of_queries = np.zeros((count, model.bias.shape[1]), np.float32)
        if encoded.queries:
            of_queries = model.known(in_buckets(encoded.queries, int(model.longest), 1)) @ model.weights[0]
        return DefaultBatch(
            tokens=tokens,
            valid=np.float32(np.arange(width) < lengths[:, None]),
            inputs=Pieces(read, read_owners, frames, kinds, np.full(count, len(splitter.closing), np.int32)),
            pieces=pieces,
            owners=owners,
            of_queries=of_queries,
            columns=np.unique(self._head.columns[target]),
            blend=np.array([self._weights[name][0, target] for name in ("head", "ngrams")], np.float32),
        )
