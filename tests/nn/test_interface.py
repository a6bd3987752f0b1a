"""No method, nor the warm start, nor the judge, needs its encoder to be the GRU."""

import dataclasses
import json

import chex
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import agr_jax
from agr_jax import nn as encoders
from agr_jax.methods import METHODS, agent
from tests.methods.specimens import Specimen
from tests.nn.bag import Bag


@pytest.mark.parametrize("name", METHODS)
def test_every_method_trains_on_another_encoder(name):
    subject = Specimen(dataclasses.replace(METHODS[name], encoder=Bag), warm_start=True)
    before, (state, logged) = flatten_dict(subject.weights), subject.after(2)
    assert "recurrent" not in {path[-1] for path in before}
    chex.assert_tree_all_finite(jax.device_get((state, logged)))
    tables = {path: table for path, table in flatten_dict(state.params).items() if path[-1] == "table"}
    assert tables and not state.params.keys() & set(agent.GROUPS)
    for path, table in tables.items():
        first = before[path][..., 0] if "stacked" in path else before[path]  # a generator for each class
        assert np.array_equal(first, before["agent_encoder", "table"]), f"{path} started cold"
        assert not np.array_equal(before[path], table), f"{path} did not move"


@pytest.mark.slow
def test_a_whole_run_and_its_judge_need_only_the_interface(tmp_path, monkeypatch, tiny_settings):
    monkeypatch.setitem(encoders.ENCODERS, "gru", Bag)
    monkeypatch.setenv("AGR_CACHE_DIR", str(tmp_path / "cache"))
    # A size of its own, since compiled programs are remembered by their settings.
    config = agr_jax.Config(**tiny_settings | {"hidden_size": 13, "agent_learning_rate": 0.05})
    scores = agr_jax.train(config, workdir=tmp_path / "run").evaluate()
    assert "agent_encoder.table" in np.load(tmp_path / "run" / "judge.npz")
    assert json.loads((tmp_path / "run" / "config.json").read_text())["hidden_size"] == 13
    assert scores["accuracy"] > 0.7 and scores["f1"] > scores["f1_random"]
