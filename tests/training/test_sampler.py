import numpy as np
import pytest

from agr_jax.core.facts import Target
from agr_jax.text.texts import Texts, bucket_widths
from agr_jax.training.draws import TargetDraws
from agr_jax.training.sampler import Sampler


def weights(texts):
    counts = np.bincount(texts.labels[:, 0]).tolist()
    return TargetDraws([Target("", ["a", "b"], counts)]).text_weights(texts.labels)


@pytest.fixture(scope="module")
def texts():
    random = np.random.default_rng(0)
    lengths, labels = random.integers(1, 200, 1000), (random.random(1000) < 0.1).astype(np.int32)
    tokens = np.repeat(np.arange(1000, dtype=np.int32), lengths)
    return Texts(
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


def test_few_buckets_hold_every_text(texts):
    widths = bucket_widths(texts.lengths, 32)
    assert 2 <= len(widths) <= 5
    assert widths[-1] >= texts.lengths.max()


def test_classes_are_balanced_and_no_row_is_discarded(texts):
    sampler = Sampler(texts, weights(texts), 32, 0, 0)
    rows = np.concatenate([sampler.rows(step)[0] for step in range(600)])
    assert texts.labels[rows].mean() == pytest.approx(0.5, abs=0.02)
    assert len(set(rows)) == len(texts)


def test_a_batch_depends_on_the_step_alone_and_its_width_not_on_the_seed(texts):
    walked = Sampler(texts, weights(texts), 32, 0, 0)
    rows, width = [walked.rows(step) for step in range(100)][-1]
    assert Sampler(texts, weights(texts), 32, 0, 0).rows(99)[0].tolist() == rows.tolist()
    other_rows, other_width = Sampler(texts, weights(texts), 32, 1, 0).rows(99)
    assert other_width == width
    assert other_rows.tolist() != rows.tolist()
    tokens, valid, *_ = walked.batch(99)
    np.testing.assert_array_equal(tokens, rows[:, None] * valid)
    np.testing.assert_array_equal(valid.sum(axis=1), texts.lengths[rows])


def test_cheap_padding_uses_fewer_widths_for_the_same_texts(texts):
    narrow, wide = (Sampler(texts, np.ones(len(texts)), 32, 0, 0, cheap) for cheap in (False, True))
    pairs = [(narrow.batch(step), wide.batch(step)) for step in range(30)]
    assert all(np.array_equal(a.tokens[a.valid > 0], b.tokens[b.valid > 0]) for a, b in pairs)
    assert len({b.tokens.shape for _, b in pairs}) < len({a.tokens.shape for a, _ in pairs})
