"""The C++ transformer in kernel/source/transformer/, as a differentiable JAX function.

It gives what `passages.sums` does, with first gradients for the mask, the shifts and the tuned layers.
It cannot pool by the maximum.
"""

import enum
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from agr_jax.core.arrays import Array
from agr_jax.encoders.kernel import calls
from agr_jax.encoders.transformer.architecture import Architecture
from agr_jax.encoders.transformer.network import Network
from agr_jax.encoders.transformer.passages import Reading

_LINE = 16  # floats. This, the size of a saved row and the order of the weights are as in problem.h
_PARTS = ("query", "key", "value", "mixing", "attention_norm", "up", "down", "output_norm")
_WEIGHTS = [(part, name) for part in _PARTS for name in ("scale" if "norm" in part else "kernel", "bias")]
_MOST_SAVED_BYTES = 2**29  # for one pass on one device. The backward pass computes the rest again


class _Options(enum.IntFlag):
    NONE = 0
    POOLED = 1
    MASK_WANTED = 2
    SHIFTS_WANTED = 4
    WEIGHTS_WANTED = 8
    ROUNDED = 16


class _Call(NamedTuple):
    path: str
    shape: Architecture
    frozen: int
    tuned: int
    window: int
    options: _Options

    def saved_shape(self, reading: Reading) -> tuple[int, int, int]:
        inputs_wanted = self.options & (_Options.MASK_WANTED | _Options.SHIFTS_WANTED)
        layers = self.tuned + (self.frozen if inputs_wanted else 0)
        row = 8 * self.shape.width + self.shape.inner + 9 * _LINE
        return min(reading.mask.size, _MOST_SAVED_BYTES // (4 * max(layers, 1) * row)), layers, row

    def __call__(self, name: str, results: Sequence[Any], reading: Reading, *more: Array) -> Sequence[Array]:
        shape, (mask, segments, pieces, shifts, weights) = self.shape, reading
        sizes = (
            *(*mask.shape, shape.width, shape.heads, shape.inner, self.frozen, self.tuned),
            *(shape.pieces, shape.positions, shape.first_position, shape.kinds),
            *(self.window, self.saved_shape(reading)[0], *shape.pooled_positions),
        )
        first = weights["embeddings"]
        arrays = [
            *(mask, segments, pieces.ids, pieces.owners, pieces.frames, pieces.kinds, shifts),
            *(first[table] for table in ("pieces", "positions", "kinds") if table in first),
            *(first["norm"]["scale"], first["norm"]["bias"], jnp.float32(shape.epsilon)),
            *(
                weights[stack][part][name]
                for stack in ("frozen", "tuned")
                if stack in weights
                for part, name in _WEIGHTS
            ),
        ]
        return calls.call(f"transformer_{name}", self.path, self.options, sizes, results, *arrays, *more)


def can_read(shape: Architecture) -> bool:
    return shape.activation == "gelu" and not shape.width % (_LINE * shape.heads) and not shape.inner % _LINE


def sums(
    path: str, network: Network, window: int, pooled: bool, reading: Reading, rounded: bool = False
) -> Array:
    """`path` is an instruction set. `rounded` allows 16-bit products, where they are faster."""
    layers, options = dict(network.stacks), _Options(_Options.POOLED * pooled + _Options.ROUNDED * rounded)
    call = _Call(path, network.shape, layers.get("frozen", 0), layers.get("tuned", 0), window, options)
    leaves, structure = jax.tree.flatten(reading)
    return _sums(call, jax.tree.unflatten(structure, calls.varying_as(leaves, leaves)))


def _sum_shape(call: _Call, reading: Reading) -> tuple[int, ...]:
    return *reading.mask.shape[: 1 if _Options.POOLED in call.options else 2], call.shape.width


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sums(call: _Call, reading: Reading) -> Array:
    return call("forward", [_sum_shape(call, reading)], reading)[0]


def _wanting(call: _Call, asked: dict[int, None]) -> _Call:
    return call._replace(options=call.options | sum(asked))


def _forward(call: _Call, traced: Reading) -> tuple[Array, Any]:
    """Notes which gradients are asked for. Only those of the inputs go back through frozen layers."""
    reading = custom_vjp_primal_tree_values(traced)
    parts = {
        _Options.MASK_WANTED: traced.mask,
        _Options.SHIFTS_WANTED: traced.shifts,
        _Options.WEIGHTS_WANTED: traced.weights.get("tuned"),
    }
    asked = {
        int(flag): None for flag, part in parts.items() if any(x.perturbed for x in jax.tree.leaves(part))
    }
    call = _wanting(call, asked)
    found = call("forward", [_sum_shape(call, reading), *[call.saved_shape(reading)] * bool(asked)], reading)
    return found[0], (reading, found[1:], asked)


def _backward(call: _Call, residuals: Any, d_sums: Any) -> tuple[Reading]:
    reading, saved, asked = residuals
    call, gradient = _wanting(call, asked), jax.tree.map(lambda _: None, reading)
    if not asked or isinstance(d_sums, SymbolicZero):
        return (gradient,)
    inputs = [name for name in ("mask", "shifts") if _Options[f"{name.upper()}_WANTED"] in call.options]
    weights = _WEIGHTS if _Options.WEIGHTS_WANTED in call.options else []
    like = [getattr(reading, name) for name in inputs] + [reading.weights["tuned"][p][n] for p, n in weights]
    found = call("backward", [array.shape for array in like], reading, *saved, d_sums)
    for (part, name), array in zip(weights, found[len(inputs) :], strict=True):
        gradient.weights["tuned"][part][name] = array
    return (gradient._replace(**dict(zip(inputs, found, strict=False))),)


_sums.defvjp(_forward, _backward, symbolic_zeros=True)
