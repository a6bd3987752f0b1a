"""Times rivals in turns, so that a machine whose speed wanders treats them alike."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

from experiments.common import hardware
from experiments.common.experiment import ROOT
from experiments.common.results import Figures

_ROUNDS = 5  # A trainer's rate is the median of this many rounds.
REPEATS = 3  # A reader's rate, or a cold fit's time, is the median of this many.

Reader = Callable[[Sequence[str]], Any]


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
        # An earlier commit is timed by its own copy of that file, which may be in its earlier place.
        is_earlier = (checkout / "experiments" / "timings.py").exists()
        module = "experiments.timings" if is_earlier else "experiments.speed.timings"
        command = [sys.executable, "-m", module, timing, json.dumps(arguments)]
        variables = {**os.environ, "PYTHONPATH": str(checkout), **environment}
        pins = (
            [partial(os.sched_setaffinity, 0, {core}) for core in hardware.cores()]
            if on_each_core
            else [None]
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

    def figures(self) -> Figures:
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


def in_turns(plans: Mapping[str, Mapping[str, Any]], steps: int) -> dict[str, Figures]:
    """The figures of trainers. Each takes `steps` steps in a round."""
    started = {}
    for name, plan in plans.items():
        started[name] = Timing(steps=steps, **plan)
        started[name].lines()
    for _ in range(_ROUNDS):
        for timing in started.values():
            timing.time_a_round()
    return {name: timing.figures() for name, timing in started.items()}


def rates(readers: dict[str, Reader], texts: Sequence[str]) -> dict[str, float]:
    """The texts that each reader reads in a second. A short first round warms it up, and is not counted."""
    found: dict[str, list[float]] = {name: [] for name in readers}
    for part in (texts[:20], *[texts] * REPEATS):
        for name, read in readers.items():
            start = time.perf_counter()
            read(part)
            found[name].append(len(part) / (time.perf_counter() - start))
    return {name: statistics.median(own[1:]) for name, own in found.items()}
