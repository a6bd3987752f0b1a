"""--preset=paper, where it is more than a list of numbers."""

import json

import jax
import numpy as np
import pytest

from agr_jax import Config
from agr_jax.config.for_data import completed
from agr_jax.methods import METHODS, dmr, grat, invrat, mcd
from agr_jax.store.folder import RunFolder


def test_an_epoch_is_as_many_of_each_class_as_the_rarest_has():
    def steps(**settings):
        return completed(Config(**settings), METHODS["agr"], np.full(32_000, 100), [3200, 28_800]).steps

    assert steps(preset="paper") == 100 * 2 * 3200 / 128
    assert steps(epochs=100, batch_size=128) == 100 * 32_000 / 128


def test_dmr_has_each_tasks_own_weights(specimen):
    def weights(**data):
        options = Config(method="dmr", preset="paper", **data).options
        return options["teacher_weight"], options["moment_weight"]

    assert weights(dataset="beer") == weights(dataset="beer_small", aspect="Aroma") == (0.9, 0.01)
    assert (
        weights(dataset="beer", aspect="palate")
        == weights(dataset="hotel", aspect="cleanliness")
        == (0.1, 0.1)
    )
    assert weights(dataset="hotel") == weights(train_file="a.csv") == (0.1, 0.01)
    usual, swapped = (
        dmr.discriminator_loss(specimen("dmr", **settings).model()).terms
        for settings in ({}, {"options": Config(options={"teacher_weight": 0.9}).options})
    )
    assert (
        swapped["teacher_loss"] / usual["teacher_loss"]
        == pytest.approx(usual["task_loss"] / swapped["task_loss"])
        == 9
    )


def test_invrat_updates_its_predictors_thrice_on_a_mask_that_is_not_drawn(specimen):
    subject = specimen("invrat", preset="paper", dropout=0.0)
    assert ["encoder" in phase.updates for phase in subject.stages[-1].phases] == [True, True, True, False]
    first, second = (invrat.generator_loss(subject.model(random_key=jax.random.key(n))).terms for n in (0, 1))
    assert first == second


def test_mcd_also_steps_on_omega_with_the_predictor(specimen):
    subject = specimen("mcd", preset="paper")

    def on_selector(name):
        gradient = jax.grad(lambda params: mcd.predictor_loss(subject.model(params=params)).terms[name])
        return np.any(gradient(subject.weights)["selector"]["output"]["kernel"])

    assert "selector" in subject.stages[-1].phases[0].updates
    assert on_selector("early_omega_loss") and not on_selector("task_loss")


def test_grat_has_noise_on_its_attention(specimen):
    def attentions(subject):
        return [grat.guide(subject.model(random_key=jax.random.key(n)))[0] for n in (0, 1)]

    assert np.array_equal(*attentions(specimen("grat")))
    assert not np.allclose(*attentions(specimen("grat", preset="paper")))


def test_an_older_folder_keeps_the_preset_that_it_was_trained_with(demo_run, tmp_path):
    record = json.loads((demo_run / "config.json").read_text())
    del record["balanced_epochs"], record["options"]
    (tmp_path / "config.json").write_text(json.dumps(record | {"method": "mcd", "preset": "paper"}))
    config = RunFolder(tmp_path).description().config
    assert (config.balanced_epochs, config.options["early_omega"]) == (False, False)
