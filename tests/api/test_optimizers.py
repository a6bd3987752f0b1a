"""A user's own optax optimizer, in place of ours."""

import chex
import jax
import numpy as np
import optax
import pytest

import agr_jax
from agr_jax import AgrError
from agr_jax.methods import METHODS
from tests.methods.specimens import Specimen
from tests.training.runs import helpers as runs
from tests.training.runs.tickets import write_tickets

SHORT = {"method": "fr", "steps": 4, "agent_steps": 4, "eval_every": 2, "dev_examples": 20, "max_length": 16}
SHORT |= {"hidden_size": 4, "embedding_size": 4, "warm_start": False}


def awkward():
    """Its state has a random key, an infinity and a schedule's count, and it asks for the loss."""
    rate = optax.linear_schedule(1e-2, 1e-3, 4)
    return optax.chain(
        optax.add_noise(1e-4, 0.5, 0), optax.adamw(rate), optax.contrib.reduce_on_plateau(accumulation_size=9)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_takes_its_steps_from_it(name):
    shift = optax.stateless(lambda gradients, params: jax.tree.map(lambda each: 0 * each + 0.5, gradients))
    subject = Specimen(name, optimizer=shift)
    state, _ = jax.eval_shape(subject.step, subject.start)
    assert not jax.tree.leaves(state.optimizers)
    if name in ("agr", "fr"):
        moved = optax.tree.sub(subject.after(1)[0].params, subject.start.params)
        np.testing.assert_allclose(np.concatenate([*map(np.ravel, jax.tree.leaves(moved))]), 0.5, atol=1e-6)


@pytest.mark.slow
def test_a_run_resumes_exactly_with_it_and_never_without(agr, tmp_path):
    config = agr_jax.Config(**SHORT)
    agr_jax.train(config, workdir=tmp_path / "unbroken", optimizer=awkward())
    agr_jax.train(
        config.replace(steps=2, schedule_steps=4), workdir=tmp_path / "resumed", optimizer=awkward()
    )
    with pytest.raises(AgrError, match="Pass it again"):
        agr_jax.train(config, workdir=tmp_path / "resumed")
    assert "Pass it again" in agr("train", f"--workdir={tmp_path / 'resumed'}", "--steps=4").err
    with pytest.raises(AgrError, match="another optimizer"):
        agr_jax.train(config, workdir=tmp_path / "resumed", optimizer=optax.sgd(0.1))
    model = agr_jax.train(config, workdir=tmp_path / "resumed", optimizer=awkward())
    runs.assert_same_run(tmp_path / "unbroken", tmp_path / "resumed")
    assert agr_jax.load(tmp_path / "resumed").predict(["a head"]) == model.predict(["a head"])


def test_it_cannot_join_a_run_of_ours_and_must_be_one(demo_run, tmp_path):
    with pytest.raises(AgrError, match="with our optimizer"):
        agr_jax.train(agr_jax.Config(), workdir=demo_run, optimizer=optax.sgd(0.1))
    with pytest.raises(AgrError, match="must be an optax optimizer"):
        agr_jax.train(agr_jax.Config(), workdir=tmp_path, optimizer=optax.adam)


@pytest.mark.slow
def test_a_sweeps_workers_get_it(tmp_path):
    config = agr_jax.Config(**SHORT)
    agr_jax.run_sweep(config, workdir=tmp_path, seeds=[0, 1], workers=2, optimizer=optax.set_to_zero())
    model = agr_jax.load(tmp_path / "seed=1")
    runner = model._explainer.ranker.runner
    chex.assert_trees_all_close(runner.params, runner.method.initial_params(model.config, runner.sizes))


@pytest.mark.slow
def test_it_fine_tunes_the_default_model(tiny_model, tmp_path):
    write_tickets(tmp_path / "a.csv", 200, seed=0)
    config = agr_jax.Config(train_file=tmp_path / "a.csv", encoder=tiny_model, finetune="yes", epochs=1)
    heads = [
        agr_jax.train(config, workdir=tmp_path / str(rate), optimizer=optax.sgd(rate)).agent.params["head"][3]
        for rate in (0.0, 0.01)
    ]
    assert [np.any(each) for each in heads] == [False, True]
