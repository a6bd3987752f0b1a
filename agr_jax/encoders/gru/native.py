"""The C++ encoder in kernel/source/gru/, as a differentiable JAX function.

The kernel gives values and first gradients. Derivatives of those gradients come from the XLA code.
"""

import enum
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.sharding import PartitionSpec

from agr_jax.core.arrays import DATA_AXIS, Array
from agr_jax.encoders.gru import scan
from agr_jax.encoders.gru.states import States
from agr_jax.encoders.kernel import calls
from agr_jax.encoders.kernel.calls import ROWS, WHOLE

_LINE = 16  # floats. This and the two sizes that use it are as in gru/problem.h
_WEIGHTS = ("input", "recurrent", "bias", "scale", "shift")


class _Options(enum.IntFlag):
    NONE = 0
    POOLED = 1
    SAVE = 2
    WORDS_WANTED = 4
    MASK_WANTED = 8
    WEIGHTS_WANTED = 16


class Reading(NamedTuple):
    """In the order that the kernel takes them."""

    valid: Any  # [B, T]
    projected: Any  # from `project`: a cache of words · input, which has no gradient of its own
    words: Any  # [B, T, D]
    mask: Any  # [B, T]
    kept: Any  # [B, T], 0 where the state is dropped
    input: Any  # [2, 3, D, H]
    recurrent: Any  # [2, 3, H, H]
    bias: Any  # [2, 4, B, H]
    scale: Any  # [2H]
    shift: Any  # [2H]


_SPLIT = Reading._make([*[ROWS] * 5, WHOLE, WHOLE, PartitionSpec(None, None, DATA_AXIS), WHOLE, WHOLE])


def _padded(floats: int) -> int:
    return floats + -floats % _LINE


def project(path: str, valid: Array, words: Array, input: Array) -> Array:
    """Reading.projected. `path` is an instruction set."""

    def call(valid: Array, words: Array, input: Array) -> Array:
        (texts, width, size), hidden = words.shape, input.shape[-1]
        shape = texts, _padded(width) + 2 * width * _padded(3 * hidden) + _LINE
        sizes = texts, width, size, hidden
        return calls.call("gru_project", path, 0, sizes, [shape], valid, words, input)[0]

    return calls.on_each_shard(call, ROWS, ROWS, WHOLE)(*jax.lax.stop_gradient((valid, words, input)))


def features(path: str, reading: Reading, pooled: bool) -> Array:
    """[B, T, 2H], or pooled [B, 2H]."""
    options = _Options.POOLED if pooled else _Options.NONE
    return calls.on_each_shard(
        lambda shard: _features(path, options, Reading(*calls.varying_as(shard, shard))), _SPLIT
    )(reading)


def reference(reading: Reading, pooled: bool) -> Array:
    """`features`, in XLA's operations."""
    weights = scan.Weights(reading.input, reading.recurrent, reading.bias)
    sides = scan.bidirectional(weights, reading.words, jnp.float32)(reading.mask, reading.kept)
    states = States(sides, reading.scale, reading.shift)
    return states.pooled(reading.valid) if pooled else states.of_tokens()


def _sizes(reading: Reading) -> tuple[int, ...]:
    return *reading.valid.shape[-2:], *reading.input.shape[-2:]


def _wanted(options: _Options) -> list[str]:
    names = {
        _Options.WORDS_WANTED: ["words"],
        _Options.MASK_WANTED: ["mask"],
        _Options.WEIGHTS_WANTED: _WEIGHTS,
    }
    return [name for flag, group in names.items() if flag in options for name in group]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _forward(path: str, options: _Options, reading: Reading) -> Sequence[Array]:
    """The features, and with SAVE what the backward pass needs."""
    texts, width, _, hidden = sizes = _sizes(reading)
    shapes = [(texts, 2 * hidden) if _Options.POOLED in options else (texts, width, 2 * hidden)]
    if _Options.SAVE in options:
        shapes.append((texts, (10 * width + 2) * _padded(hidden) + _padded(4 * width)))
    return calls.call("gru_forward", path, options, sizes, shapes, *reading)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _backward(
    path: str, options: _Options, reading: Reading, saved: Array, d_features: Array
) -> Sequence[Array]:
    shapes = [getattr(reading, name).shape for name in _wanted(options)]
    return calls.call("gru_backward", path, options, _sizes(reading), shapes, *reading, saved, d_features)


def _reference_vjp(options: _Options, reading: Reading) -> Any:
    """Unlike `reference` itself, which has custom gradients, this can be differentiated forwards."""
    return jax.vjp(partial(reference, pooled=_Options.POOLED in options), reading)


@_forward.defjvp
def _forward_jvp(path: str, options: _Options, primals: Any, tangents: Any) -> Any:
    results = _forward(path, options, *primals)
    change = jax.jvp(lambda reading: _reference_vjp(options, reading)[0], primals, tangents)[1]
    return results, [change, *map(jnp.zeros_like, results[1:])]


@_backward.defjvp
def _backward_jvp(path: str, options: _Options, primals: Any, tangents: Any) -> Any:
    def gradients(reading: Reading, saved: Array, d_features: Array) -> list[Array]:
        (found,) = _reference_vjp(options, reading)[1](d_features)
        return [getattr(found, name) for name in _wanted(options)]

    return _backward(path, options, *primals), jax.jvp(gradients, primals, tangents)[1]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _features(path: str, options: _Options, reading: Reading) -> Array:
    return _forward(path, options, reading)[0]


def _features_forward(path: str, options: _Options, traced: Reading) -> tuple[Array, Any]:
    """Notes which gradients are asked for: a frozen encoder, or frozen vectors, save a product each."""
    reading = custom_vjp_primal_tree_values(traced)
    found, saved = _forward(path, options | _Options.SAVE, reading)
    asked = {name: None for name, array in traced._asdict().items() if array.perturbed}
    return found, (reading, saved, asked)


def _features_backward(path: str, options: _Options, residuals: Any, d_features: Any) -> tuple[Reading]:
    reading, saved, asked = residuals
    options |= _Options.WORDS_WANTED * ("words" in asked) | _Options.MASK_WANTED * ("mask" in asked)
    options |= _Options.WEIGHTS_WANTED * any(name in asked for name in _WEIGHTS)
    found = dict.fromkeys(Reading._fields)
    if _wanted(options) and not isinstance(d_features, SymbolicZero):
        found.update(zip(_wanted(options), _backward(path, options, reading, saved, d_features), strict=True))
    return (Reading(**found),)


_features.defvjp(_features_forward, _features_backward, symbolic_zeros=True)
