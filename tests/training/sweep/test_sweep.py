import csv
import json
import os
import shutil
import signal
import statistics

import jax
import pytest

from agr_jax import AgrError, Config
from agr_jax.store.folder import RunFolder
from agr_jax.training import devices
from agr_jax.training.sweep import launch, summary
from agr_jax.training.sweep.members import members_of, parse_grid, shard_of
from agr_jax.training.sweep.workers import shared_out
from tests.training.runs import helpers as runs
from tests.training.runs.helpers import SHORT

short_run = runs.short_run  # a fixture


def rows(workdir):
    with (workdir / "summary.csv").open() as file:
        return list(csv.DictReader(file))


def scores(workdir):
    return json.loads((workdir / "evaluation.json").read_text())


@pytest.fixture
def sweep(agr, tiny, tmp_path):
    def sweep(*flags, code=0):
        finished = agr("sweep", f"--workdir={tmp_path / 'sweep'}", *tiny(**SHORT), *flags)
        assert finished.code == code, finished.err
        return finished

    return sweep


@pytest.fixture
def stack_sizes(monkeypatch):
    sizes, step = [], devices.Placement.steps

    def counted(placement, *arguments):
        sizes.extend([placement.members] * len(arguments[5]))  # one for each step of the call
        return step(placement, *arguments)

    monkeypatch.setattr(devices.Placement, "steps", counted)
    return sizes


@pytest.mark.slow
def test_vmapped_members_match_their_runs_alone_and_one_that_fails_sinks_no_other(
    sweep, agr, tiny, short_run, stack_sizes, tmp_path
):
    finished = sweep("--seeds=0,1", "--grid=learning_rate=2e-3,1e38", "--parallel=vmap", code=2)
    assert stack_sizes == [4] * 10
    assert "2 of 4 runs failed" in finished.err and "non-finite" in finished.err
    members = [tmp_path / f"sweep/learning_rate=0.002,seed={seed}" for seed in (0, 1)]
    for seed, member in enumerate(members):
        agr("train", f"--workdir={tmp_path / str(seed)}", *tiny(**SHORT, seed=seed, learning_rate=2e-3))
        runs.assert_same_to_rounding(member, tmp_path / str(seed))
    printed = json.loads(agr("evaluate", f"--workdir={members[0]}").out)
    assert scores(members[0]) == printed | {"calibrate": "dev"}

    good, bad = rows(tmp_path / "sweep")
    assert (good["learning_rate"], good["runs"], bad["runs"], bad["f1_mean"]) == ("0.002", "2", "0", "")
    f1 = [scores(member)["f1"] for member in members]
    assert f"{statistics.mean(f1):.3f} ± {statistics.stdev(f1):.3f}" in finished.out


@pytest.mark.slow
def test_members_that_stopped_at_different_steps_catch_up_and_go_on_as_one(
    sweep, agr, tiny, short_run, stack_sizes, tmp_path
):
    flags = "--seeds=0,1,2,3", "--parallel=vmap"
    with runs.signal_at("agent", 2):
        sweep(*flags, code=143)
    shutil.rmtree(tmp_path / "sweep/seed=0")
    stack_sizes.clear()
    sweep(*flags)
    assert stack_sizes == [1] * 3 + [4] * 7
    runs.assert_same_to_rounding(tmp_path / "sweep/seed=0", short_run)


def test_shards_add_up_and_finished_members_are_not_redone(sweep, short_run, tmp_path, monkeypatch):
    flags, workdir = ("--seeds=0,1", "--parallel=processes", "--workers=1"), tmp_path / "sweep"
    sweep(*flags, "--shard=1/2")
    assert [path.name for path in workdir.iterdir() if path.is_dir()] == ["seed=1"]
    assert (rows(workdir)[0]["runs"], rows(workdir)[0]["f1_sd"]) == ("1", "")
    sweep(*flags, "--shard=0/2")
    assert rows(workdir)[0]["runs"] == "2"
    runs.assert_same_to_rounding(workdir / "seed=0", short_run)

    before = runs.contents(workdir)
    with monkeypatch.context() as patch:
        patch.setattr(launch.scores, "read", None)
        sweep(*flags)
    assert runs.contents(workdir) == before
    sweep(*flags, "--calibrate=input")
    assert scores(workdir / "seed=0")["calibrate"] == "input"
    assert "differs from --sparsity=0.5" in sweep(*flags, "--sparsity=0.5", code=2).err
    assert rows(workdir)[0]["runs"] == "0"  # scores of other settings are not passed off as these


def test_a_crash_in_one_member_is_its_failure_alone(sweep, short_run, tmp_path):
    with runs.at_step("joint", 1, lambda: 1 / 0):
        finished = sweep("--seeds=0,1", "--parallel=processes", "--workers=1", code=2)
    assert "1 of 2 runs failed: seed=0" in finished.err and "ZeroDivisionError" in finished.err
    assert rows(tmp_path / "sweep")[0]["runs"] == "1"


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator has no workers")
def test_workers_save_on_a_signal_and_resume(tiny, tmp_path):
    def started(name):
        flags = f"--workdir={tmp_path / name}", "--seeds=0,1", "--workers=2"
        return runs.started("-m", "agr_jax", "sweep", *flags, *tiny())

    with started("stopped") as child:
        runs.wait_until(lambda: runs.names(tmp_path / "stopped/seed=0"), child)
        child.send_signal(signal.SIGINT)
        assert "Traceback" not in runs.ended(child, 130)
    with started("stopped") as child:
        assert "seed=0 resumes at" in runs.ended(child)
    # A sweep too: a worker has a share of the cores, and another number of threads rounds otherwise.
    with started("unbroken") as child:
        runs.ended(child)
    for member in ("seed=0", "seed=1"):
        runs.assert_same_run(tmp_path / "stopped" / member, tmp_path / "unbroken" / member)
    assert rows(tmp_path / "stopped")[0]["runs"] == "2"


_WORKERS = """
import os, signal, sys, time, filelock
from agr_jax import Config
from agr_jax.training.sweep.members import members_of
from agr_jax.training.sweep.workers import train_in_workers

class Trainer:
    def train(self, stack):
        (member,) = stack
        if member.config.seed == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        if member.config.seed == 2:
            with filelock.FileLock(sys.argv[1]):
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(2000)
        return {member.name: sorted(os.sched_getaffinity(0))}

if __name__ == "__main__":
    cores = [max(os.sched_getaffinity(0))]
    found = train_in_workers(Trainer().train, members_of(Config(), [0, 1], {}), [cores], int)
    assert "ended with status -9" in found["seed=0"] and found["seed=1"] == cores, found
    train_in_workers(Trainer().train, members_of(Config(), [2], {}), [cores], int)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="this system cannot pin a process")
def test_a_killed_worker_is_replaced_and_a_killed_sweep_leaves_no_worker(tmp_path):
    (tmp_path / "script.py").write_text(_WORKERS)
    with runs.started(tmp_path / "script.py", tmp_path / ".lock", PYTHONPATH=str(runs.ROOT)) as child:
        runs.ended(child, -signal.SIGKILL)  # a worker that lived on would hold the output open
    with RunFolder(tmp_path).locked(wait=True):
        pass


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--grid=sparsity", "has no values"),
        ("--grid=sparsty=0.1", "Did you mean sparsity?"),
        ("--grid=sparsity=0.1,20", "between 0 and 1"),
        ("--grid=warm_start=maybe", "true or false"),
        ("--grid=method=fr,frr", "Unknown method 'frr'"),
        ("--grid=seed=1,2", "--seeds=1,2"),
        ("--grid=steps=1,2", "both as --steps and in --grid"),
        ("--grid=train_file=missing.csv", "no such file"),
        ("--seeds=0,x", "whole number"),
        ("--seeds=", "whole number"),
        ("--shard=2/2", "from 0 to N-1"),
        ("--shard=1", "must be I/N"),
    ],
)
def test_a_mistake_is_found_before_anything_is_trained(sweep, tmp_path, flag, message):
    assert message in sweep(flag, code=2).err
    assert not (tmp_path / "sweep").exists()


def test_a_run_folder_is_not_taken_for_a_sweep(agr, demo_run):
    assert "holds one run" in agr("sweep", f"--workdir={demo_run}").err


def test_names_do_not_depend_on_spelling_and_stay_in_the_folder():
    def names(*entries):
        return [member.name for member in members_of(Config(), [3], parse_grid(entries))]

    expected = ["sparsity=0.1,warm_start=true,seed=3"]
    assert (
        names("warm_start=True,1", "sparsity=0.10") == names("sparsity=1e-1", "warm_start=true") == expected
    )
    paths = names("vectors=../a/v.txt,../b/v.txt,V.txt,v.txt,,hf:x/" + "y" * 300)
    assert len({name.lower() for name in paths}) == 6
    assert all("/" not in name and len(name) < 80 for name in paths)
    with pytest.raises(AgrError, match="twice"):
        names("method=fr", "method=rnp")


def test_shards_and_stacks_cover_every_member_once():
    members = members_of(Config(), [0, 1, 2], parse_grid(["sparsity=0.1,0.2", "method=fr,rnp"]))
    for count in (1, 5, 13):
        assert [m for index in range(count) for m in shard_of(members, f"{index}/{count}")] == members
    assert {member.config.method for member in shard_of(members, "0/2")} == {"fr"}
    assert list(launch.stacks_of(members, 16)) == [members[:6], members[6:]]
    assert [len(stack) for stack in launch.stacks_of(members, 5)] == [3, 3, 3, 3]
    assert shared_out([4, 5, 6, 7], 2) == [[4, 6], [5, 7]]
    assert shared_out([4], 2) == [[4], [4]]


def test_the_summary_has_the_sample_deviation_and_counts_degenerate_runs(tmp_path):
    members = members_of(Config(), [0, 1, 2], parse_grid(["ablation=,causal"]))
    for member, f1 in zip(members, [0.2, 0.4, 0.6, 0.5], strict=False):
        RunFolder(tmp_path / member.name).write_evaluation(
            {"f1": f1, "accuracy": None, "degenerate": f1 < 0.3}
        )
    assert summary.table(summary.write_summary(tmp_path, members), ["ablation"]).splitlines() == [
        "--ablation  runs  degenerate  f1",
        "(unset)     3     1           0.400 ± 0.200",
        "causal      1     0           0.500",
    ]
    assert float(rows(tmp_path)[0]["f1_sd"]) == pytest.approx(0.2)
