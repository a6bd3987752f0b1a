"""BERT's network. MiniLM, DistilBERT, RoBERTa and XLM-R differ from it only in what Architecture holds."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.nn.precision import product
from agr_jax.nn.transformer.architecture import Architecture

_UNSEEN = -1e9  # This is added to the attention score of a piece in another passage.
_ACTIVATIONS: dict[str, Any] = {
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,  # jax.nn.gelu's erfc takes thrice as long
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
}


class PieceRows(NamedTuple):
    """[R, W] pieces. A row may hold several passages, which do not see each other."""

    ids: Array
    positions: Array  # from 0 in each passage
    kinds: Array  # token types
    passages: Array  # equal for the pieces of one passage
    weights: Array  # above 0: a factor on the attention that a piece gets


def _norm(shape: Architecture, name: str) -> nn.Module:
    return nn.LayerNorm(shape.epsilon, use_fast_variance=False, name=name)


class _Embeddings(nn.Module):
    shape: Architecture

    @nn.compact
    def __call__(self, rows: PieceRows) -> Array:
        shape = self.shape

        def looked_up(name: str, size: int, indices: Array) -> Array:
            return self.param(name, nn.initializers.zeros, (size, shape.width))[indices]

        total = looked_up("pieces", shape.pieces, rows.ids)
        total += looked_up("positions", shape.positions, rows.positions + shape.first_position)
        if shape.kinds:
            total += looked_up("kinds", shape.kinds, jnp.minimum(rows.kinds, shape.kinds - 1))
        return _norm(shape, "norm")(total)


class _Dense(nn.Module):
    size: int
    dtype: str

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.zeros, (inputs.shape[-1], self.size))
        return (
            product(self.dtype, inputs, kernel) + self.param("bias", nn.initializers.zeros, self.size)[None]
        )


def _attended(query: Array, key: Array, value: Array, bias: Array) -> Array:
    """Attention over [R, heads, W, ...] arrays. The softmax divides last, where there are fewer numbers."""
    scores = (query * query.shape[-1] ** -0.5) @ key.mT + bias
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return weights @ value / weights.sum(axis=-1, keepdims=True)


class _Layer(nn.Module):
    shape: Architecture
    dtype: str

    @nn.compact
    def __call__(self, states: Array, bias: Array) -> tuple[Array, None]:
        """States are [R · W, F]: on a CPU, products with two axes are the fast ones."""
        shape, dense = self.shape, partial(_Dense, dtype=self.dtype)
        by_head = len(bias), bias.shape[-1], shape.heads, shape.width // shape.heads
        query, key, value = (
            dense(shape.width, name=name)(states).reshape(by_head).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        context = _attended(query, key, value, bias).swapaxes(1, 2)
        states += dense(shape.width, name="mixing")(context.reshape(states.shape))
        states = _norm(shape, "attention_norm")(states)
        inner = _ACTIVATIONS[shape.activation](dense(shape.inner, name="up")(states))
        return _norm(shape, "output_norm")(states + dense(shape.width, name="down")(inner)), None


# A backward pass keeps only the large products. The rest is faster to compute again than to store.
_LeanLayer = nn.remat(
    _Layer, prevent_cse=False, policy=jax.checkpoint_policies.dots_with_no_batch_dims_saveable
)


class Network(nn.Module):
    """The embeddings, and then stacks of layers. A stack is one loop, so it compiles as fast as one layer.

    Attributes:
        stacks: the name of each, and its number of layers. Its weights have a first axis of that size.
        dtype: of the products. States stay float32.
    """

    shape: Architecture
    stacks: Sequence[tuple[str, int]]
    dtype: str = "float32"

    @nn.compact
    def __call__(self, rows: PieceRows, shift: Array | float = 0.0) -> Array:
        """[R, W, F] hidden states. `shift` is added to the embeddings."""
        states = (_Embeddings(self.shape, name="embeddings")(rows) + shift).reshape(-1, self.shape.width)
        together = rows.passages[:, None, :, None] == rows.passages[:, None, None, :]
        bias = jnp.where(together, jnp.log(rows.weights)[:, None, None], _UNSEEN)
        for name, size in self.stacks:
            stack = nn.scan(
                _LeanLayer, {"params": 0}, split_rngs={"params": True}, in_axes=nn.broadcast, length=size
            )
            states, _ = stack(self.shape, self.dtype, name=name)(states, bias)
        return states.reshape(*rows.ids.shape, self.shape.width)


def pooled_by(shape: Architecture, rows: PieceRows, states: Array, owners: Array, count: int) -> Array:
    """[count, F]: the model's own pooling, not yet divided, of the pieces that share each of `owners`."""
    first, end = shape.pooled_positions
    owners = jnp.where((first <= rows.positions) & (rows.positions < end), owners, -1).ravel()
    states = states.reshape(-1, shape.width)
    if shape.pooling != "max":
        return jax.ops.segment_sum(states * rows.weights.reshape(-1, 1), owners, count)
    maxima = jax.ops.segment_max(states, owners, count)
    return jnp.where(jnp.isinf(maxima), 0, maxima)


@cache
def weight_shapes(shape: Architecture) -> dict[str, Any]:
    """The shapes of the whole network's weights: `embeddings`, and one stack of `layers`."""

    def weights() -> Any:
        one, network = jnp.ones((1, 1), int), Network(shape, [("layers", shape.layers)])
        return network.init(jax.random.key(0), PieceRows(one, one, one, one, 1.0 * one))["params"]

    return jax.eval_shape(weights)
