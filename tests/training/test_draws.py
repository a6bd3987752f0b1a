import numpy as np
import pytest

from agr_jax.core.facts import Target
from agr_jax.training.draws import TargetDraws


def test_every_class_of_every_target_is_drawn_equally_often():
    random = np.random.default_rng(0)
    labels = np.stack(
        [random.choice(2, 500, p=[0.9, 0.1]), random.choice(4, 500, p=[0.5, 0.3, 0.1, 0.1]) - 1], 1
    )
    counts = [np.bincount(each[each >= 0]).tolist() for each in labels.T]
    draws = TargetDraws([Target("name", range(len(each)), each) for each in counts])
    rows = random.choice(500, 60_000, p=draws.text_weights(labels) / draws.text_weights(labels).sum())
    drawn = draws(labels[rows], random)
    classes = drawn.labels[np.arange(len(rows)), drawn.chosen]
    assert np.bincount(2 * drawn.chosen + classes) / len(rows) == pytest.approx(
        [1 / 4] * 2 + [1 / 6] * 3, abs=0.01
    )
    assert drawn.chances.mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.01)
