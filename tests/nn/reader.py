"""An untrained transformer over one text at a time."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np

from agr_jax import Config
from agr_jax.core.arrays import PRETRAINED, Sizes
from agr_jax.core.documents import Document
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.methods import backbone
from agr_jax.nn import with_encoder
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.nn.transformer.pretrained import Pretrained, read_pretrained

NO_WORDS = Vocabulary(["<pad>", "<unk>"], None, 2)


def batch_of(documents, splitter, window=64, width=None):
    """By default it is no wider than the texts ask for."""
    texts = EncodedTexts.encode(documents, NO_WORDS, np.zeros((len(documents), 1)))
    texts = texts if documents[0].query is None else texts.with_queries(documents, NO_WORDS)
    texts = replace(
        texts,
        inputs=Pretrained.inputs(SimpleNamespace(splitter=splitter), documents, texts, Config(window=window)),
    )
    return texts.padded(np.arange(len(texts)), width or texts.extents.max())


class Reader:
    """A text is raw, or a list of tokens."""

    def __init__(self, encoder, **settings):
        self.config = with_encoder(Config(encoder=encoder, **{"frozen_layers": 1} | settings))
        self.shape = Architecture(**self.config.architecture)
        self.pretrained = read_pretrained(self.config.pretrained_model, self.shape)
        self.encoder = encoder = backbone.encoder(self.config, Sizes(2, 1, 4, 0))
        self.weights = encoder.initial(jax.random.key(0)) | {PRETRAINED: self.pretrained.weights}

        def read(weights, batch, mask, segments):
            prepared = encoder.prepare(weights, batch, None)
            return encoder.pool(prepared, mask, batch.valid), encoder.encode(prepared, mask, segments)

        def vectors(weights, batch):
            return encoder.raw_pool(encoder.prepare(weights, batch, None), batch.valid, batch.valid)

        self._read, self._vectors = jax.jit(read), jax.jit(vectors)

    def batch(self, text, query=None, width=160):
        return batch_of([Document.of(text, query)], self.pretrained.splitter, self.config.window, width)

    def vectors(self, texts):
        batch = batch_of([*map(Document.of, texts)], self.pretrained.splitter, self.config.window)
        return np.asarray(self._vectors(self.weights, batch))

    def __call__(self, text, query=None, mask=None, by_sentence=False):
        """The text's features, and its words'."""
        batch = self.batch(text, query)
        shown, length = batch.valid.copy(), int(batch.valid.sum())
        shown[0, :length] = 1 if mask is None else mask
        pooled, words = self._read(self.weights, batch, shown, batch.breaks * by_sentence)
        return np.asarray(pooled[0]), np.asarray(words[0, :length])
