"""Times FR, AGR and `agr explain` on Beer's lengths, beside PyTorch, and prints one table.

Needs the `benchmark` extra, and beer_small under AGR_DATA_DIR. Run it while nothing else does.
"""

import importlib.util
import json
import os
import platform
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

from absl import app, flags

from agr_jax.cli import runtime
from experiments import timings
from experiments.markdown import table

_STEPS = flags.DEFINE_integer("steps", 8, "Training steps in each timed round.", 1)
_SEEDS = flags.DEFINE_integer("seeds", 0, "Also time this many vmapped FR seeds, and on a CPU workers.", 0)
_BFLOAT16 = flags.DEFINE_bool("bfloat16", False, "Also time FR with --dtype=bfloat16.")
_EXPLAIN = flags.DEFINE_bool("explain", True, "Time `agr explain`.")


def measure(timing: str, **arguments: Any) -> timings.Figures:
    lines, peak = timings.finished([sys.executable, "-m", timings.__name__, timing, json.dumps(arguments)])
    print(timing, arguments, lines[-1][1].decode().strip(), file=sys.stderr)
    return {"peak": peak} | json.loads(lines[-1][1])


def measure_on_each_core(timing: str, **arguments: Any) -> timings.Figures:
    """As a sweep's workers run. Rates and memory add up."""

    def pinned(core: int) -> timings.Figures:
        os.sched_setaffinity(0, {core})  # of this thread, from which the process inherits it
        return measure(timing, **arguments)

    with ThreadPoolExecutor(len(runtime.cores())) as pool:
        each = list(pool.map(pinned, runtime.cores()))
    return each[0] | {name: sum(figures[name] for figures in each) for name in ("examples_a_second", "peak")}


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.machine()


def _row(
    name: str, figures: timings.Figures, padded: timings.Figures, bucketed: timings.Figures
) -> list[str]:
    rate, compiling = figures["examples_a_second"], figures.get("compile_seconds")
    ratios = [f"{rate / other['examples_a_second']:.2f}" for other in (padded, bucketed)]
    return [
        name,
        f"{rate:,.0f}",
        *(ratios if "tokens_a_second" in figures else ["", ""]),
        "" if compiling is None else f"{compiling:.0f}",
        f"{figures['peak'] / 1e9:.2f}",
    ]


def main(unused: list[str]) -> None:
    if not importlib.util.find_spec("torch"):
        sys.exit("The benchmark needs PyTorch: pip install '.[benchmark]'")
    steps, products = _STEPS.value, measure("matrix_products")
    padded, bucketed = (measure("torch_training", steps=steps, padded=padded) for padded in (True, False))
    fr, agr = (measure("jax_training", steps=steps, name=name) for name in ("fr", "agr"))
    rows = {"PyTorch FR, padded to 256": padded, "PyTorch FR, bucketed": bucketed, "FR": fr, "AGR": agr}
    if _BFLOAT16.value:
        rows["FR, bfloat16"] = measure("jax_training", steps=steps, name="fr", dtype="bfloat16")
    if _SEEDS.value:
        rows[f"FR, {_SEEDS.value} vmapped seeds"] = measure(
            "jax_training", steps=steps, name="fr", seeds=_SEEDS.value
        )
        if products["device"] == "cpu" and hasattr(os, "sched_setaffinity"):
            rows["FR, a process on each core"] = measure_on_each_core("jax_training", steps=steps, name="fr")
    if _EXPLAIN.value:
        rows["`agr explain`"] = measure("explaining")

    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "torch"))
    print(f"{len(runtime.cores())} cores of {processor()}; device: {products['device']}; {versions}.\n")
    header = ["", "Examples a second", "× padded", "× bucketed", "Compiling (s)", "Peak host memory (GB)"]
    print(table(header, [_row(name, figures, padded, bucketed) for name, figures in rows.items()]))
    share = fr["tokens_a_second"] * timings.FR_FLOPS_A_TOKEN / products["flops"]
    print(f"\n- FR's products reach {share:.0%} of the {products['flops'] / 1e9:,.0f} GFLOP/s of large ones.")
    print(f"- An AGR step takes {fr['examples_a_second'] / agr['examples_a_second']:.2f} times an FR step.")
    if _EXPLAIN.value:
        small = rows["`agr explain`"]["peak_at_a_tenth"] / 1e9
        print(f"- `agr explain` read {10 * timings.EXPLAINED:,} reviews. A tenth peaks at {small:.2f} GB.")


if __name__ == "__main__":
    app.run(main)
