import numpy as np
import pytest

from agr_jax.core.records import Target
from agr_jax.tasks.several import TargetDraws, best_shifts


def test_every_class_of_every_target_is_drawn_equally_often():
    random = np.random.default_rng(0)
    labels = np.stack(
        [random.choice(2, 500, p=[0.9, 0.1]), random.choice(4, 500, p=[0.5, 0.3, 0.1, 0.1]) - 1], 1
    )
    targets = [Target("", [], np.bincount(each[each >= 0]).tolist()) for each in labels.T]
    draws = TargetDraws(targets, labels)
    rows = random.choice(500, 60_000, p=draws.text_weights() / draws.text_weights().sum())
    aims = draws.drawn(labels[rows], random)
    drawn = aims.labels[np.arange(len(rows)), aims.target]
    assert np.bincount(2 * aims.target + drawn) / len(rows) == pytest.approx(
        [1 / 4] * 2 + [1 / 6] * 3, abs=0.01
    )
    assert aims.chances.mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.01)


def test_a_shift_puts_the_threshold_between_the_classes():
    margins = np.array([[-5.0, 1, 0], [-4.0, 1, 0], [-2.0, 3, 0], [-1.0, 3, 0], [-5.0, 0, 0]])
    labels = np.array([[0, 0, 0], [0, 0, 0], [1, 1, 0], [1, 1, 0], [-1, -1, 0]])
    assert best_shifts(margins, labels) == pytest.approx([3, -2, 0], abs=0.15)
