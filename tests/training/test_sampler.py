import jax
import numpy as np
import pytest

from agr_jax.core.facts import Target
from agr_jax.core.strata import Strata
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.training.sampler import Sampler, text_weights


def weights(texts):
    counts = np.bincount(texts.labels[:, 0]).tolist()
    return text_weights([Target("", ["a", "b"], counts)], texts.labels)


@pytest.fixture(scope="module")
def texts():
    random = np.random.default_rng(0)
    lengths, labels = random.integers(1, 200, 1000), (random.random(1000) < 0.1).astype(np.int32)
    tokens = np.repeat(np.arange(1000, dtype=np.int32), lengths)
    return EncodedTexts(
        (),
        tokens,
        tokens,
        tokens < 0,
        tokens >= 0,
        lengths,
        np.cumsum(lengths) - lengths,
        labels[:, None],
        labels * 0,
    )


def test_classes_are_balanced_and_no_row_is_discarded(texts):
    strata = Strata(texts.lengths, weights(texts), 32, (0,))
    rows = np.array([strata.rows(step) for step in range(600)])
    assert texts.labels[rows].mean() == pytest.approx(0.5, abs=0.02)
    assert len(np.unique(rows)) == len(texts)
    assert (texts.lengths[rows] <= strata.bounds).all()


def test_a_pass_has_each_text_once_where_all_weigh_the_same(texts):
    strata = Strata(texts.lengths, np.ones(len(texts)), 40, (0,))
    first, second = np.array([strata.rows(step) for step in range(50)]).reshape(2, -1)
    assert sorted(first) == sorted(second) == [*range(1000)] and first.tolist() != second.tolist()


def test_fewer_texts_than_rows_and_a_text_without_weight():
    strata = Strata(np.array([3, 90, 5]), np.array([1.0, 0, 3]), 8, (0,))
    assert np.bincount(strata.rows(7)).tolist() == [2, 0, 6]


def test_a_batch_depends_on_the_step_alone_and_its_shape_not_on_the_seed(texts):
    walked = Sampler(texts, weights(texts), 32, 0, 0)
    rows = [walked.strata.rows(step) for step in range(100)][-1]
    assert Sampler(texts, weights(texts), 32, 0, 0, devices=4).strata.rows(99).tolist() == rows.tolist()
    other = Sampler(texts, weights(texts), 32, 1, 0)
    assert other.strata.rows(99).tolist() != rows.tolist()
    np.testing.assert_array_equal(other.batch(3).lanes, walked.batch(99).lanes)
    tokens, valid, *_ = walked.batch(99)
    np.testing.assert_array_equal(tokens, rows[:, None] * valid)
    np.testing.assert_array_equal(valid.sum(axis=1), texts.lengths[rows])


@pytest.mark.parametrize("batch_size", [1, 7, 32])
def test_every_stratum_has_one_row(texts, batch_size):
    bounds = Sampler(texts, np.ones(len(texts)), batch_size, 0, 0).strata.bounds
    quantiles = np.quantile(texts.lengths, np.arange(1, batch_size + 1) / batch_size)
    np.testing.assert_allclose(np.sort(bounds), quantiles, atol=2)


def test_a_cpu_gets_lanes_that_fill_its_vectors_and_an_accelerator_short_ones(texts, monkeypatch):
    assert len(Sampler(texts, weights(texts), 128, 0, 0, 2).batch(0).lanes) % (2 * 16) == 0
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    batch = Sampler(texts, weights(texts), 128, 0, 0, 2).batch(0)
    assert batch.lanes.shape[1] == batch.valid.shape[1]


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_lanes_hold_each_token_once_on_its_own_device_with_little_padding(texts, devices):
    batch = Sampler(texts, weights(texts), 128, 0, 0, devices).batch(5)
    for lanes, rows in zip(np.split(batch.lanes, devices), np.split(np.arange(128), devices), strict=True):
        assert np.isin(lanes[lanes >= 0] // batch.valid.shape[1], rows).all()
    counts = np.bincount(batch.lanes[batch.lanes >= 0], minlength=batch.valid.size)
    assert counts.max() == 1 and counts[batch.valid.ravel() > 0].all()
    assert batch.valid.sum() / batch.lanes.size > 0.85 > 0.55 > batch.valid.mean()


def test_every_class_of_every_target_is_drawn_equally_often(texts):
    random = np.random.default_rng(0)
    labels = np.stack(
        [random.choice(2, 500, p=[0.9, 0.1]), random.choice(4, 500, p=[0.5, 0.3, 0.1, 0.1]) - 1], 1
    )
    counts = [np.bincount(each[each >= 0]).tolist() for each in labels.T]
    targets = [Target("name", range(len(each)), each) for each in counts]
    chances = text_weights(targets, labels)
    rows = random.choice(500, 60_000, p=chances / chances.sum())
    drawn = Sampler(texts, weights(texts), 32, 0, 0, targets=targets).drawn_targets(labels[rows], 0)
    classes = drawn.labels[np.arange(len(rows)), drawn.chosen]
    assert np.bincount(2 * drawn.chosen + classes) / len(rows) == pytest.approx(
        [1 / 4] * 2 + [1 / 6] * 3, abs=0.01
    )
    assert drawn.chances.mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.01)
