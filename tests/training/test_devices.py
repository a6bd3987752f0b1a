"""More devices and more hosts give the run that one device does."""

import socket
from contextlib import ExitStack
from functools import partial

import jax
import numpy as np
import pytest

from agr_jax import Config, methods
from agr_jax.core.arrays import Batch, Sizes
from agr_jax.training import devices, loop
from agr_jax.training.step import begin_stage, train_step
from experiments.speed.waits import waits
from tests.training.runs import helpers as runs
from tests.training.runs.helpers import SHORT

short_run = runs.short_run  # a fixture

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="compares with virtual CPU devices")


@on_cpu
@pytest.mark.slow
def test_four_devices_match_one_and_their_checkpoint_restores_on_one(agr, tiny, short_run, tmp_path):
    script = (
        "import sys; from agr_jax.cli.main import main; from agr_jax.training.devices import Placement\n"
        "assert Placement(1, 64).mesh.size == 4\n"
        "five = Placement(5, 64)\n"
        "assert five.mesh.size == 3 and five.fetch(five.each(range(5))) == [0, 1, 2, 3, 4]\n"
        "main(sys.argv[1:])"
    )
    flags = ["train", f"--workdir={tmp_path}", *tiny(**SHORT)]
    with runs.started(
        "-c", script, *flags, "--steps=4", "--schedule_steps=5", JAX_NUM_CPU_DEVICES="4"
    ) as child:
        runs.ended(child)
    assert "resumes at joint step 4" in agr(*flags).err
    runs.assert_same_to_rounding(tmp_path, short_run)


def _hosts(stack, *flags_of_each):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        joining = [
            f"--coordinator=127.0.0.1:{probe.getsockname()[1]}",
            f"--num_processes={len(flags_of_each)}",
        ]
    return [
        stack.enter_context(
            runs.started("-m", "agr_jax", "train", *joining, f"--process_id={number}", *flags)
        )
        for number, flags in enumerate(flags_of_each)
    ]


@on_cpu
@pytest.mark.slow
def test_two_hosts_stop_together_resume_and_match_one(tiny, short_run, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))
    flags = [f"--workdir={tmp_path}", *tiny(**SHORT)]
    with ExitStack() as stack:
        hosts = _hosts(stack, flags, flags)
        runs.wait_until(lambda: runs.names(tmp_path), hosts[0])
        hosts[1].terminate()
        for host in hosts:
            assert "Stopped by SIGTERM" in runs.ended(host, 143)
        first, second = map(runs.ended, _hosts(stack, flags, flags))
    assert "resumes at" in first
    assert "joint step 5: loss" in first and "joint step 5: loss" not in second
    # With a compilation cache, only the first host would find a program, and the others wait for it.
    assert not any(tmp_path.glob("compiled/*-cache"))
    runs.assert_same_to_rounding(tmp_path, short_run)


@on_cpu
@pytest.mark.slow
def test_a_mistake_on_one_host_stops_the_other(tmp_path):
    with ExitStack() as stack:
        hosts = _hosts(stack, [f"--workdir={tmp_path}"], [f"--workdir={tmp_path}", "--batch_size=33"])
        first, second = (runs.ended(host, 2) for host in hosts)
    assert "Another host could not go on" in first and "--batch_size=34" in second
    assert not (tmp_path / "config.json").exists()


def test_half_of_the_flags_that_join_hosts_is_a_mistake(agr, tmp_path):
    finished = agr("train", f"--workdir={tmp_path}", "--num_processes=2")
    assert finished.code == 2 and "all three" in finished.err


def test_nothing_comes_back_to_the_host_between_evaluations(agr, tiny, short_run, tmp_path, monkeypatch):
    """Batches go out by explicit puts. A CPU lets every read past the guard, so fetches are counted too."""
    train_steps, get, fetched_at, steps = loop._train_steps, jax.device_get, [], []

    def guarded(*arguments):
        with jax.transfer_guard("disallow"), jax.transfer_guard_device_to_host("disallow_explicit"):
            train_steps(*arguments)

    def allowed(function):
        def call(*arguments, **options):
            with jax.transfer_guard("allow"):
                return function(*arguments, **options)

        return call

    def counted(function, log, entries):
        return lambda *arguments: (log.extend(entries(*arguments)), function(*arguments))[1]

    monkeypatch.setattr(loop, "_train_steps", guarded)
    for owner, name in ((loop, "_record"), (devices.Placement, "fetch"), (loop.Run, "state_for")):
        monkeypatch.setattr(owner, name, allowed(getattr(owner, name)))
    monkeypatch.setattr(
        devices.Placement, "steps", counted(devices.Placement.steps, steps, lambda *given: given[6])
    )
    monkeypatch.setattr(jax, "device_get", counted(get, fetched_at, lambda *_: [len(steps)]))
    finished = agr("train", f"--workdir={tmp_path}", *tiny(**SHORT))
    assert finished.code == 0, finished.err
    assert sorted(set(fetched_at)) == [0, 2, 4, 5, 5 + 2, 5 + 4, 5 + 5]


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [("float32", "highest"), pytest.param("bfloat16", "default", marks=pytest.mark.slow)],
)
def test_the_agr_step_lowers_for_cuda_and_tpu_with_few_fixed_loops(dtype, precision, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    method, sizes = methods.find("agr"), Sizes(classes=2, environments=1, vector_size=100, learned_words=0)
    lengths = {"steps": 10, "schedule_steps": 10, "agent_steps": 10, "switch_cost": 1.0, "span_length": 24}
    config = Config(dtype=dtype, precision=precision, **lengths)
    index = len(method.stages(config)) - 1
    state = jax.eval_shape(partial(begin_stage, method, sizes, index), config, None)
    tokens, real, rows = (
        np.zeros((128, 256), np.int32),
        np.ones((128, 256), np.float32),
        np.zeros(128, np.int32),
    )
    inputs = Batch(tokens, real, real, rows, rows, lanes=tokens[:70]), np.zeros((1000, 100), np.float32)

    step = jax.jit(partial(train_step, method, sizes, index))
    exported = jax.export.export(step, platforms=["cuda", "tpu"])(state, config, *inputs)

    text = exported.mlir_module()
    assert exported.platforms == ("cuda", "tpu")
    # Five readings of eight tokens a turn, and three backward passes with one more turn for every 16.
    assert waits(step.trace(state, config, *inputs).jaxpr) == {"turns": 5 * 32 + 3 * 48, "transfers": 0}
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert {"HIGHEST" in line for line in products} == {precision == "highest"}
    assert ("xbf16>" in text) == (dtype == "bfloat16")
    assert {str(array.dtype) for array in exported.out_avals} == {"float32", "int32"}


@pytest.mark.parametrize(("tasks", "gpus"), [("2", [0, 1, 2, 3]), ("8", None)])
def test_a_slurm_task_takes_all_the_gpus_of_a_node_that_it_has_alone(agr, tmp_path, monkeypatch, tasks, gpus):
    def initialize(local_device_ids):
        raise ValueError(f"asked for {local_device_ids}")

    for name, value in {"NTASKS": tasks, "STEP_NUM_NODES": "2", "GPUS_ON_NODE": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    assert f"asked for {gpus}" in agr("train", f"--workdir={tmp_path}", "--distributed").err
