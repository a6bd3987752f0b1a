"""An encoder with nothing of the GRU in it: each word's features depend on that word alone."""

import jax
import jax.numpy as jnp

from agr_jax.methods import Encoder


class Bag(Encoder):
    @classmethod
    def features(cls, settings):
        return settings.hidden_size + 1

    def initial(self, key):
        rows = self.sizes.learned_words or self.sizes.vector_size
        table = jax.random.normal(key, (rows + self.tags, self.features(self.settings))) / 3
        return {"table": table[:rows]} | ({"tags": table[rows:]} if self.tags else {})

    def prepare(self, weights, batch, tag):
        table = weights["table"]
        words = table[batch.tokens] if self.sizes.learned_words else batch.vectors @ table
        return words, 0 if tag is None else weights["tags"][tag][:, None]

    def encode(self, prepared, mask, segments):
        words, told = prepared
        return jnp.tanh(mask[..., None] * words + told)
