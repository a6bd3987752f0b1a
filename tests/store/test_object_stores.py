"""Runs, sweeps, models and data on an S3 server. Another machine is another cache folder."""

# ruff: noqa: F811
import json
import shutil
import signal
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import pytest

import agr_jax
from agr_jax.core.addresses import path_of, store_of
from agr_jax.store import mirror
from agr_jax.store.folder import RunFolder
from tests.store.s3 import address, relay  # noqa: F401
from tests.training.runs import helpers as runs
from tests.training.runs.helpers import SHORT, short_run  # noqa: F401
from tests.training.runs.tickets import write_tickets
from tests.training.test_devices import _hosts

TEXTS = ["The head is golden. I was charged twice!", "My parcel never arrived"]


def copied(address):
    (folder := RunFolder(address)).fetch()
    return folder.path


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "_PATIENCE", 20)
    return lambda name: monkeypatch.setenv("AGR_CACHE_DIR", str(tmp_path / name))


@pytest.fixture
def job(address, machine):
    """`with job(name) as folder` holds the address, on a machine of that name."""

    @contextmanager
    def holding(name):
        machine(name)
        with (folder := RunFolder(address)).locked():
            yield folder

    return holding


def save(folder, step):
    """As a run does, with files that say which step they are of."""
    with folder.writing():
        shutil.rmtree(folder.path / "checkpoints", ignore_errors=True)
        (checkpoint := folder.path / f"checkpoints/00-joint-{step:09d}").mkdir(parents=True)
        for path in (folder.path / "config.json", checkpoint / "a", checkpoint / "b"):
            path.write_text(str(step))


def checkpoints(folder):
    return {f"{path.parent.name[-1]}{path.name}": path.read_text() for path in folder.glob("checkpoints/*/*")}


def test_a_run_that_moves_between_machines_ends_bit_for_bit(agr, tiny, address, short_run, machine, tmp_path):
    flags = "train", f"--workdir={address}", *tiny(**SHORT)
    with runs.signal_at("joint", 2, signal.SIGTERM):
        assert agr(*flags).code == 143
    machine("second")
    assert f"{address} holds a run with --seed=0" in agr(*flags, "--seed=1").err
    assert f"{address} resumes at joint step 3" in agr(*flags).err
    runs.assert_same_run(copied(address), short_run)
    assert {path.name for path in (tmp_path / "second").rglob("*") if path.is_file()} <= {".lock"}
    store_of(address).get(address, str(tmp_path / "downloaded"), recursive=True)
    assert runs.names(tmp_path / "downloaded") == runs.names(copied(address))
    for place in (address, tmp_path / "downloaded"):
        assert agr_jax.load(place).explain(TEXTS) == agr_jax.load(short_run).explain(TEXTS)


@pytest.mark.slow
def test_a_killed_job_resumes_elsewhere(tiny, address, short_run, machine):
    command = "-m", "agr_jax", "train", f"--workdir={address}", *tiny(**SHORT)
    with runs.started(*command) as first:
        runs.wait_until(lambda: any("joint" in name for name in store_of(address).find(address)), first)
        first.kill()
    machine("second")
    with runs.started(*command) as second:
        assert "resumes at" in runs.ended(second)
    runs.assert_same_run(copied(address), short_run)


@pytest.mark.slow
def test_two_hosts_need_no_shared_disk(tiny, address):
    flags = [f"--workdir={address}", "--method=rnp", "--competition=1", *tiny(**SHORT, section_steps=2)]
    with ExitStack() as stack:
        for host in _hosts(stack, flags, flags):
            runs.ended(host)
    assert runs.saved(copied(address)).notes["step"] == SHORT["steps"]


class Killed(BaseException):
    pass


@contextmanager
def before_write(number, happen):
    """Calls `happen` once, before that request of those that change the store."""
    store, writes = store_of("s3://"), count()

    def counted(write):
        return lambda *given, **more: (next(writes) == number and happen(), write(*given, **more))[1]

    with pytest.MonkeyPatch.context() as patch:
        for name in ("pipe_file", "rm_file"):
            patch.setattr(store, name, counted(getattr(store, name)))
        yield


@pytest.mark.parametrize("number", range(7))
def test_a_kill_at_any_write_leaves_one_whole_checkpoint(job, address, number):
    def kill():
        raise Killed

    with job("first") as folder:
        save(folder, 1)
        with before_write(number, kill), pytest.raises(Killed):
            save(folder, 2)
    with job("second") as folder:
        assert checkpoints(folder.path) in ({"1a": "1", "1b": "1"}, {"2a": "2", "2b": "2"})
        save(folder, 3)
    assert len(store_of(address).find(f"{address}/checkpoints")) == 2


@pytest.mark.parametrize("number", range(5))
def test_of_two_jobs_one_goes_on_wherever_the_other_is(job, address, number):
    def overtake():
        with job("second") as other, other.writing():
            (checkpoint := other.path / "checkpoints/00-joint-000000002").mkdir()
            for name in "ab":
                (checkpoint / name).write_text("second")

    with job("first") as folder:
        save(folder, 1)
        with before_write(number, overtake), pytest.raises(agr_jax.AgrError, match="Another job has saved"):
            save(folder, 2)
    assert checkpoints(copied(address)) == {"1a": "1", "1b": "1", "2a": "second", "2b": "second"}


def test_an_outage_is_waited_out_and_a_long_one_loses_nothing(job, address, relay, monkeypatch):
    monkeypatch.setattr(mirror, "_PAUSE", 0)
    monkeypatch.setattr(mirror.log, "warning", lambda *_: setattr(relay, "is_cut", False))
    with job("first") as folder:
        with before_write(3, lambda: setattr(relay, "is_cut", True)):
            save(folder, 1)
        monkeypatch.setattr(mirror, "_PATIENCE", 0)
        relay.is_cut = True
        with pytest.raises(agr_jax.AgrError, match="this machine keeps the last"):
            save(folder, 2)
    with pytest.raises(agr_jax.AgrError, match=f"Could not use {address}"):
        agr_jax.load(address)
    relay.is_cut = False
    assert checkpoints(copied(address)) == {"1a": "1", "1b": "1"}
    with job("first"):
        assert checkpoints(copied(address)) == {"2a": "2", "2b": "2"}


@pytest.mark.parametrize("error", [(501, "NotImplemented"), (403, "AccessDenied"), (400, "InvalidArgument")])
def test_a_refusal_is_not_tried_again(job, relay, error, caplog):
    relay.upload_error = error
    with job("first") as folder, pytest.raises(agr_jax.AgrError, match=r"says no.*refuses"):
        save(folder, 1)
    assert "Trying again" not in caplog.text


@pytest.mark.parametrize("error", [(503, "SlowDown"), (400, "RequestTimeout"), (409, "OperationAborted")])
def test_a_busy_store_is_tried_again(job, address, relay, error, monkeypatch):
    monkeypatch.setattr(mirror, "_PAUSE", 0)
    monkeypatch.setattr(mirror.log, "warning", lambda *_: setattr(relay, "upload_error", None))
    relay.upload_error = error
    with job("first") as folder:
        save(folder, 1)
    assert checkpoints(copied(address)) == {"1a": "1", "1b": "1"}


def test_a_server_without_conditional_writes_is_refused(job, address, monkeypatch):
    write = store_of(address).pipe_file
    monkeypatch.setattr(store_of(address), "pipe_file", lambda name, content, mode="": write(name, content))
    with job("first") as folder, pytest.raises(agr_jax.AgrError, match="ignores conditional writes"):
        save(folder, 1)


def test_other_files_there_are_left_alone(agr, job, address):
    store = store_of(address)
    store.pipe({f"{address}/notes.txt": b"mine", f"{address}/metrics.jsonl": b"mine"})
    assert "but no config.json" in agr("train", f"--workdir={address}").err
    names = ["notes.txt", "checkpoints/00-joint-000000001/../../../escaped"]
    turn = {"number": 1, "job": "", "files": dict.fromkeys(names, ""), "loose": names}
    store.pipe_file(f"{address}/.turns/000000001", json.dumps(turn).encode())
    with job("first") as folder:
        save(folder, 1)
    assert store.cat_file(f"{address}/notes.txt") == b"mine" and not (copied(address) / "notes.txt").exists()


def test_an_uploaded_model_opens(agent_run, address, tmp_path):
    (model := agr_jax.load(agent_run)).save(tmp_path)
    store_of(address).put(f"{tmp_path}/", address, recursive=True)
    assert agr_jax.load(address).explain(TEXTS) == model.explain(TEXTS)


def test_a_sweep_on_data_in_the_store(agr, tiny_model, address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tickets(Path("tickets.csv"), 100, seed=0)
    data, workdir = f"{address}/tickets.csv", f"--workdir={address}/sweep"
    flags = workdir, f"--train_file={data}", f"--encoder={tiny_model}", "--seeds=0,1", "--workers=1"
    assert f"{data}: no such file" in agr("sweep", *flags).err
    store_of(address).put_file("tickets.csv", data)
    assert [agr("sweep", *flags, f"--shard={n}/2").code for n in range(2)] == [0, 0]
    assert store_of(address).cat_file(f"{address}/sweep/summary.csv").splitlines()[1].startswith(b"2,0,")
    member = f"--workdir={address}/sweep/seed=1"
    recorded = runs.settings(copied(f"{address}/sweep/seed=1"))
    assert [recorded["train_file"]] == [data] == [*recorded["data"]["sources"]]
    shutil.rmtree(path_of(address))
    assert json.loads(agr("evaluate", member).out)["examples"] > 5
    assert agr("explain", member, f"--input_file={data}").out.count("\n") == 100
    assert "must be on a disk" in agr("explain", member, "--text=a", f"--output={address}/a.csv").err
    assert agr("report", workdir).code == 0 and Path("report.html").exists()
    assert "agent" in agr("compare", f"{address}/sweep").out


@pytest.mark.slow
def test_a_sweeps_workers_write_to_the_store(agr, tiny, address):
    finished = agr("sweep", f"--workdir={address}", "--seeds=0,1", "--workers=2", *tiny(**SHORT))
    assert finished.code == 0 and RunFolder(f"{address}/seed=1").read_evaluation(), finished.err
