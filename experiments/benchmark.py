"""Times FR and AGR on Beer's lengths, beside PyTorch, and then whole commands.
Then it times fine-tuning a transformer, beside the `transformers` library.

Needs the `benchmark` extra, and beer_small, its vectors and Banking77 under AGR_DATA_DIR. Run it alone.
"""

import importlib.util
import json
import os
import platform
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from importlib import metadata
from pathlib import Path
from subprocess import PIPE, Popen, run
from typing import Any

from absl import app, flags

from agr_jax.training import runtime
from experiments import commands, speed_tables, timings
from experiments.pages import ROOT

_ROUNDS = 5
_PRODUCTS = "Large products"
# XLA's library of products ignores its limit on instructions, so the older one is used, which has its own.
_AVX2_ALONE = {
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
_MINILM, _BERT, _BANKING = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-uncased",
    "banking77/train.csv.gz",
)
_FINE_TUNING = {
    "MiniLM-L6, 64 Banking77 queries": {"model": _MINILM, "corpus": _BANKING, "batch_size": 64, "steps": 4},
    "MiniLM-L6, 16 Beer reviews": {"model": _MINILM, "corpus": "beer_small", "batch_size": 16, "steps": 2},
    "bert-base, 32 Banking77 queries": {"model": _BERT, "corpus": _BANKING, "batch_size": 32, "steps": 1},
}

_STEPS = flags.DEFINE_integer("steps", 8, "Training steps in each timed round.", 1)
_SEEDS = flags.DEFINE_integer("seeds", 0, "Also time this many vmapped FR seeds, and on a CPU workers.", 0)
_BFLOAT16 = flags.DEFINE_bool("bfloat16", False, "Also time FR with --dtype=bfloat16.")
_COMMANDS = flags.DEFINE_bool("commands", True, "Time a whole run, `agr explain` and `model.explain`.")
flags.DEFINE_alias("explain", "commands")
_BASELINE = flags.DEFINE_string("baseline", "", "Also time this commit.")
_PARTS = flags.DEFINE_multi_enum("part", ["gru", "transformer"], ["gru", "transformer"], "Which to time.")
_OUTPUT = flags.DEFINE_string("output", "", "Write the figures to this JSON file. Another part's stay in it.")


class Timing:
    """A measurement of timings.py: in one process, or in one on each core as a sweep's workers run."""

    def __init__(
        self,
        timing: str,
        on_each_core: bool = False,
        checkout: Path = ROOT,
        environment: Mapping[str, str] = {},
        **arguments: Any,
    ) -> None:
        print("Starting", timing, arguments, file=sys.stderr)
        command = [sys.executable, "-m", timings.__name__, timing, json.dumps(arguments)]
        variables = {**os.environ, "PYTHONPATH": str(checkout), **environment}
        pins = (
            [partial(os.sched_setaffinity, 0, {core}) for core in runtime.cores()] if on_each_core else [None]
        )
        self._processes: list[Any] = [
            Popen(
                command,
                stdin=PIPE,
                stdout=PIPE,
                text=True,
                bufsize=1,
                preexec_fn=pin,
                cwd=checkout,
                env=variables,
            )
            for pin in pins
        ]

    def lines(self) -> list[str]:
        """Waits for the next line of each process."""
        lines = [process.stdout.readline() for process in self._processes]
        if not all(lines):
            sys.exit("A measurement failed. Its error is above.")
        return lines

    def time_a_round(self) -> None:
        for process in self._processes:
            process.stdin.write("\n")
        self.lines()

    def figures(self) -> timings.Figures:
        """The rates and memory of several processes add up."""
        for process in self._processes:
            process.stdin.close()
        each = [json.loads(line) for line in self.lines()]
        for process in self._processes:
            process.wait()
        return each[0] | {
            name: sum(figures[name] for figures in each)
            for name in {"examples_a_second", "peak"} & {*each[0]}
        }


def in_turns(plans: Mapping[str, Mapping[str, Any]]) -> dict[str, timings.Figures]:
    """The trainers take turns, so that a machine whose speed wanders treats them alike."""
    started = {}
    for name, plan in plans.items():
        started[name] = Timing(**{"steps": _STEPS.value, **plan})
        started[name].lines()
    for _ in range(_ROUNDS):
        for timing in started.values():
            timing.time_a_round()
    return {name: timing.figures() for name, timing in started.items()}


def _plans(on_cpu: bool, baseline: Path | None) -> dict[str, dict[str, Any]]:
    ours: dict[str, dict[str, Any]] = {
        name: {"timing": "jax_training", "name": name.lower()} for name in ("FR", "AGR")
    }
    plans: dict[str, dict[str, Any]] = {
        speed_tables.PADDED: {"timing": "torch_training", "padded": True},
        speed_tables.BUCKETED: {"timing": "torch_training", "padded": False},
    }
    if baseline:
        plans |= {
            f"{name} at {_BASELINE.value}": plan | {"checkout": baseline} for name, plan in ours.items()
        }
    plans |= {_PRODUCTS: {"timing": "matrix_products"}} | ours
    if on_cpu:
        plans["FR, through the library"] = ours["FR"] | {"library": True}
        if platform.machine() == "x86_64":
            plans["FR, held to AVX2"] = ours["FR"] | {"environment": _AVX2_ALONE}
    if _BFLOAT16.value:
        plans["FR, bfloat16"] = ours["FR"] | {"dtype": "bfloat16"}
    if _SEEDS.value:
        plans[f"FR, {_SEEDS.value} vmapped seeds"] = ours["FR"] | {"seeds": _SEEDS.value}
        if on_cpu and hasattr(os, "sched_setaffinity"):
            plans["FR, a process on each core"] = ours["FR"] | {"on_each_core": True}
    return plans


def _machine(device: str, *packages: str) -> str:
    device = f"{device}, " * (device != "cpu")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    return f"{len(runtime.cores())} cores of {commands.processor()}, with {device}{versions}"


def _fine_tuning() -> dict[str, Any]:
    device, steps = Timing("matrix_products").figures()["device"], {}
    groups = [["torch", "agent"], ["joint"]] if device == "cpu" else [["torch"], ["agent"], ["joint"]]
    for name, plan in _FINE_TUNING.items():
        if device != "cpu":  # a round of a few steps is too short to time
            plan = plan | {"steps": _STEPS.value}
        turns = (
            in_turns({who: {"timing": "fine_tuning", "trainer": who, **plan} for who in each})
            for each in groups
        )
        steps[name] = {who: figures for turn in turns for who, figures in turn.items()}
    return {"machine": _machine(device, "jax", "torch", "transformers"), "steps": steps}


def _result(baseline: Path | None) -> dict[str, Any]:
    products = Timing("matrix_products").figures()
    on_cpu = products["device"] == "cpu"
    plans = _plans(on_cpu, baseline)
    # An accelerator is held by one process at a time.
    groups = [plans] if on_cpu else [{name: plan} for name, plan in plans.items()]
    steps = {name: figures for group in groups for name, figures in in_turns(group).items()}
    steps["FR"]["flops"] = steps["FR"]["tokens_a_second"] * timings.FR_FLOPS_A_TOKEN
    checkouts = {f"At {_BASELINE.value}": baseline, "Now": ROOT} if _COMMANDS.value else {}
    return {
        "machine": _machine(products["device"], "jax", "torch"),
        "flops": products["flops"],
        "flops_in_turns": steps.pop(_PRODUCTS)["flops"],
        "baseline": _BASELINE.value,
        "steps": steps,
        "commands": {name: commands.measured(path) for name, path in checkouts.items() if path},
    }


def main(unused: list[str]) -> None:
    if not importlib.util.find_spec("torch"):
        sys.exit("The benchmark needs PyTorch: pip install '.[benchmark]'")
    result: dict[str, Any] = {}
    if "gru" in _PARTS.value:
        with tempfile.TemporaryDirectory() as folder:
            if _BASELINE.value:
                archive = run(["git", "archive", _BASELINE.value], cwd=ROOT, stdout=PIPE, check=True).stdout
                run(["tar", "--extract"], input=archive, cwd=folder, check=True)
            result |= _result(Path(folder) if _BASELINE.value else None)
        print(speed_tables.rendered(result))
    if "transformer" in _PARTS.value:
        result["fine_tuning"] = _fine_tuning()
        print(speed_tables.fine_tuning(result))
    if _OUTPUT.value:
        output = Path(_OUTPUT.value)
        before = json.loads(output.read_text()) if output.exists() else {}
        output.write_text(json.dumps(before | result, indent=1) + "\n")


if __name__ == "__main__":
    app.run(main)
