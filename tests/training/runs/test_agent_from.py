"""A run starts from the encoder of one with other rows and classes."""

import shutil

import jax
import numpy as np
import pytest

import agr_jax
from agr_jax.training.runs.launch import opened
from agr_jax.training.runs.loader import Loader
from tests.nn.models import write_model


def rows(*things):
    labels = [things[n % len(things)] for n in range(40 * len(things))]
    return [f"ticket {n} is on my {thing}" for n, thing in enumerate(labels)], labels


def encoder_of(model):
    return jax.tree.leaves(model.agent.params["encoder"])


def test_the_default_model_goes_on_from_a_tuned_encoder_and_learns_a_rare_class(demo_run, tmp_path):
    config = agr_jax.Config(encoder=write_model(tmp_path / "hub"), finetune="yes")
    first = agr_jax.train(config, *rows("refund", "parcel"), workdir=tmp_path / "first")
    first.save(tmp_path / "saved")
    shutil.rmtree(tmp_path / "hub")
    texts, labels = (
        old + new[:6] for old, new in zip(rows("refund", "parcel"), rows("password"), strict=True)
    )
    config = agr_jax.Config(agent_from=tmp_path / "saved")
    later = agr_jax.train(config, texts, labels, workdir=tmp_path / "later")
    assert (
        later.config.method == "agent" and later.predict(texts) == labels and later._stored[0].notes["step"]
    )
    config = agr_jax.Config(agent_from=tmp_path / "first")
    other = agr_jax.train(config, *rows("head", "body"), workdir=tmp_path / "other")
    assert all(map(np.array_equal, encoder_of(other), encoder_of(first)))
    for changes, message in (
        ({"encoder": "hf:a/b"}, "Leave --encoder out"),
        ({"method": "agent", "agent_from": demo_run}, "cannot share an encoder"),
        ({"method": "agr"}, "cannot share an encoder"),
    ):
        with pytest.raises(agr_jax.AgrError, match=message):
            agr_jax.train(config.replace(**changes), texts, labels, workdir=tmp_path / "refused")


def test_players_take_the_encoder_with_each_words_embedding(demo_run, ticket_run, tiny_settings, tmp_path):
    (source := agr_jax.load(demo_run)).save(tmp_path / "saved")
    data = {"train_file": ticket_run.parent / "tickets.csv", "agent_from": tmp_path / "saved"}
    with opened(tmp_path / "run", agr_jax.Config(**tiny_settings, **data), None, Loader()) as run:
        assert run.position == (0, 0)
        ours, theirs = (
            dict(run.state_for(0).params["agent_encoder"]),
            dict(source.agent.params["agent_encoder"]),
        )
        places = run.data.vocabulary.encode(["the"])[0], source.batch(["the"]).tokens[0, 0]
    assert places[0] != places[1]
    np.testing.assert_array_equal(ours.pop("embedding")[places[0]], theirs.pop("embedding")[places[1]])
    assert jax.tree.all(jax.tree.map(np.array_equal, ours, theirs))
