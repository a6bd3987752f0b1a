"""The one transformer. The families of families.py differ only in what Architecture holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from agr_jax.core.arrays import Array
from agr_jax.nn.precision import product
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.nn.transformer.families import BUCKETS
from agr_jax.nn.transformer.positions import distance_buckets, rotated, rotations

_UNSEEN = -1e9  # This is added to the attention score of a piece that may not be seen.
_QUERIES_AT_ONCE = 256  # On a CPU, XLA's attention is up to three times slower for more queries than this.
_MOST_BLOCKS = 4  # A wider row's queries go in at most this many blocks, since each is compiled.
# ModernBERT magnifies the rounding of its products, so their sums are taken in this many parts.
_PARTS_OF_A_SUM = 4
_DENSE = "dense"  # This is the name by which a backward pass knows a large product.
# A backward pass keeps only the large products. The rest is faster to compute again than to store.
_LARGE_PRODUCTS = jax.checkpoint_policies.save_only_these_names(_DENSE)
ACTIVATED: dict[str, Any] = {
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,  # jax.nn.gelu's erfc takes thrice as long
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
    "none": lambda x: x,
}


class PieceRows(NamedTuple):
    """[R, W] pieces. A row may hold several passages, which do not see each other."""

    ids: Array
    positions: Array  # from 0 in each passage
    kinds: Array  # token types
    passages: Array  # equal for the pieces of one passage
    weights: Array  # above 0: a factor on the attention that a piece gets


class _View(NamedTuple):
    """How the pieces see each other, in one kind of layer."""

    bias: Array  # [R, 1, W, W], added to the attention scores
    by_distance: Array | None  # [1, heads, W, W], added likewise
    rotations: tuple[Array, Array] | None


def _view(shape: Architecture, rows: PieceRows, by_distance: Array | None, is_local: bool) -> _View:
    """A passage lies in one run of slots, so within it the distance of two slots is that of their pieces."""
    seen = rows.passages[:, None, :, None] == rows.passages[:, None, None, :]
    slots = jnp.arange(rows.ids.shape[1])
    ahead = slots[None, None, None, :] - slots[None, None, :, None]
    if shape.causal:
        seen &= ahead <= 0
    if is_local:
        seen &= jnp.abs(ahead) <= shape.reach
    theta = shape.local_theta if is_local else shape.theta
    bias = jnp.where(seen, jnp.log(rows.weights)[:, None, None], _UNSEEN)
    return _View(bias, by_distance, rotations(shape, theta, rows.positions) if theta else None)


def _norm(shape: Architecture, name: str | None = None) -> nn.Module:
    if shape.rms:
        return nn.RMSNorm(shape.epsilon, name=name)
    return nn.LayerNorm(shape.epsilon, use_bias="norm" in shape.biases, use_fast_variance=False, name=name)


class _Embeddings(nn.Module):
    """Everything outside the layers. None of it ever trains."""

    shape: Architecture

    def setup(self) -> None:
        self.final_norm = _norm(self.shape)

    @nn.compact
    def __call__(self, rows: PieceRows) -> tuple[Array, Array | None]:
        """The [R, W, F] embeddings, and `_View.by_distance`."""
        shape, by_distance = self.shape, None

        def looked_up(name: str, size: int, indices: Any, width: int = shape.width) -> Array:
            return self.param(name, nn.initializers.zeros, (size, width))[indices]

        total = looked_up("pieces", shape.pieces, rows.ids)
        if not shape.theta:
            total += looked_up("positions", shape.positions, rows.positions + shape.first_position)
        if shape.kinds:
            total += looked_up("kinds", shape.kinds, jnp.minimum(rows.kinds, shape.kinds - 1))
        if shape.relative:
            biases = looked_up("distances", BUCKETS, distance_buckets(rows.ids.shape[1]), shape.heads)
            by_distance = jnp.moveaxis(biases, -1, 0)[None]
        return _norm(shape, "norm")(total) if shape.norms_input else total, by_distance

    def finished(self, states: Array) -> Array:
        return self.final_norm(states) if self.shape.norms_first else states


class _Dense(nn.Module):
    size: int
    dtype: str
    has_bias: bool
    parts: int = 1  # Each sum is taken in this many parts.

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.zeros, (inputs.shape[-1], self.size))
        each = jnp.array_split(inputs, self.parts, axis=-1), jnp.array_split(kernel, self.parts)
        found = checkpoint_name(reduce(jnp.add, map(partial(product, self.dtype), *each)), _DENSE)
        return found + self.param("bias", nn.initializers.zeros, self.size)[None] if self.has_bias else found


def _attended(query: Array, key: Array, value: Array, view: _View) -> Array:
    """Attention over [R, heads, W, ...] arrays. The softmax divides last, where there are fewer numbers."""
    if view.rotations:
        query, key = rotated(query, *view.rotations), rotated(key, *view.rotations)
    key, value = (jnp.repeat(each, query.shape[1] // each.shape[1], axis=1) for each in (key, value))
    query, width = query * query.shape[-1] ** -0.5, query.shape[2]

    def of_queries(start: int) -> Array:
        block = slice(start, start + size)
        scores = query[:, :, block] @ key.mT + view.bias[:, :, block]
        if view.by_distance is not None:
            scores += view.by_distance[:, :, block]
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        return weights @ value / weights.sum(axis=-1, keepdims=True)

    size = math.ceil(width / min(math.ceil(width / _QUERIES_AT_ONCE), _MOST_BLOCKS))
    return jnp.concatenate([of_queries(start) for start in range(0, width, size)], axis=2)


class _Layer(nn.Module):
    shape: Architecture
    dtype: str

    def _dense(self, name: str, size: int, inputs: Array) -> Array:
        is_delicate = self.shape.norms_first and self.shape.norms_input and self.dtype == "float32"
        parts = _PARTS_OF_A_SUM if is_delicate else 1
        return _Dense(size, self.dtype, name in self.shape.biases.split(), parts, name=name)(inputs)

    def _attention(self, states: Array, view: _View) -> Array:
        shape, (count, *_, width) = self.shape, view.bias.shape

        def by_head(name: str, heads: int) -> Array:
            found = self._dense(name, heads * shape.per_head, states).reshape(count, width, heads, -1)
            if shape.norms_heads and name != "value":
                found = _norm(shape, f"{name}_norm")(found)
            return found.swapaxes(1, 2)

        shared = shape.key_heads or shape.heads
        heads = by_head("query", shape.heads), by_head("key", shared), by_head("value", shared)
        return self._dense(
            "mixing", shape.width, _attended(*heads, view).swapaxes(1, 2).reshape(len(states), -1)
        )

    def _feed_forward(self, states: Array) -> Array:
        shape, activated = self.shape, ACTIVATED[self.shape.activation]
        up = self._dense("up", shape.inner, states)
        inner = activated(self._dense("gate", shape.inner, states)) * up if shape.gated else activated(up)
        return self._dense("down", shape.width, inner)

    @nn.compact
    def __call__(self, states: Array, number: Array, views: Sequence[_View]) -> Array:
        """States are [R · W, F]: on a CPU, products with two axes are the fast ones."""
        shape, view = self.shape, views[0]
        if shape.local_layers:
            is_local = jnp.array([digit == "1" for digit in shape.local_layers])[number]
            view = jax.tree.map(partial(jnp.where, is_local), views[1], view)
        of_attention, of_output = _norm(shape, "attention_norm"), _norm(shape, "output_norm")
        if not shape.norms_first:
            states = of_attention(states + self._attention(states, view))
            return of_output(states + self._feed_forward(states))
        is_normed = shape.norms_input & (number == 0)
        states += self._attention(jnp.where(is_normed, states, of_attention(states)), view)
        return states + self._feed_forward(of_output(states))


@partial(jax.jit, static_argnums=0)
def _embedded(shape: Architecture, weights: Any, rows: PieceRows, shift: Array | float) -> tuple[Array, Any]:
    """The [R · W, F] states before the first layer, and the views of a global and of a local layer."""
    embedded: Any = _Embeddings(shape).apply({"params": weights}, rows)
    kinds = (False, True) if shape.local_layers else (False,)
    views = [_view(shape, rows, embedded[1], is_local) for is_local in kinds]
    return (embedded[0] + shift).reshape(-1, shape.width), views


@partial(jax.jit, static_argnums=(0, 1))
@partial(jax.checkpoint, static_argnums=(0, 1), prevent_cse=False, policy=_LARGE_PRODUCTS)
def _layer(shape: Architecture, dtype: str, weights: Any, states: Array, number: Any, views: Any) -> Any:
    return _Layer(shape, dtype).apply({"params": weights}, states, number, views)


@partial(jax.jit, static_argnums=(0, 1))
def _finished(shape: Architecture, size: tuple[int, ...], weights: Any, states: Array) -> Any:
    return _Embeddings(shape).apply({"params": weights}, states.reshape(*size, -1), method="finished")


@dataclass(frozen=True)
class Network:
    """The embeddings, and then layers.

    Attributes:
        dtype: of the products. States stay float32.
        first_layer: the model's number for the first of these layers.
    """

    shape: Architecture
    dtype: str = "float32"
    first_layer: int = 0

    def __call__(self, weights: dict[str, Any], rows: PieceRows, shift: Array | float = 0.0) -> Array:
        """[R, W, F] hidden states. `shift` is added to the embeddings.

        `weights` has the `embeddings`, and then `layers`, or else `frozen` and `tuned` ones. Each of those is
        a stack along a first axis, which is one loop, or a list of layers, which are called one by one.
        """
        states, views = _embedded(self.shape, weights["embeddings"], rows, shift)

        def through(carried: tuple[Array, Any], layer: Any) -> tuple[tuple[Array, Any], None]:
            return (_layer(self.shape, self.dtype, layer, *carried, views), carried[1] + 1), None

        carried = states, self.first_layer
        for layers in (weights[name] for name in ("layers", "frozen", "tuned") if name in weights):
            if isinstance(layers, list):
                for layer in layers:
                    carried, _ = through(carried, layer)
            else:
                carried, _ = jax.lax.scan(through, carried, layers)
        return _finished(self.shape, rows.ids.shape, weights["embeddings"], carried[0])  # type: ignore[no-any-return]


@cache
def weight_shapes(shape: Architecture) -> dict[str, Any]:
    """The shapes of the whole network's weights: `embeddings`, and one stack of `layers`."""

    def weights() -> Any:
        key, one = jax.random.key(0), jnp.ones((1, 1), int)
        rows = PieceRows(one, one, one, one, 1.0 * one)
        embeddings = _Embeddings(shape).init(key, rows, method=lambda own, rows: own.finished(own(rows)[0]))
        states, views = _embedded(shape, embeddings["params"], rows, 0.0)
        layer = _Layer(shape, "float32").init(key, states, one[0, 0], views)["params"]
        stack = jax.tree.map(lambda leaf: jnp.zeros((shape.layers, *leaf.shape)), layer)
        return {"embeddings": embeddings["params"], "layers": stack}

    return jax.eval_shape(weights)
