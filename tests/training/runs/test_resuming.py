"""A run survives what happens to it. The session's `demo_run` is the unbroken one."""

import errno
import json
import os
import shutil
import signal
from dataclasses import replace

import jax
import pytest

import agr_jax
from agr_jax.methods import METHODS
from agr_jax.store.folder import RunFolder
from agr_jax.store.upgrade import FORMAT_VERSION
from tests.training.runs import helpers as runs

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="bit for bit holds on a CPU only")


@pytest.fixture
def workdir(tmp_path):
    return tmp_path / "a run, 100% é"


@pytest.fixture
def train(agr, tiny, workdir, demo_run):
    def train(code=0, **changes):
        finished = agr("train", f"--workdir={workdir}", *tiny(**changes))
        assert finished.code == code, finished.err
        return finished.err

    return train


@pytest.fixture
def copy(demo_run, workdir):
    return shutil.copytree(demo_run, workdir)


def test_signals_save_and_the_same_command_ends_where_an_unbroken_run_does(
    train, workdir, demo_run, tiny_settings
):
    stops = [
        ("agent", 7, signal.SIGTERM),
        ("agent", tiny_settings["agent_steps"], signal.SIGINT),
        ("joint", tiny_settings["steps"] - 7, signal.SIGTERM),
    ]
    handler = signal.getsignal(signal.SIGTERM)
    for stage, step, number in stops:
        with runs.signal_at(stage, step - 1, number):
            assert f"Stopped by {number.name}" in train(128 + number)
        assert runs.names(workdir)[-1].endswith(f"{stage}-{step:09d}")
    assert signal.getsignal(signal.SIGTERM) == handler
    assert agr_jax.load(workdir).explain(["a golden head"])[0].label  # a stopped run can be read
    assert f"resumes at joint step {step}" in train()
    runs.assert_same_run(workdir, demo_run)


def test_a_second_ctrl_c_stops_without_saving(train, workdir):
    with runs.at_step("agent", 3, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]):
        train(130)
    assert runs.names(workdir) == []


_KILLED = """
import os, pathlib, signal, sys
from agr_jax.cli.main import main
from agr_jax.store.checkpoints import Checkpoints

def die():
    os.kill(os.getpid(), signal.SIGKILL)

moment, name = sys.argv[1:3]
if moment == "before":
    save = Checkpoints.save
    Checkpoints.save = lambda self, n, *a, **k: die() if name in n else save(self, n, *a, **k)
else:
    watched = "orbax-checkpoint-tmp" if moment == "during" else "removed-tmp"
    def hook(event, arguments):
        path = str(arguments[0]) if event in ("os.rename", "shutil.rmtree") else ""
        if watched in path and name in path:
            die()
    sys.addaudithook(hook)
main(sys.argv[3:])
"""


@pytest.mark.slow
def test_sigkill_before_during_and_after_a_write_loses_nothing(train, tiny, workdir, demo_run, tiny_settings):
    last = f"agent-{tiny_settings['agent_steps']:09d}"
    for moment, name in (("before", last), ("during", last), ("tidying", "agent")):
        with runs.started("-c", _KILLED, moment, name, "train", f"--workdir={workdir}", *tiny()) as child:
            runs.ended(child, -signal.SIGKILL)
        assert bool(list(workdir.glob("checkpoints/*-tmp*"))) == (moment != "before")
    train()
    runs.assert_same_run(workdir, demo_run)
    assert sorted(os.listdir(workdir / "checkpoints")) == runs.names(demo_run)


def _flip_a_byte(folder):
    largest = max((path for path in folder.rglob("*") if path.is_file()), key=os.path.getsize)
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data)


def _truncate_all(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            os.truncate(path, path.stat().st_size // 2)


def _empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


@pytest.mark.parametrize("damage", [_flip_a_byte, _truncate_all, _empty])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(train, copy, demo_run, damage):
    damage(copy / "checkpoints" / runs.names(copy)[-1])
    assert "warning: The checkpoint" in train()
    runs.assert_same_run(copy, demo_run)


def test_with_every_checkpoint_damaged_nothing_is_overwritten(train, copy):
    for name in runs.names(copy):
        _truncate_all(copy / "checkpoints" / name)
    before = runs.contents(copy)
    assert "There is no earlier one" in train(2)
    assert runs.contents(copy) == before


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.slow
def test_a_full_disk_stops_with_a_message_and_the_run_resumes(train, workdir, demo_run, monkeypatch):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:  # the system refuses the checkpoint's larger files, as it would on a full disk
        with runs.at_step("joint", 0, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))):
            log = train(2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Could not write a checkpoint" in log and "File too large" in log
    whole = runs.contents(workdir / "checkpoints")
    assert sorted(os.listdir(workdir / "checkpoints")) == runs.names(workdir) != []

    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        assert "No space left on device" in train(2)
    assert runs.contents(workdir / "checkpoints") == whole
    train()
    runs.assert_same_run(workdir, demo_run)


@pytest.mark.parametrize("flag, kept", [("learning_rate", {"agent"}), ("agent_learning_rate", set())])
@pytest.mark.slow
def test_a_non_finite_loss_is_not_saved(train, workdir, flag, kept):
    log = train(2, **{flag: 1e38})
    assert "non-finite" in log and f"lower --{flag}" in log
    assert {name.split("-")[1] for name in runs.names(workdir)} == kept
    assert {line["stage"] for line in runs.lines(workdir)} == kept


def test_a_second_process_is_refused(train, copy):
    hold = (
        "import filelock, sys, time\nwith filelock.FileLock(sys.argv[1]): print(flush=True); time.sleep(900)"
    )
    with runs.started("-c", hold, copy / ".lock") as child:
        child.stdout.readline()
        before = runs.contents(copy)
        assert "Another process is training" in train(2)
        assert runs.contents(copy) == before
    assert "is finished" in train()  # a killed process leaves no stale lock


@pytest.mark.parametrize(
    "changes, message",
    [
        ({}, None),
        ({"seed": 1}, "--seed=0, which differs from --seed=1"),
        ({"method": "fr"}, "--method=agr, which differs"),
        ({"agent_steps": 7}, "differs from --agent_steps=7"),
        ({"aspect": "aroma"}, "--aspect=appearance, which differs"),
        ({"train_file": __file__}, "differs from --train_file"),
        ({"vectors": __file__}, "The word vectors differ"),
        ({"steps": 3}, "can be raised, not lowered"),
    ],
)
def test_a_finished_run_is_left_as_it_is(train, copy, changes, message):
    before = runs.contents(copy)
    assert (message or "is finished") in train(2 if message else 0, **changes)
    assert runs.contents(copy) == before


@pytest.mark.slow
def test_raising_steps_and_changing_eval_every_alter_no_step(train, workdir, demo_run, tiny_settings):
    steps = tiny_settings["steps"]
    train(steps=3, schedule_steps=steps, eval_every=1000)
    assert [line["step"] for line in runs.lines(workdir)] == [tiny_settings["agent_steps"], 3]
    RunFolder(workdir).write_evaluation({"step": 3})
    train()
    runs.assert_same_weights(workdir, demo_run)
    assert runs.settings(workdir)["steps"] == steps
    assert not (workdir / "evaluation.json").exists()


def test_a_longer_run_keeps_its_schedule_and_the_settings_that_are_not_repeated(agr, copy, tiny_settings):
    steps = tiny_settings["steps"]
    before = runs.settings(copy)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agr_jax.training.runs.launch.train_together", lambda runs: None)
        assert agr("train", f"--workdir={copy}", f"--steps={2 * steps}").code == 0
    assert runs.settings(copy) == before | {"steps": 2 * steps}
    assert before["schedule_steps"] == steps


@pytest.mark.slow
def test_agent_from_skips_pretraining_and_changes_nothing_else(train, workdir, demo_run, tmp_path):
    assert "Check --agent_from" in train(2, agent_from=tmp_path)
    assert "other sizes" in train(2, agent_from=demo_run, hidden_size=3)
    train(agent_from=demo_run)
    assert {line["stage"] for line in runs.lines(workdir)} == {"joint"}
    runs.assert_same_weights(workdir, demo_run)


@pytest.mark.slow
def test_another_agent_is_refused_on_resuming(agr, tiny, train, copy, demo_run, tmp_path):
    with runs.signal_at("agent", 0):
        agr("train", f"--workdir={tmp_path / 'other'}", *tiny(seed=1))
    assert "has no pretrained agent" in train(2, agent_from=tmp_path / "other")
    with runs.signal_at("joint", 0):
        agr("train", f"--workdir={tmp_path / 'other'}", *tiny(seed=1))
    assert "differs from the one in" in train(2, agent_from=tmp_path / "other")
    assert "is finished" in train(agent_from=demo_run)


def test_a_method_that_has_lost_a_network_does_not_resume(copy):
    with pytest.raises(agr_jax.AgrError, match="also has policy"):
        agr_jax.train(agr_jax.Config(), workdir=copy, method=replace(METHODS["fr"], name="agr"))


def test_files_without_a_config_are_neither_adopted_nor_overwritten(train, copy):
    (copy / "config.json").unlink()
    before = runs.contents(copy)
    assert "but no config.json" in train(2)
    assert runs.contents(copy) == before


def test_a_newer_format_is_refused(train, copy):
    (copy / "config.json").write_text(
        json.dumps(runs.settings(copy) | {"format_version": FORMAT_VERSION + 1})
    )
    assert "Upgrade agr_jax" in train(2)


def test_an_address_of_another_kind_is_refused(agr):
    for address in ("ftp://bucket/run", "s3://bucket/../run", "s3://"):
        finished = agr("train", f"--workdir={address}")
        assert finished.code == 2 and "Give gs://BUCKET/NAME or s3://" in finished.err
