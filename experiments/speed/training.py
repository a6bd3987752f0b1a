"""Times FR's and AGR's steps on Beer's lengths beside PyTorch, and fine-tuning beside `transformers`."""

import importlib.util
import os
import platform
import sys
import tempfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from subprocess import PIPE, run
from typing import Any, NamedTuple

from experiments.common import hardware
from experiments.common.experiment import NO_SEEDS, ROOT, Experiment, Job, Option
from experiments.common.markdown import table
from experiments.common.results import Figures, Results
from experiments.speed import timings, whole_commands
from experiments.speed.turns import Timing, in_turns

_PRODUCTS = "Large products"
_PADDED = "PyTorch FR, padded to 256"
_BUCKETED = "PyTorch FR, bucketed"
# XLA's library of products ignores its limit on instructions, so the older one is used, which has its own.
_AVX2_ALONE = {
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_BERT = "google-bert/bert-base-uncased"
_BANKING = "banking77/train.csv.gz"


class FineTuning(NamedTuple):
    title: str
    model: str
    corpus: str
    batch_size: int
    steps: int  # in each round, on a CPU


_FINE_TUNING = {
    "tuning/minilm_queries": FineTuning("MiniLM-L6, 64 Banking77 queries", _MINILM, _BANKING, 64, 4),
    "tuning/minilm_reviews": FineTuning("MiniLM-L6, 16 Beer reviews", _MINILM, "beer_small", 16, 2),
    "tuning/bert_queries": FineTuning("bert-base, 32 Banking77 queries", _BERT, _BANKING, 32, 1),
}
_OPTIONS = {
    "steps": Option(8, "Training steps in each timed round."),
    "vmapped": Option(0, "Also time this many vmapped FR seeds, and on a CPU a process on each core."),
    "bfloat16": Option(False, "Also time FR with --dtype=bfloat16."),
    "commands": Option(False, "Also time a whole run, `agr explain` and `model.explain`."),
    "baseline": Option("", "Also time this commit."),
}


def _plans(options: Mapping[str, Any], on_cpu: bool, baseline: Path | None) -> dict[str, dict[str, Any]]:
    ours: dict[str, dict[str, Any]] = {
        name: {"timing": "jax_training", "name": name.lower()} for name in ("FR", "AGR")
    }
    plans: dict[str, dict[str, Any]] = {
        _PADDED: {"timing": "torch_training", "padded": True},
        _BUCKETED: {"timing": "torch_training", "padded": False},
    }
    if baseline:
        plans |= {
            f"{name} at {options['baseline']}": plan | {"checkout": baseline} for name, plan in ours.items()
        }
    plans |= {_PRODUCTS: {"timing": "matrix_products"}} | ours
    if on_cpu:
        plans["FR, through the library"] = ours["FR"] | {"library": True}
        if platform.machine() == "x86_64":
            plans["FR, held to AVX2"] = ours["FR"] | {"environment": _AVX2_ALONE}
    if options["bfloat16"]:
        plans["FR, bfloat16"] = ours["FR"] | {"dtype": "bfloat16"}
    if seeds := options["vmapped"]:
        plans[f"FR, {seeds} vmapped seeds"] = ours["FR"] | {"seeds": seeds}
        if on_cpu and hasattr(os, "sched_setaffinity"):
            plans["FR, a process on each core"] = ours["FR"] | {"on_each_core": True}
    return plans


def _machine(device: str, *packages: str) -> str:
    device = f"{device}, " * (device != "cpu")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    return f"{len(hardware.cores())} cores of {hardware.processor()}, with {device}{versions}"


def _fine_tuning(job: Job) -> Figures:
    _, model, corpus, batch_size, steps = _FINE_TUNING[job.case]
    device = Timing("matrix_products").figures()["device"]
    groups = [["torch", "agent"], ["joint"]]
    if device != "cpu":  # One process at a time holds it, and a few steps would be too short to time.
        groups, steps = [["torch"], ["agent"], ["joint"]], job.options["steps"]
    plan = {"timing": "fine_tuning", "model": model, "corpus": corpus, "batch_size": batch_size}
    found: Figures = {"machine": _machine(device, "jax", "torch", "transformers")}
    for group in groups:
        found |= in_turns({who: plan | {"trainer": who} for who in group}, steps)
    return found


def _gru(options: Mapping[str, Any], baseline: Path | None) -> Figures:
    products = Timing("matrix_products").figures()
    on_cpu = products["device"] == "cpu"
    plans = _plans(options, on_cpu, baseline)
    # An accelerator is held by one process at a time.
    groups = [plans] if on_cpu else [{name: plan} for name, plan in plans.items()]
    steps: Figures = {}
    for group in groups:
        steps |= in_turns(group, options["steps"])
    steps["FR"]["flops"] = steps["FR"]["tokens_a_second"] * timings.FR_FLOPS_A_TOKEN
    checkouts = {f"At {options['baseline']}": baseline, "Now": ROOT} if options["commands"] else {}
    return {
        "machine": _machine(products["device"], "jax", "torch"),
        "flops": products["flops"],
        "flops_in_turns": steps.pop(_PRODUCTS)["flops"],
        "baseline": options["baseline"],
        "steps": steps,
        "commands": {name: whole_commands.measured(path) for name, path in checkouts.items() if path},
    }


def _measure(job: Job) -> Figures:
    if not importlib.util.find_spec("torch"):
        sys.exit("The benchmark needs PyTorch: pip install '.[benchmark]'")
    if job.case in _FINE_TUNING:
        return _fine_tuning(job)
    commit = job.options["baseline"]
    if not commit:
        return _gru(job.options, None)
    with tempfile.TemporaryDirectory() as folder:
        archive = run(["git", "archive", commit], cwd=ROOT, stdout=PIPE, check=True).stdout
        run(["tar", "--extract"], input=archive, cwd=folder, check=True)
        return _gru(job.options, Path(folder))


def _steps(steps: Mapping[str, Any]) -> str:
    def row(name: str, figures: Mapping[str, Any]) -> list[str]:
        rate, compiling = figures["examples_a_second"], figures["compile_seconds"]
        ratios = [f"{rate / steps[other]['examples_a_second']:.2f}" for other in (_PADDED, _BUCKETED)]
        return [
            name,
            f"{rate:,.0f}",
            *ratios,
            "" if compiling is None else f"{compiling:.1f}",
            f"{figures['peak'] / 1e9:.2f}",
        ]

    header = ["", "Examples a second", "× padded", "× bucketed", "Compiling (s)", "Peak host memory (GB)"]
    return table(header, [row(name, figures) for name, figures in steps.items()])


def _gru_table(results: Results) -> str:
    result = results.one("gru")
    steps, baseline = result["steps"], result["baseline"]
    rate = {name: figures["examples_a_second"] for name, figures in steps.items()}
    flops, alongside, best = steps["FR"]["flops"], result["flops_in_turns"], result["flops"]
    facts = [
        f"FR's products, counted for every real token, come to {flops / 1e9:,.0f} GFLOP/s. That is "
        f"{flops / alongside:.0%} of the {alongside / 1e9:,.0f} of large products timed in the same turns, "
        f"and {flops / best:.0%} of their best rate, {best / 1e9:,.0f}.",
        f"An AGR step takes {rate['FR'] / rate['AGR']:.2f} times an FR step.",
    ]
    if baseline:
        gains = (rate[name] / rate[f"{name} at {baseline}"] for name in ("FR", "AGR"))
        facts.append("FR is {:.2f} and AGR {:.2f} times as fast as at commit {}.".format(*gains, baseline))
    parts = [f"On {result['machine']}:", _steps(steps), "\n".join(f"- {fact}" for fact in facts)]
    return "\n\n".join([*parts, whole_commands.rendered(result["commands"])] if result["commands"] else parts)


def _fine_tuning_table(results: Results) -> str:
    rows, machines = [], []
    for case in filter(results.has, _FINE_TUNING):
        found = results.one(case)
        trainers = [found[who] for who in ("torch", "agent", "joint")]
        theirs, ours, joint = (each["examples_a_second"] for each in trainers)
        rates = f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}", f"{joint:.1f}"
        peaks = " / ".join(f"{each['peak'] / 1e9:.1f}" for each in trainers)
        rows.append([_FINE_TUNING[case].title, *rates, peaks])
        machines.append(found["machine"])
    header = "`transformers`", "Ours", "Ratio", "AGR's joint step", "Peak memory of the three (GB)"
    if not rows:
        return ""
    return f"On {'; and on '.join(dict.fromkeys(machines))}:\n\n{table(['Texts a second', *header], rows)}"


EXPERIMENT = Experiment(
    dict.fromkeys(["gru", *_FINE_TUNING], NO_SEEDS),
    _measure,
    {"benchmark": _gru_table, "fine_tuning": _fine_tuning_table},
    _OPTIONS,
)
