import numpy as np
import pytest

from agr_jax import Config
from agr_jax.methods import METHODS
from agr_jax.training.for_data import completed


@pytest.mark.parametrize(
    ("decode", "texts", "length", "batch_size", "agent_steps", "steps"),
    [
        ("share", 100_000, 128, 32, 1500, 1250),
        ("sufficient", 100_000, 128, 32, 900, 750),
        ("share", 1440, 720, 16, 550, 450),
        ("sufficient", 1440, 720, 16, 250, 200),
        ("sufficient", 9000, 12, 64, 700, 700),
        ("sufficient", 100, 12, 64, 300, 300),
    ],
)
def test_the_length_of_training_follows_the_texts(decode, texts, length, batch_size, agent_steps, steps):
    found = completed(Config(decode=decode), METHODS["agr"], np.full(texts, length))
    assert (found.batch_size, found.agent_steps, found.steps) == (batch_size, agent_steps, steps)


@pytest.mark.parametrize(
    ("decode", "competition", "counts", "cost"),
    [("share", 1, (), 1), ("share", 0, (), 8), ("share", 1, (5, 5), 8), ("sufficient", 1, (), 8)],
)
def test_the_sections_of_label_columns_are_not_smoothed_twice(decode, competition, counts, cost):
    config = Config(decode=decode, competition=competition)
    assert completed(config, METHODS["agr"], np.full(100, 150), counts).switch_cost == cost
