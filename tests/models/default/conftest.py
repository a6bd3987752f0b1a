"""Agents on synthetic tickets. Most read with a tiny random BERT, so their n-grams carry the labels."""

from types import SimpleNamespace

import pytest

import agr_jax
from agr_jax.models.default.encoder import SentenceEncoder
from tests.training.runs.tickets import write_tickets


@pytest.fixture(scope="session")
def tickets(tmp_path_factory):
    """The texts and the labels of other tickets than `agent_run` was fitted on."""
    rows = write_tickets(tmp_path_factory.mktemp("tickets") / "new.csv", 300, seed=1)
    return [row["Description"] for row in rows], [row["Category"] for row in rows]


@pytest.fixture(scope="session")
def model(agent_run):
    return agr_jax.load(agent_run)


@pytest.fixture
def fit(tiny_model, tmp_path_factory):
    """`fit(texts, labels, **more)` takes both the keywords of `train` and those of Config."""

    def fitted(texts, labels, **more):
        lists = {name: more.pop(name) for name in ("queries", "rationales", "sample_weight") if name in more}
        config = agr_jax.Config(**{"encoder": tiny_model} | more)
        return agr_jax.train(config, texts, labels, workdir=tmp_path_factory.mktemp("agent"), **lists)

    return fitted


@pytest.fixture
def readings(monkeypatch):
    """Each call on the encoder from now on: its number of `pieces`, and whether it `has_gradient`."""
    found, mapped = [], SentenceEncoder._map

    def counting(self, passages, of_states, toward):
        if passages:
            found.append(SimpleNamespace(pieces=sum(len(x.ids) for x in passages), has_gradient=bool(toward)))
        return mapped(self, passages, of_states, toward)

    monkeypatch.setattr(SentenceEncoder, "_map", counting)
    return found
