"""The default model's head.py and ngrams.py as graphs, for K of their columns, and a text's words."""

from collections.abc import Callable

import numpy as np

from agr_jax.models.default import head, ngrams
from agr_jax.store.onnx.encoder import GraphTexts
from agr_jax.store.onnx.graph import Value, arange, constant, copies, op, several, where


def length(vectors: Value) -> Value:
    return op("Sqrt", (vectors * vectors).sum(keep=True) + 1e-12)


def unit(vectors: Value) -> Value:
    return vectors / length(vectors)


def _before_unit(vectors: Value, gradient: Value) -> Value:
    direction = unit(vectors)
    return (gradient - direction * (gradient * direction).sum(keep=True)) / length(vectors)


class HeadGraph:
    def __init__(self, fitted: head.KernelHead, columns: np.ndarray) -> None:
        weights, bias = fitted.weights[0][:, columns], fitted.bias[0][columns]
        self._straight, self._of_sizes = map(constant, np.split(weights, [len(fitted.centre)]))
        self._centre, self._bias, self._bend = constant(fitted.centre), constant(bias), float(fitted.bend)
        self._mixing, self._is_linear = constant(fitted.mixing), not fitted.signs.size
        self._signs = constant(np.unpackbits(fitted.signs, axis=1)).floats() * 2.0 - 1.0

    def __call__(self, sums: Value) -> tuple[Value, Callable[[Value, Value], Value]]:
        """The logits, and `_pulled_back` as a function of the directions and the numbers of pieces."""
        centred = unit(sums) - self._centre
        scores = unit(centred) @ self._straight + self._bias
        projected = unit(centred) @ self._mixing @ self._signs
        scores = scores if self._is_linear else scores + op("Abs", projected) @ self._of_sizes
        gain, bent = head.UNBENT / np.arcsinh(self._bend * head.UNBENT), scores * self._bend
        logits = op("Asinh", bent) * gain

        def pulled_back(directions: Value, pieces: Value) -> Value:
            of_scores = directions * (gain * self._bend) / op("Sqrt", bent * bent + 1.0)
            gradient = op("Gemm", of_scores, self._straight, transB=1)
            if not self._is_linear:
                of_projected = op("Gemm", of_scores, self._of_sizes, transB=1) * op("Sign", projected)
                of_mixed = op("Gemm", of_projected, self._signs, transB=1)
                gradient += op("Gemm", of_mixed, self._mixing, transB=1)
            fading = head.OF_BLUR * head.BLURRED_PIECES / pieces.at_least(head.BLURRED_PIECES).floats()
            lengths = (centred * centred).sum(keep=True) * length(sums) + 1e-6
            blur = fading[:, None] * (logits * directions).sum(keep=True) / lengths
            return head.OF_GRADIENT * _before_unit(sums, _before_unit(centred, gradient)) + blur * centred

        return logits, pulled_back


class GraphWords:
    """A batch's words, in arrays as wide as those by piece. `openers` says by id which pieces begin one."""

    def __init__(self, texts: GraphTexts, openers: np.ndarray) -> None:
        self.texts, positions = texts, arange(texts.ids.size(1))
        self.is_piece = positions < texts.lengths[:, None]
        self.begins = ~(~constant(openers)[texts.ids] & (positions > 0)) & self.is_piece
        self.owners = (op("CumSum", self.begins.ints(), 1) - 1).at_least(0)
        self.sizes = self.summed(self.is_piece.ints())
        self.starts, self.is_word = op("CumSum", self.sizes, 1, exclusive=1), self.sizes > 0
        within = positions - self.starts.take(self.owners)
        mixed = (texts.ids * 256 + within + 1) * ngrams.MIXER % ngrams.PRIME
        for _ in range(2):
            mixed = (mixed * mixed + ngrams.MIXER) % ngrams.PRIME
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


def _bucket_of(*ids: Value) -> Value:
    mixed = constant(1)
    for each in ids:
        mixed = (mixed + each + 2) * ngrams.MIXER % ngrams.PRIME
    return mixed * ngrams.MIXER % ngrams.PRIME % ngrams.BUCKETS


class NgramGraph:
    def __init__(self, fitted: ngrams.Ngrams, columns: np.ndarray) -> None:
        self._buckets, self._weights = constant(fitted.buckets), constant(fitted.weights[0][:, columns])
        self._bias, self._longest = constant(fitted.bias[0][columns]), int(fitted.longest)
        self._last = len(fitted.buckets) - 1

    def _weights_of(self, buckets: Value) -> Value:
        """[N, R, K]: the weights of these buckets, found by a binary search."""
        below = buckets * 0
        for step in (2**n for n in reversed(range(self._last.bit_length()))):
            further = (below + step).at_most(self._last)
            below = where(self._buckets[further] <= buckets, further, below)
        return self._weights[where(self._buckets[below].equals(buckets), below, self._last)]

    def _joined(self, texts: GraphTexts) -> Value:
        """[N, 1 + T], with edges on both sides."""
        is_piece = arange(texts.ids.size(1)) < texts.lengths[:, None]
        return ((texts.ids - ngrams.EDGE) * is_piece.ints()).padded(1, 0) + ngrams.EDGE

    def _runs(self, texts: GraphTexts) -> list[Value]:
        """By length, the bucket of the run that starts at each joined place. BUCKETS stands for none."""
        ids, found = self._joined(texts), []
        starts, ends = arange(ids.size(1)), texts.lengths[:, None]
        for size in range(1, self._longest + 1):
            is_run = (starts > 0) & (starts <= ends) if size == 1 else starts + size <= ends + 2
            buckets = _bucket_of(*(ids.padded(0, n)[:, n:] for n in range(size)))
            found.append(where(is_run, buckets, ngrams.BUCKETS))
        return found

    def __call__(self, texts: GraphTexts) -> Value:
        buckets = op("Concat", *self._runs(texts), axis=1)
        shares = 1.0 / copies(buckets).floats() / op("Sqrt", (texts.lengths + 1).floats())[:, None]
        return (self._weights_of(buckets) * shares[:, :, None]).sum(1) + self._bias

    def evidence(self, words: GraphWords, directions: Value) -> Value:
        """[N, T]: the evidence of each word, as `NgramScorer.evidence` gives it."""

        def worth(buckets: Value) -> Value:
            return (self._weights_of(buckets) * directions[:, None]).sum()

        ids, lengths = self._joined(words.texts), words.texts.lengths.floats()[:, None]
        begins, found = words.begins.floats(), constant(0.0)
        for size, buckets in enumerate(self._runs(words.texts), 1):
            shares = worth(buckets) / copies(buckets).floats()
            found += shares[:, 1:] - shares.sum(keep=True) / (2.0 * lengths + 2.0)
            for step in range(1, size):
                found += shares.padded(step, 0)[:, 1:-step] * begins
        closed = worth(_bucket_of(ids.take(words.starts), ids.take(words.starts + words.sizes + 1)))
        return (words.summed(found * words.is_piece.floats()) - closed) / op("Sqrt", lengths + 1.0)
