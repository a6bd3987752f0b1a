"""The C++ transformer against the Flax network."""

from functools import cache, partial

import chex
import jax
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from agr_jax.encoders.kernel import calls, library
from agr_jax.encoders.transformer import native, passages
from agr_jax.encoders.transformer.architecture import Architecture
from agr_jax.encoders.transformer.network import Network, weight_shapes
from agr_jax.encoders.transformer.pieces import Pieces

PATHS = library.load().instruction_sets if jax.default_backend() == "cpu" else ()
pytestmark = pytest.mark.skipif(
    not PATHS, reason="the native kernel was not built, or the device is not a CPU"
)

BERT = Architecture(3, 32, 2, 112, "gelu", 1e-12, 40, 130, 0, 2)
# Past a panel's depth, with RoBERTa's positions and no token types.
WIDE = Architecture(1, 48, 1, 400, "gelu", 1e-5, 40, 130, 2, 0)
CASES = {
    "windows": (Network(BERT, (("frozen", 1), ("tuned", 2))), 16, (5, 48)),
    "first piece": (Network(BERT._replace(pooling="cls"), (("tuned", 1),)), 16, (5, 48)),
    "after a prompt": (Network(BERT._replace(unpooled=3), (("tuned", 1),)), 16, (5, 48)),
    "several bundles": (Network(WIDE, (("tuned", 1),)), 128, (24, 120)),
}


def reading_of(network, size, seed):
    """Empty texts, rows without a frame, queries, segments, and words that are hidden or partly shown."""
    random, (texts, length), shapes = np.random.default_rng(seed), size, weight_shapes(network.shape)

    def drawn(leaf, *first):
        return np.float32(random.normal(0, 0.25, (*first, *leaf.shape[len(first) :])))

    weights = {name: jax.tree.map(lambda x, n=n: drawn(x, n), shapes["layers"]) for name, n in network.stacks}
    weights["embeddings"] = jax.tree.map(drawn, shapes["embeddings"])
    framing = random.integers(2, 8, (texts, 1)) * (random.random((texts, 1)) > 0.1)
    counts = random.integers(length // -4, length - 8, (texts, 1)).clip(0) * (framing > 0)
    place, ids = np.arange(length), partial(random.integers, 0, 40, size)
    owners = np.where(place < counts, np.cumsum(random.random(size) < 0.7, axis=1), -1)
    pieces = ids(), owners, np.where(place < framing, ids(), -1), random.integers(0, 2, texts)
    mask = np.clip(random.uniform(-0.5, 2, size), 0, 1).round(1)
    segments, shifts = (
        random.random(size) < random.choice([0, 0.1]),
        random.normal(size=(texts, network.shape.width)),
    )
    return passages.Reading(
        *map(np.float32, (mask, segments)), Pieces(*map(np.int32, pieces)), np.float32(shifts), weights
    )


def with_gradients(sums, wanted=("mask", "shifts", "tuned")):
    def run(reading):
        def of(parts):
            weights = reading.weights | {"tuned": parts.pop("tuned", reading.weights["tuned"])}
            return sums(reading._replace(**parts, weights=weights))

        parts = reading._asdict() | reading.weights
        found, pull = jax.vjp(of, {name: parts[name] for name in wanted})
        return found, pull(np.float32(np.sin(np.arange(found.size))).reshape(found.shape))[0]

    return jax.jit(run)


@cache
def compiled(path, case, pooled):
    sums = partial(native.sums, path) if path else passages.sums
    return with_gradients(partial(sums, *CASES[case][:2], pooled))


def assert_close(found, expected):
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4 * max(1, np.abs(theirs).max()))


@pytest.mark.parametrize(
    ("case", "pooled"), [("windows", False), ("several bundles", False), *((case, True) for case in CASES)]
)
@settings(max_examples=8, deadline=None, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32))
def test_values_and_gradients_match_the_reference(case, pooled, seed):
    reading = reading_of(CASES[case][0], CASES[case][2], seed)
    expected = compiled("", case, pooled)(reading)
    for path in PATHS:
        assert_close(compiled(path, case, pooled)(reading), expected)


@pytest.mark.parametrize("case", ["windows", "several bundles"])
def test_rounded_products_are_near_the_floats_and_the_same_on_any_threads(case, monkeypatch):
    network, window, size = CASES[case]
    reading = reading_of(network, size, 2)
    for path in PATHS:
        found = []
        for threads in (1, 3):
            monkeypatch.setattr(calls, "_threads", lambda name, threads=threads: threads)
            found.append(
                with_gradients(partial(native.sums, path, network, window, True, rounded=True))(reading)
            )
        chex.assert_trees_all_equal(*found)
        ours, exact = (
            np.concatenate([*map(np.ravel, jax.tree.leaves(each))])
            for each in (found[0], compiled(path, case, True)(reading))
        )
        error = np.linalg.norm(ours - exact) / np.linalg.norm(exact)
        assert error < 1e-3 and (error > 0 or path != "avx2")


@pytest.mark.parametrize("wanted", ["mask", "shifts", "tuned"])
def test_each_gradient_alone_is_the_same(wanted):
    network, window, size = CASES["windows"]
    reading = reading_of(network, size, 0)
    found = with_gradients(partial(native.sums, PATHS[0], network, window, True), [wanted])(reading)[1]
    assert all(np.any(each) for each in jax.tree.leaves(found))
    chex.assert_trees_all_equal(found[wanted], compiled(PATHS[0], "windows", True)(reading)[1][wanted])


@pytest.mark.parametrize(("threads", "saved_bytes"), [(3, 2**29), (1, 0), (2, 3_000_000)])
def test_neither_threads_nor_the_room_for_saving_change_a_bit(threads, saved_bytes, monkeypatch):
    network, window, size = CASES["several bundles"]
    reading = reading_of(network, size, 1)
    expected = compiled(PATHS[0], "several bundles", True)(reading)
    monkeypatch.setattr(calls, "_threads", lambda name: threads)
    monkeypatch.setattr(native, "_MOST_SAVED_BYTES", saved_bytes)
    found = with_gradients(partial(native.sums, PATHS[0], network, window, True))(reading)
    chex.assert_trees_all_equal(found, expected)


def test_vmap_gives_each_member_its_own_result():
    network, _, size = CASES["windows"]
    run, readings = compiled(PATHS[0], "windows", False), [reading_of(network, size, seed) for seed in (2, 3)]
    found = jax.vmap(run)(jax.tree.map(lambda *each: np.stack(each), *readings))
    chex.assert_trees_all_equal(found, jax.tree.map(lambda *each: np.stack(each), *map(run, readings)))


def test_a_batch_with_nothing_to_read_gives_zeros():
    reading = reading_of(CASES["windows"][0], CASES["windows"][2], 0)
    nothing = reading._replace(pieces=reading.pieces._replace(frames=np.full_like(reading.pieces.frames, -1)))
    assert not any(map(np.any, jax.tree.leaves(compiled(PATHS[0], "windows", True)(nothing))))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda r: r._replace(shifts=r.shifts[:-1]), "shifts must be float32 of shape"),
        (lambda r: r._replace(pieces=r.pieces._replace(ids=np.float32(r.pieces.ids))), "ids must be int32"),
        (lambda r: r._replace(pieces=r.pieces._replace(owners=r.pieces.owners + 99)), "out of range"),
        (lambda r: r._replace(pieces=r.pieces._replace(frames=r.pieces.ids)), "fills the window"),
    ],
)
def test_wrong_arrays_are_an_error(change, cause):
    network, window, size = CASES["windows"]
    with pytest.raises(Exception, match=cause):
        native.sums(PATHS[0], network, window, True, change(reading_of(network, size, 0))).block_until_ready()
