"""A setting that the default model has leaves it the model, however the run is started."""

import pytest

import agr_jax
from agr_jax import Config
from agr_jax.store.folder import RunFolder
from agr_jax.training.sweep import launch
from agr_jax.training.sweep.members import members_of
from tests.training.runs.tickets import write_tickets

TUNING = {"epochs": 2, "batch_size": 8, "eval_every": 5, "frozen_layers": 1, "encoder_learning_rate": 1e-4}


@pytest.mark.parametrize("name", TUNING)
def test_in_a_config_and_in_a_grid(name):
    base = Config(train_file="tickets.csv")
    assert base.replace(**{name: TUNING[name]}).method == "agent"
    assert [each.config.method for each in members_of(base, [0], {name: [1, 2]})] == ["agent", "agent"]
    assert base.replace(**{name: TUNING[name]}, steps=20).method == "agr"


def test_in_the_command_and_the_estimator(agr, tiny_model, tmp_path):
    rows = write_tickets(tmp_path / "tickets.csv", 60, seed=0)
    settings = TUNING | {"encoder": tiny_model, "train_file": tmp_path / "tickets.csv"}
    trained = agr("train", f"--workdir={tmp_path / 'run'}", *(f"--{k}={v}" for k, v in settings.items()))
    assert trained.code == 0 and trained.err.startswith("Method: agent.")
    estimator = agr_jax.RationaleClassifier(**TUNING, encoder=tiny_model)
    estimator.fit([row["Description"] for row in rows], [row["Category"] for row in rows])
    assert estimator.model_.config.method == "agent"


def test_a_folder_of_trained_players_keeps_its_method(agr, ticket_run, tmp_path, monkeypatch):
    data = ticket_run.with_name("tickets.csv")
    again = agr("train", f"--workdir={ticket_run}", f"--train_file={data}", "--eval_every=50")
    assert again.code == 0 and again.err.startswith("Method: agr.")

    RunFolder(tmp_path / "seed=0").write_description(RunFolder(ticket_run).description())
    started = []
    monkeypatch.setattr(launch, "_train", lambda trainer, members, plan: started.extend(members) or {})
    agr_jax.run_sweep(Config(train_file=data, eval_every=50), workdir=tmp_path, seeds=[0, 1])
    assert [member.config.method for member in started] == ["agr", "agr"]
