"""Makes an encoder of word vectors read a query beside each text."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array, Batch
from agr_jax.core.sampling import symmetric
from agr_jax.nn.base import EMBEDDING_GAIN, Encoder

_ROLE_SIZE = 3.0  # The two added numbers are scaled to about half the length of a word's vector.


@dataclass(frozen=True)
class Paired:
    """Wraps an Encoder, so that `inner` reads the text and then the query, which no mask hides.

    Each word's vector gains two numbers: whether it is the query's, and whether it is a word of the text that
    the query has too. The query's words are not marked as found, since that would reveal hidden words.
    """

    inner: Encoder

    @property
    def _reader(self) -> Encoder:
        sizes = self.inner.sizes
        return replace(self.inner, sizes=sizes._replace(vector_size=sizes.vector_size + 2, learned_words=0))

    def initial(self, key: Array) -> dict[str, Any]:
        sizes, weights = self.inner.sizes, self._reader.initial(key)
        if sizes.learned_words:
            shape = sizes.learned_words, sizes.vector_size
            weights["embedding"] = symmetric(0.02)(jax.random.fold_in(key, 1), shape)
        return weights

    def prepare(self, weights: dict[str, Any], batch: Batch, tag: Array | None) -> Any:
        learned = self.inner.sizes.learned_words
        words = EMBEDDING_GAIN * weights["embedding"][batch.tokens] if learned else batch.vectors
        assert batch.pair
        roles = _ROLE_SIZE * jnp.stack([batch.pair.query, batch.pair.shared], axis=-1)
        joined = batch._replace(
            valid=batch.valid + batch.pair.query, vectors=jnp.concatenate([words, roles], -1)
        )
        return self._reader.prepare(weights, joined, tag), batch

    def encode(self, prepared: Any, mask: Array, segments: Array | None) -> Array:
        inner, batch = prepared
        return self._reader.encode(inner, mask * batch.valid + batch.pair.query, segments)

    def pool(self, prepared: Any, mask: Array, valid: Array) -> Array:
        inner, batch = prepared
        return self._reader.pool(inner, mask * valid + batch.pair.query, valid + batch.pair.query)

    def raw_pool(self, prepared: Any, mask: Array, valid: Array) -> Array:
        inner, batch = prepared
        return self._reader.raw_pool(inner, mask * valid + batch.pair.query, valid + batch.pair.query)

    def halves(self) -> tuple[Any, ...]:
        return tuple(map(Paired, self.inner.halves()))
