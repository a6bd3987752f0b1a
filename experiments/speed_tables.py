"""The benchmark's result file, as Markdown."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from experiments.markdown import table

RESULT_FILE = Path(__file__).parent / "results" / "performance.json"
PADDED, BUCKETED = "PyTorch FR, padded to 256", "PyTorch FR, bucketed"


def _steps(steps: Mapping[str, Any]) -> str:
    def row(name: str, figures: Mapping[str, Any]) -> list[str]:
        rate, compiling = figures["examples_a_second"], figures["compile_seconds"]
        ratios = [f"{rate / steps[other]['examples_a_second']:.2f}" for other in (PADDED, BUCKETED)]
        return [
            name,
            f"{rate:,.0f}",
            *ratios,
            "" if compiling is None else f"{compiling:.1f}",
            f"{figures['peak'] / 1e9:.2f}",
        ]

    header = ["", "Examples a second", "× padded", "× bucketed", "Compiling (s)", "Peak host memory (GB)"]
    return table(header, [row(name, figures) for name, figures in steps.items()])


def _commands(commands: Mapping[str, Any]) -> str:
    rows = [
        ("The README's Appearance command, from a cold cache (s)", "train", "seconds", 1, 0),
        ("Its token F1", "train", "f1", 100, 1),
        ("Its peak memory (GB)", "train", "peak", 1e-9, 2),
        ("`agr explain` on 20,000 reviews, with its start (s)", "explain", "seconds", 1, 1),
        ("Its peak memory (GB)", "explain", "peak", 1e-9, 2),
        ("`model.explain` on one short text, once compiled (ms)", "one_text", "warm", 1e3, 1),
    ]
    cells = [
        [title, *(f"{each[part][key] * scale:,.{digits}f}" for each in commands.values())]
        for title, part, key, scale, digits in rows
    ]
    return table(["", *(commands if len(commands) > 1 else ["Measured"])], cells)


def rendered(result: Mapping[str, Any]) -> str:
    steps, baseline = result["steps"], result["baseline"]
    rate = {name: figures["examples_a_second"] for name, figures in steps.items()}
    flops, in_turns, best = steps["FR"]["flops"], result["flops_in_turns"], result["flops"]
    facts = [
        f"FR's products, counted for every real token, come to {flops / 1e9:,.0f} GFLOP/s. That is "
        f"{flops / in_turns:.0%} of the {in_turns / 1e9:,.0f} of large products timed in the same turns, and "
        f"{flops / best:.0%} of their best rate, {best / 1e9:,.0f}.",
        f"An AGR step takes {rate['FR'] / rate['AGR']:.2f} times an FR step.",
    ]
    if baseline:
        gains = (rate[name] / rate[f"{name} at {baseline}"] for name in ("FR", "AGR"))
        facts.append("FR is {:.2f} and AGR {:.2f} times as fast as at commit {}.".format(*gains, baseline))
    parts = [f"On {result['machine']}:", _steps(steps), "\n".join(f"- {fact}" for fact in facts)]
    return "\n\n".join([*parts, _commands(result["commands"])] if result["commands"] else parts)


def fine_tuning(result: Mapping[str, Any]) -> str:
    def row(name: str, each: Mapping[str, Any]) -> list[str]:
        theirs, ours, joint = (each[who]["examples_a_second"] for who in ("torch", "agent", "joint"))
        peaks = " / ".join(f"{each[who]['peak'] / 1e9:.1f}" for who in ("torch", "agent", "joint"))
        return [name, f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}", f"{joint:.1f}", peaks]

    header = [
        "Texts a second",
        "`transformers`",
        "Ours",
        "Ratio",
        "AGR's joint step",
        "Peak memory of the three (GB)",
    ]
    part = result["fine_tuning"]
    return f"On {part['machine']}:\n\n{table(header, [row(*each) for each in part['steps'].items()])}"


def committed() -> dict[str, Any]:
    return json.loads(RESULT_FILE.read_text())
