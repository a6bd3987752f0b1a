"""A text's words, as far as its pieces show them. Arrays by word are as wide as those by piece."""

import numpy as np

from agr_jax.models.default.ngrams import MIXER, PRIME
from agr_jax.store.onnx.encoder import GraphTexts
from agr_jax.store.onnx.graph import Value, arange, constant, op, several, where


class GraphWords:
    """The words of a batch of texts. `openers` says by id whether a piece begins a word."""

    def __init__(self, texts: GraphTexts, openers: np.ndarray) -> None:
        self.texts, positions = texts, arange(texts.ids.size(1))
        self.is_piece = positions < texts.lengths[:, None]
        self.begins = ~(~constant(openers)[texts.ids] & (positions > 0)) & self.is_piece
        self.owners = (op("CumSum", self.begins.ints(), 1) - 1).at_least(0)
        self.sizes = self.summed(self.is_piece.ints())
        self.starts, self.is_word = op("CumSum", self.sizes, 1, exclusive=1), self.sizes > 0
        mixed = (texts.ids * 256 + positions - self.starts.take(self.owners) + 1) * MIXER % PRIME
        for _ in range(2):
            mixed = (mixed * mixed + MIXER) % PRIME
        self.keys = self.summed(mixed * self.is_piece.ints())  # equal for equal words, and 0 on padding

    def summed(self, of_pieces: Value) -> Value:
        return op("CastLike", self.owners * 0, of_pieces).add_at(self.owners, of_pieces)

    def shared_out(self, of_words: Value) -> Value:
        """Shares each word's value equally among its pieces."""
        return (of_words / self.sizes.at_least(1).floats()).take(self.owners) * self.is_piece.floats()

    def distinct(self, wanted: Value) -> tuple[GraphTexts, Value]:
        """The empty text and then each wanted word once; and the place of every word among those."""
        ids, sizes = self.texts.ids, self.sizes * wanted.ints()
        _, firsts, places = several(3, "Unique", where(wanted, self.keys, 0).reshaped(-1))
        starts = (self.starts + arange(ids.size(0))[:, None] * ids.size(1)).reshaped(-1)[firsts]
        sizes = sizes.reshaped(-1)[firsts]
        within = (starts[:, None] + arange(sizes.max() + 1)).at_most(op("Size", ids) - 1)
        return GraphTexts(ids.reshaped(-1)[within], sizes), places.reshaped(ids.size(0), -1)
