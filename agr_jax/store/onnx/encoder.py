"""models/default/encoder.py as a graph: each text's sum of states, and its gradient by the mask."""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.nn.transformer.positions import distance_buckets
from agr_jax.store.onnx.graph import Value, arange, constant, op, several, where, zeros

_Backward = Callable[[Value], tuple[Value, Value]]


class GraphTexts(NamedTuple):
    ids: Value  # [N, T], padded on the right
    lengths: Value  # [N]

    @classmethod
    def of(cls, ids: Value, kept: Value) -> "GraphTexts":
        counted = kept.ints()
        places = op("CumSum", counted, 1, exclusive=1)
        return cls((ids * 0).add_at(places, ids * counted), counted.sum())


class EncoderGraph:
    def __init__(self, encoder: SentenceEncoder) -> None:
        self._shape = Architecture(**encoder.settings.architecture)
        self._splitter = encoder.tokenizer.splitter
        self._window, layers = encoder.settings.window, encoder.weights["layers"]
        each = [jax.tree.map(itemgetter(n), layers) for n in range(self._shape.layers)]
        self._embeddings, self._layers = jax.tree.map(constant, (encoder.weights["embeddings"], each))

    def _norm(self, weights: Any, states: Value) -> Value:
        given = states, weights["scale"], weights["bias"]
        return op("LayerNormalization", *given, epsilon=self._shape.epsilon)

    def _before_norm(self, weights: Any, states: Value, gradient: Value) -> Value:
        centred, gradient = states - states.mean(keep=True), gradient * weights["scale"]
        variance = (centred * centred).mean(keep=True) + self._shape.epsilon
        along = centred * ((gradient * centred).mean(keep=True) / variance)
        return (gradient - gradient.mean(keep=True) - along) / op("Sqrt", variance)

    def _layer(self, weights: Any, states: Value, hiding: Value) -> tuple[Value, _Backward]:
        """One layer on [R · W, F] states, and its backward pass to them and to the [R, W] log of the mask."""
        shape, size = self._shape, self._shape.width // self._shape.heads

        def dense(name: str, inputs: Value) -> Value:
            return op("Gemm", inputs, weights[name]["kernel"], weights[name]["bias"])

        def before(name: str, gradient: Value) -> Value:
            return op("Gemm", gradient, weights[name]["kernel"], transB=1)

        def by_head(values: Value) -> Value:
            return op("Transpose", values.reshaped(hiding.size(0), -1, shape.heads, size), perm=[0, 2, 1, 3])

        def merged(values: Value) -> Value:
            return op("Transpose", values, perm=[0, 2, 1, 3]).reshaped(-1, shape.width)

        def turned(values: Value) -> Value:
            return op("Transpose", values, perm=[0, 1, 3, 2])

        query, key, value = (by_head(dense(name, states)) for name in ("query", "key", "value"))
        attention = op("Softmax", query @ turned(key) * size**-0.5 + hiding)
        attended = states + dense("mixing", merged(attention @ value))
        middle = self._norm(weights["attention_norm"], attended)
        inner = dense("up", middle)
        passed = (op("Erf", inner * 0.5**0.5) + 1.0) * 0.5
        last = middle + dense("down", inner * passed)

        def backward(gradient: Value) -> tuple[Value, Value]:
            gradient = self._before_norm(weights["output_norm"], last, gradient)
            slope = passed + inner * op("Exp", inner * inner * -0.5) * (2 * math.pi) ** -0.5
            gradient += before("up", before("down", gradient) * slope)
            gradient = self._before_norm(weights["attention_norm"], attended, gradient)
            of_context = by_head(before("mixing", gradient))
            of_attention = of_context @ turned(value)
            of_scores = attention * (of_attention - (of_attention * attention).sum(keep=True))
            gradient += before("query", merged(of_scores @ key * size**-0.5))
            gradient += before("key", merged(turned(of_scores) @ query * size**-0.5))
            gradient += before("value", merged(turned(attention) @ of_context))
            return gradient, of_scores.sum(2).sum(1)

        return self._norm(weights["output_norm"], last), backward

    def _embedded(self, ids: Value, positions: Value) -> Value:
        tables, ids = self._embeddings, where(ids < self._splitter.size, ids, self._splitter.unknown)
        total = tables["pieces"][ids] + tables["positions"][positions + self._shape.first_position]
        total = total + tables["kinds"][0] if self._shape.kinds else total
        return self._norm(tables["norm"], total).reshaped(-1, self._shape.width)

    def _dense(self, sums: Value, sizes: Value) -> tuple[Value, _Backward]:
        """The layers after the pooling, and their backward pass to the [R, F] sums and the [R, 1] sizes."""
        power, steps = 0.5 if self._shape.pooling == "mean_sqrt_len_tokens" else 1.0, []
        divisors = op("Pow", sizes.at_least(1.0), power)
        found = means = sums / divisors
        for number, (_, activation) in enumerate(self._shape.dense_layers):
            layer = self._embeddings[f"dense_{number}"]
            found = op("Gemm", found, layer["kernel"], layer["bias"])
            found = op("Tanh", found) if activation == "tanh" else found
            steps.append((layer["kernel"], 1.0 - found * found if activation == "tanh" else 1.0))

        def backward(directions: Value) -> tuple[Value, Value]:
            gradient = directions
            for kernel, slope in reversed(steps):
                gradient = op("Gemm", gradient * slope, kernel, transB=1)
            of_divisors = (directions * found).sum(keep=True) - (gradient * means).sum(keep=True)
            return gradient, of_divisors * power * divisors / sizes.at_least(1.0)

        return found * divisors, backward

    def __call__(self, texts: GraphTexts) -> tuple[Value, Callable[[Value], Value]]:
        """The [N, F] sums, and the function from [N, F] directions to [N, T] slopes."""
        frame, (ids, lengths), features = self._splitter.frame(None), texts, self._shape.width
        prefix, room = len(frame) - 1, self._window - len(frame)
        counts = ((lengths + (room - 1)) // room).at_least(1)
        rows, numbers = several(2, "Split", op("NonZero", arange(counts.max()) < counts[:, None]), [1, 1])
        rows, numbers = rows.reshaped(-1), numbers.reshaped(-1)
        usual = ((lengths + counts - 1) // counts)[rows]
        sizes = usual.at_most(lengths[rows] - numbers * usual)
        positions = arange(sizes.max() + len(frame))
        is_filled, is_piece = (positions <= sizes[:, None] + (prefix - closing) for closing in (0, 1))
        is_piece &= positions >= prefix
        places = ((rows * ids.size(1) + numbers * usual)[:, None] + positions - prefix) * is_piece.ints()
        framed = where(is_piece, ids.reshaped(-1)[places], constant(frame)[positions.at_most(prefix)])
        states, hiding = self._embedded(framed, positions), where(is_filled, 0.0, -1e9)[:, None, None]
        if self._shape.relative:
            ahead = positions - positions[:, None]
            buckets = distance_buckets(self._window)
            by_distance = constant(np.r_[buckets[:0:-1, 0], buckets[0]])[ahead + (self._window - 1)]
            hiding += op("Transpose", self._embeddings["distances"][by_distance], perm=[2, 0, 1])
        backwards = []
        for weights in self._layers:
            states, backward = self._layer(weights, states, hiding)
            backwards.append(backward)
        (first, end), states = self._shape.pooled_positions, states.reshaped(rows.size(0), -1, features)
        pooled = (is_filled & (positions >= first) & (positions < end)).floats()[:, :, None]
        vectors, pulled_back = self._dense((states * pooled).sum(1), pooled.sum(1))

        def slopes(directions: Value) -> Value:
            of_sums, of_sizes = pulled_back(directions[rows])
            gradient = pooled * of_sums[:, None]
            found = (gradient * states).sum() + pooled.sum() * of_sizes
            gradient = gradient.reshaped(-1, features)
            for backward in reversed(backwards):
                gradient, own = backward(gradient)
                found += own
            flat = places.reshaped(-1), (found * is_piece.floats()).reshaped(-1)
            return zeros(op("Size", ids)).add_at(*flat, axis=0).reshaped(ids.size(0), -1)

        return zeros(ids.size(0), self._shape.vector_width).add_at(rows[:, None], vectors, axis=0), slopes
