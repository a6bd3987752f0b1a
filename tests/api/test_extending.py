"""A method from outside the package gets everything that a built-in one gets."""

import json
import shutil
import sys

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import agr_jax
from agr_jax import AgrError, Config
from agr_jax.methods import Phase, backbone, joint_method, make_agr
from agr_jax.methods.framework.head import Head
from agr_jax.methods.framework.warm_start import left_cold
from tests.methods.specimens import Specimen
from tests.nn.bag import Bag

SOURCE = """
import jax.numpy as jnp
from agr_jax.methods import Phase, backbone, joint_method

def networks(config, sizes):
    return backbone.generator(config, sizes) | backbone.predictor(config, sizes)

def loss(model):
    outcome = backbone.cooperative_loss(model)
    return outcome._replace(metrics={"margin": jnp.float32(model.config.options["margin"])})

phases = (Phase(loss, backbone.GENERATOR + backbone.PREDICTOR),)
METHOD = joint_method("margins", networks, phases, options={"margin": 0.6})
"""
FLAG = "--method=own_margins:METHOD"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The current folder, with the method's module in it."""
    folder = tmp_path_factory.mktemp("researcher")
    (folder / "own_margins.py").write_text(SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", [*sys.path])
        yield folder


@pytest.fixture(scope="module")
def run(agr, home, tiny):
    finished = agr("train", "--workdir=run", FLAG, "--option=margin=0.25", *tiny(steps=4))
    assert finished.code == 0, finished.err
    return home / "run"


def last_line(folder):
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])


def test_an_option_reaches_the_loss_and_is_recorded(agr, run):
    assert last_line(run)["margin"] == 0.25
    assert json.loads((run / "config.json").read_text())["options"] == {"margin": 0.25}
    assert "--option=margin=0.25" in agr("train", "--workdir=run", FLAG, "--option=margin=0.5").err


@pytest.mark.parametrize("command", [["evaluate"], ["explain", "--text=a head"], ["report"], ["train"]])
def test_each_command_takes_the_flag_and_a_folder_imports_nothing(agr, run, monkeypatch, command):
    assert agr(*command, "--workdir=run", FLAG).code == 0
    monkeypatch.delitem(sys.modules, "own_margins")
    refused = agr(*command, "--workdir=run")
    assert refused.code == 2 and FLAG in refused.err
    assert "own_margins" not in sys.modules


def test_a_method_name_edited_into_a_folder_is_not_imported(agr, run, home):
    (home / "planted.py").write_text("open('imported', 'w').close()")
    config = shutil.copytree(run, home / "edited") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"method": "planted:METHOD"}))
    for command in ("evaluate", "train", "report"):
        assert agr(command, "--workdir=edited").code == 2
    assert not (home / "imported").exists()


def test_a_finished_run_says_that_nothing_was_trained(agr, run):
    assert "nothing was trained" in agr("train", "--workdir=run", FLAG).err


@pytest.mark.slow
def test_the_model_evaluates_and_reports_as_the_commands_do(agr, run, tmp_path):
    model = agr_jax.load(run, method="own_margins:METHOD")
    assert model.evaluate() == json.loads(agr("evaluate", "--workdir=run", FLAG).out)
    texts = ["the head is golden", "a murky pour"]
    given = model.evaluate(texts, ["positive", None], ["golden", [0, 1, 1]])
    assert (given["examples"], given["labelled"], given["human_sparsity"]) == (2, 1, 3 / 7)
    model.report(tmp_path / "page.html")
    agr("report", "--workdir=run", FLAG, f"--output={tmp_path / 'same.html'}")
    assert (tmp_path / "page.html").read_text() == (tmp_path / "same.html").read_text()


@pytest.mark.slow
def test_its_options_can_be_swept(agr, run, home, tiny, tiny_settings):
    config = Config(**tiny_settings | {"steps": 4})
    method = agr_jax.methods.asked_for("own_margins:METHOD")
    rows = agr_jax.run_sweep(config, workdir="sweep", seeds=[0], grid={"margin": [0.25, 0.5]}, method=method)
    assert [(row["margin"], row["runs"]) for row in rows] == [(0.25, 1), (0.5, 1)]
    assert last_line(home / "sweep" / "margin=0.5,seed=0")["margin"] == 0.5
    again = agr(
        "sweep", "--workdir=sweep", FLAG, "--seeds=0", "--grid=margin=0.25,0.5", "--workers=1", *tiny(steps=4)
    )
    assert again.code == 0 and "0.25" in again.out, again.err
    assert agr("report", "--workdir=sweep", FLAG, "--max_texts=2").code == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("own_margins.py:METHOD", "must name a module"),
        ("own_margin:METHOD", "Cannot import"),
        ("own_margins:loss", "not a Method"),
    ],
)
def test_a_wrong_name_is_explained(agr, home, name, cause):
    assert cause in agr("train", "--workdir=never", f"--method={name}").err
    assert not (home / "never").exists()


class FirstFeature(nn.Module):
    @nn.compact
    def __call__(self, features, context, starts, ends, allowed):
        return features[..., 0] * self.param("gain", nn.initializers.ones, ())


def test_agr_takes_another_reward_and_policy():
    def reward(full, before, after, target):
        return 7 + jnp.zeros(target.shape) + jnp.array([-1, 1])

    state, logged = Specimen(make_agr("mine", reward=reward, policy=FirstFeature)).after(1)
    assert logged["reward"] == 7
    assert state.params["policy"].keys() == {"gain"} and state.params["policy"]["gain"] != 1
    with pytest.raises(AgrError, match="one for each draw"):
        Specimen(make_agr("mine", reward=lambda *logits: 1.0)).after(1)


@pytest.mark.slow
def test_the_warm_start_says_which_network_it_cannot_reach(tmp_path, tiny_settings, caplog):
    def networks(config, sizes):
        own = {"generator": Bag(config, sizes), "selector": Head(Bag.features(config), 1)}
        return own | backbone.predictor(config, sizes)

    phases = (Phase(backbone.cooperative_loss, backbone.GENERATOR + backbone.PREDICTOR),)
    config = Config(**tiny_settings | {"steps": 1, "warm_start": True})
    agr_jax.train(config, workdir=tmp_path, method=joint_method("mixed", networks, phases))
    assert "does not reach the networks generator" in caplog.text

    reached = Specimen(make_agr("bags", encoder=Bag))
    assert left_cold(reached.method, reached.config, reached.sizes) == []
    assert np.array_equal(*(reached.weights[group]["table"] for group in ("encoder", "agent_encoder")))
