"""The two ways to lay passages in rows give the same sums and gradients, on made-up pieces."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from agr_jax.core.packing import GAP, packed, token_slots
from agr_jax.nn.transformer import passages
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.nn.transformer.network import Network, weight_shapes
from agr_jax.nn.transformer.pieces import Pieces

BERT = Architecture(2, 16, 2, 24, "gelu", 1e-12, 40, 130, 0, 2)
NETWORKS = {
    "windows": Network(BERT),
    "first piece": Network(BERT._replace(pooling="cls")),
    "after a prompt": Network(BERT._replace(unpooled=3)),
}
WINDOW, TEXTS, LENGTH = 16, 6, 96


def reading_of(network, seed):
    """Empty texts, rows without a frame, queries, segments, and words that are hidden or partly shown."""
    random, size, shapes = np.random.default_rng(seed), (TEXTS, LENGTH), weight_shapes(network.shape)

    def drawn(leaf, *first):
        return np.float32(random.normal(0, 0.25, (*first, *leaf.shape[len(first) :])))

    stacks = ("frozen", "tuned") if network.shape == BERT else ("tuned",)
    weights = {name: jax.tree.map(lambda leaf: drawn(leaf, 1), shapes["layers"]) for name in stacks}
    weights["embeddings"] = jax.tree.map(drawn, shapes["embeddings"])
    framing = random.integers(2, 5, (TEXTS, 1)) * (random.random((TEXTS, 1)) > 0.1)
    counts = random.integers(-8, 40, (TEXTS, 1)).clip(0) * (framing > 0)
    place, ids = np.arange(LENGTH), partial(random.integers, 0, 40, size)
    owners = np.where(place < counts, np.cumsum(random.random(size) < 0.7, axis=1), -1)
    pieces = ids(), owners, np.where(place < framing, ids(), -1), *random.integers(0, 2, (2, TEXTS))
    mask, segments = np.clip(random.uniform(-0.5, 2, size), 0, 1).round(1), random.random(size) < 0.05
    extents, shifts = 2 * counts[:, 0] + 8, random.normal(size=(TEXTS, network.shape.width))
    lanes = token_slots(packed(extents, LENGTH, GAP), extents, TEXTS, LENGTH)
    of_rows = np.float32(mask), np.float32(segments), Pieces(*map(np.int32, pieces)), np.float32(shifts)
    return passages.Reading(*of_rows, lanes, weights)


@cache
def with_gradients(case, pooled, skips=True):
    def run(reading):
        def of(mask, shifts, tuned):
            changed = reading._replace(mask=mask, shifts=shifts, weights=reading.weights | {"tuned": tuned})
            return passages.sums(NETWORKS[case], WINDOW, pooled, changed)

        with pytest.MonkeyPatch.context() as patch, jax.default_matmul_precision("highest"):
            patch.setattr(passages, "skips_hidden_words", lambda: skips)
            patch.setattr(passages, "_PACKED_AT_ONCE", 64)  # several turns
            found, pull = jax.vjp(of, reading.mask, reading.shifts, reading.weights["tuned"])
            return found, pull(np.float32(np.sin(np.arange(found.size))).reshape(found.shape))

    return jax.jit(run)


def assert_close(found, expected):
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4 * max(1, np.abs(theirs).max()), equal_nan=False)


@pytest.mark.parametrize(
    ("case", "pooled"),
    [("windows", False), *(pytest.param(case, True, marks=pytest.mark.slow) for case in NETWORKS)],
)
@settings(max_examples=8, deadline=None, phases=[Phase.generate], derandomize=True)
@given(seed=st.integers(0, 2**32))
def test_a_batchs_lanes_give_what_rows_of_the_shown_pieces_do(case, pooled, seed):
    reading = reading_of(NETWORKS[case], seed)
    assert_close(with_gradients(case, pooled, skips=False)(reading), with_gradients(case, pooled)(reading))


@pytest.mark.slow
def test_vmap_gives_each_member_its_own_result():
    run, readings = (
        with_gradients("windows", False),
        [reading_of(NETWORKS["windows"], seed) for seed in (2, 3)],
    )
    found = jax.vmap(run)(jax.tree.map(lambda *each: np.stack(each), *readings))
    assert_close(found, jax.tree.map(lambda *each: np.stack(each), *map(run, readings)))


def test_a_batch_with_nothing_to_read_gives_zeros():
    reading = reading_of(NETWORKS["windows"], 0)
    reading.pieces.empty_from(0)
    assert not any(map(np.any, jax.tree.leaves(with_gradients("windows", False)(reading))))
