"""The packed GRU against linen's GRUCell, which reads each text by itself and is differentiated by JAX."""

from functools import cache, partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agr_jax.core.arrays import Batch, Sizes
from agr_jax.core.packing import GAP, packed, token_slots
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.nn import precision
from agr_jax.nn.base import EMBEDDING_GAIN
from agr_jax.nn.gru.encoder import Gru

SHAPES = [(1, 1, 1, 2), (7, 9, 17, 16), (19, 37, 8, 17)]  # B, T, D, H


def drawn(seed, shape, learned=False, tags=0):
    """An encoder, and what it reads. Texts may be empty, and padding holds real words."""
    (texts, width, size, hidden), random = shape, np.random.default_rng(seed)
    encoder = Gru(EncoderSettings(hidden_size=hidden), Sizes(2, 1, size, 11 if learned else 0), tags)
    weights = {
        name: random.normal(0, 0.03 if name == "embedding" else 0.3, each.shape).astype("f")
        for name, each in jax.eval_shape(encoder.initial, jax.random.key(0)).items()
    }
    lengths = random.choice([0, 1, width, *random.integers(width + 1, size=5)], texts)
    valid = (np.arange(width) < lengths[:, None]).astype("f")
    vectors = None if learned else random.normal(size=(texts, width, size)).astype("f")
    tokens, breaks = random.integers(11, size=valid.shape), random.random(valid.shape) < 0.2
    lanes = token_slots(packed(lengths, width, GAP), lengths, texts, width)
    batch = Batch(tokens, valid, breaks, None, None, vectors, lanes=lanes)
    mask = random.uniform(-0.3, 1.5, valid.shape).clip(0, 1).astype("f")
    return encoder, weights, batch, mask, random.integers(tags, size=texts) if tags else None


def ours(encoder, weights, batch, mask, tag=None):
    prepared = encoder.prepare(weights, batch, tag)
    of_tokens = encoder.encode(prepared, mask, batch.breaks) * batch.valid[..., None]
    return of_tokens, encoder.pool(prepared, mask, batch.valid), encoder.raw_pool(prepared, mask, batch.valid)


def linen(encoder, weights, batch, mask, tag=None):
    words = EMBEDDING_GAIN * weights["embedding"][batch.tokens] if "embedding" in weights else batch.vectors
    inputs, kernel, real = words * mask[..., None], weights["input"], batch.valid[..., None] > 0
    if tag is not None:
        told = jnp.repeat(jax.nn.one_hot(tag, encoder.tags)[:, None], mask.shape[1], axis=1)
        inputs, kernel = (
            jnp.concatenate([inputs, told], 2),
            jnp.concatenate([kernel, weights["tag_input"]], 2),
        )

    def side(kept, way):
        gates, bias, hidden = [*enumerate("rzn")], weights["bias"][way], kernel.shape[-1]
        cell = {f"i{gate}": {"kernel": kernel[way, n], "bias": bias[n]} for n, gate in gates}
        cell |= {f"h{gate}": {"kernel": weights["recurrent"][way, n]} for n, gate in gates}
        cell["hn"]["bias"] = bias[3]

        def step(state, token):
            state = token[1][:, None] * nn.GRUCell(hidden).apply({"params": cell}, state, token[0])[0]
            return state, state

        first = jnp.zeros((len(mask), hidden))
        return jax.lax.scan(step, first, (inputs.swapaxes(0, 1), kept.T), reverse=bool(way))[1].swapaxes(0, 1)

    def normed(states):
        return jax.nn.standardize(states, epsilon=1e-5) * weights["scale"] + weights["shift"]

    def highest(values, otherwise):
        best = jnp.where(real, values, -jnp.inf).argmax(axis=1, keepdims=True)
        return jnp.where(real.any(axis=1), jnp.take_along_axis(values, best, axis=1)[:, 0], otherwise)

    apart, whole = (
        jnp.concatenate([side(kept, 0), side(kept, 1)], axis=-1)
        for kept in (batch.valid * (1 - batch.breaks), batch.valid)
    )
    return normed(apart) * real, highest(normed(whole), 0), highest(whole, -1)


def loss(read, encoder, weights, batch, mask, tag=None):
    with jax.default_matmul_precision("highest"):
        parts = read(encoder, weights, batch, mask, tag)
    return sum(jnp.sum(jnp.sin(part + jnp.arange(part.size).reshape(part.shape) % 7)) for part in parts)


@cache
def values_and_gradients(read, encoder):
    def both(weights, batch, mask, tag):
        def of(weights, vectors, mask):
            return loss(read, encoder, weights, batch._replace(vectors=vectors), mask, tag)

        with jax.default_matmul_precision("highest"):
            values = read(encoder, weights, batch, mask, tag)
        return values, jax.grad(of, (0, 1, 2))(weights, batch.vectors, mask)

    return jax.jit(both)


def assert_close(found, expected, tolerance=2e-4):
    """Relative to each array's largest entry, since sums over tokens cancel."""
    for (path, one), other in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        limit = tolerance * max(1, np.abs(other).max(initial=0))
        np.testing.assert_allclose(one, other, rtol=0, atol=limit, equal_nan=False, err_msg=str(path))


@pytest.mark.parametrize(("number", "shape"), list(enumerate(SHAPES)))
@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32))
def test_values_and_all_gradients_are_linens(number, shape, seed):
    encoder, *inputs = drawn(seed, shape, learned=number == 2, tags=3 * (number == 1))
    assert_close(values_and_gradients(ours, encoder)(*inputs), values_and_gradients(linen, encoder)(*inputs))


@pytest.fixture(scope="module")
def small():
    encoder, weights, batch, mask, _ = drawn(3, (6, 7, 5, 3))
    assert (batch.lanes[-1] < 0).all() and batch.valid.sum() > 7  # Some texts share a lane.
    return encoder, weights, batch, mask


def assert_same_as_linen(transformed, encoder, *arguments):
    found, expected = (
        jax.jit(transformed(partial(loss, read, encoder)))(*arguments) for read in (ours, linen)
    )
    assert_close(found, expected)


@pytest.mark.slow
def test_nested_vmaps_over_masks_and_weights(small):
    encoder, weights, batch, mask = small

    def mapped(function):
        return jax.vmap(jax.vmap(jax.value_and_grad(function, (0, 2)), (None, None, 0)), (0, None, None))

    stacked = jax.tree.map(lambda x: np.stack([x, -x]), weights)
    assert_same_as_linen(mapped, encoder, stacked, batch, np.stack([mask, 1 - mask, mask * mask]))


@pytest.mark.slow
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives(small, outer):
    assert_same_as_linen(lambda function: outer(jax.grad(function, 2), 2), *small)


def test_within_a_callers_shard_map(small):
    encoder, weights, batch, mask = small
    rows, mesh = jax.P("rows"), jax.make_mesh((1,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    total = jax.shard_map(
        lambda *shard: jax.lax.psum(loss(ours, encoder, *shard), "rows"),
        mesh=mesh,
        in_specs=(jax.P(), rows, rows),
        out_specs=jax.P(),
    )
    inputs = weights, batch._replace(lanes=None), mask
    expected = values_and_gradients(ours, encoder)(weights, batch, mask, None)[1]
    assert_close(jax.jit(jax.grad(total, (0, 2)))(*inputs), expected[::2])


def test_a_texts_features_depend_on_neither_its_batch_nor_its_lane():
    encoder, weights, batch, mask, _ = drawn(1, SHAPES[2])
    reading = jax.jit(partial(ours, encoder))
    together = reading(weights, batch, mask)
    for row in range(len(mask)):
        alone = jax.tree.map(
            lambda x, row=row: np.pad(x[row : row + 1], [(0, 0), (0, 5), (0, 0)][: x.ndim]),
            (batch._replace(lanes=None), mask),
        )
        tokens, pooled, _ = reading(weights, *alone)
        assert_close((tokens[0, :-5], pooled[0]), (together[0][row], together[1][row]), 1e-5)


def test_a_nan_stays_in_its_text_and_a_huge_input_saturates(small):
    encoder, weights, batch, mask = small
    reading = jax.jit(partial(ours, encoder))
    assert np.isfinite(reading(weights, batch._replace(vectors=1e30 * batch.vectors), mask)[1]).all()
    for row in np.flatnonzero(batch.valid[:, 0]):
        spoilt = batch.vectors.copy()
        spoilt[row, 0, 0] = np.nan
        pooled = reading(weights, batch._replace(vectors=spoilt), batch.valid)[1]
        assert np.flatnonzero(np.isnan(pooled).all(axis=1)).tolist() == [row]


def test_a_batch_without_texts(small):
    encoder, weights, batch, mask = small
    empty = jax.tree.map(lambda x: x[:0], (batch._replace(lanes=None), mask))
    assert [each.shape for each in jax.jit(partial(ours, encoder))(weights, *empty)] == [
        (0, 7, 6),
        (0, 6),
        (0, 6),
    ]


def test_bfloat16_is_near_float32_and_returns_float32(small, monkeypatch):
    def of_tokens(*arguments):
        """Rounding may move a maximum to another token, and its gradient with it."""
        return ours(*arguments)[:1]

    encoder, *inputs = small
    monkeypatch.setattr(precision, "_is_faster_rounded", lambda settings: True)
    rough = Gru(EncoderSettings(hidden_size=3, dtype="bfloat16"), encoder.sizes)
    found, expected = (values_and_gradients(of_tokens, each)(*inputs, None) for each in (rough, encoder))
    assert {each.dtype.name for each in jax.tree.leaves(found)} == {"float32"}
    assert not np.array_equal(found[0][0], expected[0][0])
    assert_close(found, expected, 0.05)
