import itertools

import jax
import numpy as np
import pytest

from agr_jax.core import decoding
from agr_jax.core.levels import RESOLUTION

MASKS = np.array(list(itertools.product([0, 1], repeat=8)))


def best_mask(gains, costs):
    masks = np.unique(MASKS[:, : len(gains)], axis=0)
    return masks[np.argmax(masks @ gains - np.abs(np.diff(masks)) @ costs[:-1])]


def test_one_threshold_on_the_scores_gives_the_best_mask_at_that_threshold():
    random = np.random.default_rng(0)
    logits, costs = random.normal(0, 3, (40, 8)), random.uniform(0, 3, (40, 8))
    lengths = random.integers(1, 9, 40)
    valid = (np.arange(8) < lengths[:, None]).astype(np.float32)
    scores = np.asarray(jax.jit(decoding.viterbi_scores)(logits, valid, costs))
    for threshold, (row, length) in itertools.product((-2, -0.5, 0, 1, 2.5), enumerate(lengths)):
        expected = best_mask(logits[row, :length] - threshold, costs[row, :length])
        assert (scores[row, :length] >= threshold).tolist() == expected.tolist()


def test_without_a_cost_the_scores_are_the_logits():
    logits = np.array([[1.5, -3.25, 0.1]], np.float32)
    scores = decoding.viterbi_scores(logits, np.ones_like(logits), np.zeros_like(logits))
    np.testing.assert_allclose(scores, logits, atol=2 * RESOLUTION)


def test_ranks_and_the_kept_token_ignore_padding():
    logits, valid = np.array([[0.0, 2, 1, 9]]), np.array([[1.0, 1, 1, 0]])
    assert decoding.rank_scores(logits, valid)[0, :3].tolist() == pytest.approx([-2 / 3, 0, -1 / 3])
    kept = decoding.best_token(np.array([[5, 5, 5, 7]]), logits, valid, valid)
    assert kept.tolist() == [[False, True, False, False]]


def test_the_kept_token_is_a_word_if_there_is_one():
    levels, valid = np.array([[1, 9, 2]] * 2), np.ones((2, 3))
    kept = decoding.best_token(levels, 0 * valid, valid, np.array([[1, 0, 1], [0, 0, 0]]))
    assert kept.argmax(axis=1).tolist() == [2, 1]
