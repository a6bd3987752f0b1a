"""What the n-grams of pieces and of words share."""

import jax
import numpy as np
import pytest

from agr_jax.models.default.ngrams import BUCKETS, Ngrams, in_buckets
from agr_jax.models.default.pieces import Encoded
from agr_jax.models.default.pure import _ngram_logits
from agr_jax.models.ngrams import Runs, commonest, presence, shared_out

# The texts are `a a` and `a`, in which `a` has key 0 and `a a` has key 1.
RUNS = [Runs(*np.array([[0, 0, 1], [0, 1, 2], [0, 0, 0]])), Runs(*np.array([[0], [0], [1]]))]


def test_an_ngram_counts_once_in_a_text_and_less_in_a_longer_one():
    assert presence(RUNS, np.array([3, 0]), 2).toarray().tolist() == [[0.5, 0.5], [1, 0]]


@pytest.mark.parametrize(("is_one_token", "earned"), [(False, [12, 12, 4]), (True, [12, 2, 4])])
def test_repeats_split_their_worth_and_a_token_earns_each_once(is_one_token, earned):
    begins = np.array([True, not is_one_token, True])
    of_places, of_texts = shared_out(RUNS, lambda rows, keys: np.array([4, 10])[keys], begins, 2)
    assert of_places.tolist() == earned and of_texts.tolist() == [14, 4]


def test_the_commonest_keep_their_order():
    assert commonest(np.array([3, 9, 1, 5, 7]), np.array([0, 2, 3, 4]), 2).tolist() == [3, 4]


def test_jax_finds_the_same_ngrams_among_the_shown_pieces():
    pieces = np.int32([5, 6, 5, 6, 7, 8])
    masks = np.float32([[1] * 6, [1, 1, 0, 1, 1, 0], [0, 0, 1, 0, 0, 0], [0] * 6])
    texts = [pieces[mask > 0] for mask in masks]
    buckets = np.append(np.unique(in_buckets(texts, 4, 0).indices), BUCKETS).astype(np.int32)
    weights = np.float32(np.random.default_rng(0).normal(size=(1, len(buckets), 2)))
    model = Ngrams(buckets, weights, np.zeros((1, 2), np.float32), 4)
    placed = Ngrams(*jax.device_put((buckets, weights[0], model.bias[0])), 4)
    found = jax.jit(jax.vmap(lambda mask: _ngram_logits(placed, jax.numpy.asarray(pieces), mask)))(masks)
    assert np.array(found) == pytest.approx(model.logits(Encoded(texts, None), np.zeros(4, int)), abs=1e-5)
