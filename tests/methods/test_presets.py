"""--preset=paper, where it is more than a list of numbers."""

import json

import jax
import numpy as np
import pytest

from agr_jax import Config
from agr_jax.methods import METHODS, dmr, grat, invrat, mcd
from agr_jax.nn import with_encoder
from agr_jax.nn.transformer import defaults
from agr_jax.store.folder import RunFolder
from agr_jax.training.for_data import completed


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


@pytest.mark.parametrize("name", ["mcd", "mrd", "n2r"])
def test_the_generators_two_steps_have_one_adam_state(specimen, name):
    def moments(**settings):
        each = specimen(name, **settings).after(1)[0].optimizers
        return [
            jax.tree.leaves(own.inner_states["selector"]) for own in each if "selector" in own.inner_states
        ]

    first, second = moments(preset="paper")
    assert first[0] == 2 and all(map(np.array_equal, first, second))
    assert {int(own[0]) for own in moments()} == {1}


def test_plmr_trains_its_generators_layers_on_long_texts(tiny_model):
    def frozen(**settings):
        config = with_encoder(Config(method="plmr", encoder=tiny_model, decode="share", **settings))
        return defaults.of_data(config, 10**6, np.full(100, 200), False).frozen_layers

    assert (frozen(preset="paper"), frozen()) == (0, 2) and Config(
        method="plmr", preset="paper"
    ).balanced_epochs
