"""The C++ kernel against the XLA code, on every instruction set that this processor has."""

from functools import cache, partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agr_jax import AgrError
from agr_jax.core.arrays import Batch, Sizes
from agr_jax.encoders.gru import native
from agr_jax.encoders.gru.encoder import Gru
from agr_jax.encoders.kernel import calls, library
from agr_jax.settings.groups import EncoderSettings

PATHS = library.load().instruction_sets if jax.default_backend() == "cpu" else ()
pytestmark = pytest.mark.skipif(
    not PATHS, reason="the native kernel was not built, or the device is not a CPU"
)

# B, T, D, H. Sizes on either side of a vector's, a tile's, a group's, a chunk's and a block's edge.
SHAPES = [(1, 1, 1, 2), (3, 7, 5, 3), (7, 9, 17, 16), (19, 23, 8, 17), (35, 12, 131, 45), (2, 110, 3, 7)]


def drawn(seed, shape, learned=False, tags=0):
    """An encoder, and what it reads. Texts may be empty, and padding holds real words."""
    (texts, width, size, hidden), random = shape, np.random.default_rng(seed)
    encoder = Gru(EncoderSettings(hidden_size=hidden), Sizes(2, 1, size, 11 if learned else 0), tags)
    weights = {
        name: random.normal(0, 0.03 if name == "embedding" else 0.3, each.shape).astype("f")
        for name, each in jax.eval_shape(encoder.initial, jax.random.key(0)).items()
    }
    weights["input"] /= np.float32(size**0.25)
    lengths = random.choice([0, 1, width, *random.integers(width + 1, size=5)], texts)
    valid = (np.arange(width) < lengths[:, None]).astype("f")
    if random.random() < 0.2:
        valid *= random.random(valid.shape) < 0.8  # padding need not be at the end
    vectors = None if learned else random.normal(size=(texts, width, size)).astype("f")
    batch = Batch(
        random.integers(11, size=valid.shape), valid, random.random(valid.shape) < 0.2, None, None, vectors
    )
    mask = np.where(
        random.random(valid.shape) < 0.5, random.random(valid.shape), random.integers(2, size=valid.shape)
    )
    return encoder, weights, batch, mask.astype("f"), random.integers(tags, size=texts) if tags else None


def read(encoder, weights, batch, mask, tag=None):
    prepared = encoder.prepare(weights, batch, tag)
    return encoder.encode(prepared, mask, batch.breaks), encoder.pool(prepared, mask, batch.valid)


def loss(encoder, weights, batch, mask, tag=None):
    parts = read(encoder, weights, batch, mask, tag)
    return sum(jnp.sum(jnp.sin(part + jnp.arange(part.size).reshape(part.shape) % 7)) for part in parts)


def on(path, function):
    """`function`, traced with that instruction set, or with XLA for ""."""

    def traced(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AGR_KERNEL", "native" if path else "xla")
            patch.setenv("AGR_INSTRUCTION_SET", path)
            return function(*arguments)

    return traced


@cache
def values_and_gradients(path, encoder):
    def both(weights, batch, mask, tag):
        def of(weights, vectors, mask):
            return loss(encoder, weights, batch._replace(vectors=vectors), mask, tag)

        return read(encoder, weights, batch, mask, tag), jax.grad(of, (0, 1, 2))(weights, batch.vectors, mask)

    return jax.jit(on(path, both))


def assert_close(found, expected):
    """Relative to each array's largest entry, since sums over tokens cancel."""
    for (path, one), other in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        limit = 2e-4 * max(1, np.abs(other).max(initial=0))
        np.testing.assert_allclose(one, other, rtol=0, atol=limit, equal_nan=False, err_msg=str(path))


@pytest.mark.parametrize(("number", "shape"), list(enumerate(SHAPES)))
@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32))
def test_values_and_all_gradients_match_the_reference(number, shape, seed):
    encoder, *inputs = drawn(seed, shape, learned=number % 3 == 2, tags=3 * (number % 2))
    expected = values_and_gradients("", encoder)(*inputs)
    for path in PATHS:
        assert_close(values_and_gradients(path, encoder)(*inputs), expected)


@pytest.mark.parametrize("distinct", [3, 700])
def test_words_that_repeat_match_the_reference(distinct):
    """700 are more than a group sums at once."""
    encoder, weights, batch, mask, _ = drawn(0, (16, 90, 4, 37))
    random = np.random.default_rng(0)
    words = random.normal(size=(distinct, 4)).astype("f")[random.integers(distinct, size=mask.shape)]
    inputs = weights, batch._replace(vectors=words, valid=np.ones_like(mask)), mask, None
    for path in PATHS:
        assert_close(values_and_gradients(path, encoder)(*inputs), values_and_gradients("", encoder)(*inputs))


@pytest.fixture(scope="module")
def small():
    return drawn(3, SHAPES[1])[:4]


def assert_same_on_both(function, *arguments):
    compiled = jax.jit(on(PATHS[0], function))
    assert "agr_gru" in compiled.lower(*arguments).as_text()
    assert_close(compiled(*arguments), jax.jit(on("", function))(*arguments))


@pytest.mark.parametrize("wanted", ["mask", "weights"])
def test_one_gradient_alone(small, wanted):
    encoder, *inputs = small
    assert_same_on_both(jax.grad(partial(loss, encoder), 0 if wanted == "weights" else 2), *inputs)


def test_nested_vmaps_over_masks_and_weights(small):
    encoder, weights, batch, mask = small
    over_masks = jax.vmap(jax.value_and_grad(partial(loss, encoder), (0, 2)), (None, None, 0))
    stacked = jax.tree.map(lambda x: np.stack([x, -x]), weights)
    masks = np.stack([mask, 1 - mask, mask * mask])
    assert_same_on_both(jax.vmap(over_masks, (0, None, None)), stacked, batch, masks)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives(small, outer):
    encoder, weights, batch, mask = small
    assert_same_on_both(outer(jax.grad(lambda mask: loss(encoder, weights, batch, mask))), mask)


def test_within_a_callers_shard_map(small):
    encoder, *inputs = small
    rows, mesh = jax.P("rows"), jax.make_mesh((1,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    total = jax.shard_map(
        lambda *shard: jax.lax.psum(loss(encoder, *shard), "rows"),
        mesh=mesh,
        in_specs=(jax.P(), rows, rows),
        out_specs=jax.P(),
    )
    expected = jax.jit(on("", jax.grad(partial(loss, encoder), (0, 2))))(*inputs)
    assert_close(jax.jit(on(PATHS[0], jax.grad(total, (0, 2))))(*inputs), expected)


@pytest.mark.parametrize("path", PATHS)
def test_a_texts_features_depend_on_neither_its_batch_nor_its_padding(path):
    encoder, weights, batch, mask, _ = drawn(1, SHAPES[3])
    reading = jax.jit(on(path, partial(read, encoder)))
    together = reading(weights, batch, mask)
    for row in range(len(mask)):
        alone = jax.tree.map(
            lambda x, row=row: np.pad(x[row : row + 1], [(0, 0), (0, 5), (0, 0)][: x.ndim]), (batch, mask)
        )
        tokens, pooled = reading(weights, *alone)
        assert np.array_equal(tokens[0, :-5], together[0][row]) and np.array_equal(
            pooled[0], together[1][row]
        )


def test_threads_change_no_bit(monkeypatch):
    encoder, *inputs = drawn(0, SHAPES[4])
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(calls, "_threads", lambda name, threads=threads: threads)
        jax.clear_caches()
        results.append(jax.jit(on(PATHS[0], jax.grad(partial(loss, encoder), (0, 2))))(*inputs))
    chex.assert_trees_all_equal(*results)


@pytest.mark.parametrize("path", PATHS)
def test_a_nan_shows_and_a_huge_input_saturates(small, path):
    encoder, weights, batch, mask = small
    reading, batch = jax.jit(on(path, partial(read, encoder))), batch._replace(valid=np.ones_like(mask))
    huge = batch._replace(vectors=1e30 * batch.vectors)
    assert_close(reading(weights, huge, mask), jax.jit(on("", partial(read, encoder)))(weights, huge, mask))
    spoilt = batch.vectors.copy()
    spoilt[1, 2, 0] = np.nan
    pooled = reading(weights, batch._replace(vectors=spoilt), batch.valid)[1]
    assert np.isnan(pooled).all(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize("name", native.Reading._fields)
@pytest.mark.parametrize("spoil", [lambda x: x[..., :-1], lambda x: x[None], lambda x: x.astype(np.float16)])
def test_a_wrong_shape_or_type_is_an_error(small, name, spoil):
    _, weights, batch, mask = small
    weights = weights | {"bias": np.repeat(weights["bias"][:, :, None], len(mask), axis=2)}
    projected = native.project(PATHS[0], batch.valid, batch.vectors, weights["input"])
    reading = native.Reading(batch.valid, projected, batch.vectors, mask, batch.valid, **weights)
    assert native.features(PATHS[0], reading, True).shape == (3, 6)
    with pytest.raises(Exception, match=r"The native kernel: \w+ must be float32 of shape"):
        native.features(
            PATHS[0], reading._replace(**{name: spoil(getattr(reading, name))}), True
        ).block_until_ready()


@pytest.mark.parametrize("filling", [1.0, -1.0])
def test_a_projection_that_the_kernel_did_not_make_is_an_error(small, filling):
    _, weights, batch, mask = small
    weights = weights | {"bias": np.repeat(weights["bias"][:, :, None], len(mask), axis=2)}
    projected = jnp.full_like(native.project(PATHS[0], batch.valid, batch.vectors, weights["input"]), filling)
    reading = native.Reading(batch.valid, projected, batch.vectors, mask, batch.valid, **weights)
    with pytest.raises(Exception, match="must be the result of gru_project"):
        native.features(PATHS[0], reading, True).block_until_ready()


def test_a_batch_without_texts(small):
    encoder, weights, batch, mask = small
    found = on(PATHS[0], read)(encoder, weights, *jax.tree.map(lambda x: x[:0], (batch, mask)))
    assert [each.shape for each in found] == [(0, 7, 6), (0, 6)]


def test_the_environment_chooses_the_kernel(monkeypatch):
    monkeypatch.delenv("AGR_KERNEL", raising=False)
    monkeypatch.delenv("AGR_INSTRUCTION_SET", raising=False)
    assert (library.instruction_set("float32"), library.slow_path_notice("float32")) == (PATHS[0], "")
    assert library.instruction_set("bfloat16") == ""
    monkeypatch.setattr(library, "load", lambda: library.Library(why_absent="it was not built"))
    assert library.instruction_set("float32") == "" and "slow path" in library.slow_path_notice("float32")
    monkeypatch.setenv("AGR_KERNEL", "cuda")
    assert library.instruction_set("float32") == "" and "slow path" in library.slow_path_notice("float32")
    monkeypatch.setenv("AGR_KERNEL", "xla")
    assert library.slow_path_notice("float32") == ""
    for value, cause in [("native", "it was not built"), ("fast", "native, xla")]:
        monkeypatch.setenv("AGR_KERNEL", value)
        with pytest.raises(AgrError, match=cause):
            library.instruction_set("float32")
