"""BERT's network. MiniLM, DistilBERT, RoBERTa and XLM-R differ from it only in what Architecture holds."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.encoders.transformer.architecture import Architecture

_ACTIVATIONS: dict[str, Any] = {
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,  # jax.nn.gelu's erfc takes thrice as long
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
}


class Rows(NamedTuple):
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
    def __call__(self, rows: Rows) -> Array:
        shape = self.shape

        def looked_up(name: str, size: int, indices: Array) -> Array:
            return self.param(name, nn.initializers.zeros, (size, shape.width))[indices]

        total = looked_up("pieces", shape.pieces, rows.ids)
        total += looked_up("positions", shape.positions, rows.positions + shape.first_position)
        if shape.kinds:
            total += looked_up("kinds", shape.kinds, jnp.minimum(rows.kinds, shape.kinds - 1))
        return _norm(shape, "norm")(total)


class _Layer(nn.Module):
    shape: Architecture
    dtype: Any

    @nn.compact
    def __call__(self, states: Array, rows: Rows) -> tuple[Array, None]:
        """States are [R · W, F]: on a CPU, products with two axes are the fast ones."""
        shape, dense = self.shape, partial(nn.Dense, dtype=self.dtype)
        query, key, value = (
            dense(shape.width, name=name)(states).reshape(*rows.ids.shape, shape.heads, -1)
            for name in ("query", "key", "value")
        )
        together = rows.passages[:, None, :, None] == rows.passages[:, None, None, :]
        context = jax.nn.dot_product_attention(
            query, key, value, jnp.log(rows.weights)[:, None, None], together
        )
        states += dense(shape.width, name="mixing")(context.reshape(states.shape))
        states = _norm(shape, "attention_norm")(states)
        inner = _ACTIVATIONS[shape.activation](dense(shape.inner, name="up")(states))
        return _norm(shape, "output_norm")(states + dense(shape.width, name="down")(inner)), None


class Network(nn.Module):
    """The embeddings, and then stacks of layers. A stack is one loop, so it compiles as fast as one layer.

    Attributes:
        stacks: the name of each, and its number of layers. Its weights have a first axis of that size.
        dtype: of the products. States stay float32.
    """

    shape: Architecture
    stacks: Sequence[tuple[str, int]]
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, rows: Rows, shift: Array | float = 0.0) -> Array:
        """[R, W, F] hidden states. `shift` is added to the embeddings."""
        states = (_Embeddings(self.shape, name="embeddings")(rows) + shift).reshape(-1, self.shape.width)
        for name, size in self.stacks:
            stack = nn.scan(
                _Layer, {"params": 0}, split_rngs={"params": True}, in_axes=nn.broadcast, length=size
            )
            states, _ = stack(self.shape, self.dtype, name=name)(states, rows)
        return states.reshape(*rows.ids.shape, -1)


@cache
def weight_shapes(shape: Architecture) -> dict[str, Any]:
    """Those of the whole network: `embeddings`, and one stack of `layers`."""

    def weights() -> Any:
        one, network = jnp.ones((1, 1), int), Network(shape, [("layers", shape.layers)])
        return network.init(jax.random.key(0), Rows(one, one, one, one, 1.0 * one))["params"]

    return jax.eval_shape(weights)
