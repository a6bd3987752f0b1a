"""Runs jobs in new processes, and writes their result files. Each of those processes runs this file."""

import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from queue import Queue

from experiments import registry
from experiments.common import hardware
from experiments.common.experiment import Job
from experiments.common.results import Results, write_figures


def _measure(module: str, jobs: Sequence[Job], results: Results, again: bool, core: int | None) -> None:
    if core is not None:
        os.sched_setaffinity(0, {core})
    experiment = import_module(module).EXPERIMENT
    for job in jobs:
        if again:
            shutil.rmtree(job.folder, ignore_errors=True)
        figures = experiment.measure(job)
        write_figures(results.file(job.name), hardware.described() | figures)
        print(f"{job.name}: {figures}", flush=True)


def _places(pin: bool) -> Sequence[int | None]:
    """A core for each process at a time, or None for one process on all. An accelerator takes only one."""
    if pin and hasattr(os, "sched_setaffinity") and not hardware.has_accelerator():
        return hardware.cores()
    return [None]


def run(name: str, jobs: Sequence[Job], results: Results, again: bool, pin: bool) -> list[str]:
    """Measures the jobs that have no result file, or with `again` all. Returns a message for each failure."""
    experiment = registry.find(name)
    every_series: dict[Hashable, list[Job]] = {}
    # Seed by seed, since later seeds may find their judge trained.
    for job in sorted(jobs, key=lambda job: job.seed):
        if again or not results.has(job.name):
            every_series.setdefault(experiment.series(job), []).append(job)
    if not every_series:
        return []
    places = _places(pin)
    free: Queue[int | None] = Queue()
    for core in places:
        free.put(core)

    def failure(series: list[Job]) -> str:
        core, names = free.get(), ", ".join(job.name for job in series)
        print(f"Measuring {names}", file=sys.stderr)
        command = [sys.executable, "-m", __name__]
        order = pickle.dumps((registry.module_of(name), series, results, again, core))
        try:
            if len(places) == 1:
                where = "above"
                ended = subprocess.run(command, input=order, stdout=sys.__stderr__)
            else:  # Processes that run at once would mix their lines.
                log = series[0].workdir / f"{series[0].name}.log"
                log.parent.mkdir(parents=True, exist_ok=True)
                where = f"in {log}"
                with log.open("ab") as file:
                    ended = subprocess.run(command, input=order, stdout=file, stderr=file)
        finally:
            free.put(core)
        return f"Measuring {names} failed. The error is {where}." if ended.returncode else ""

    with ThreadPoolExecutor(len(places)) as pool:
        return [message for message in pool.map(failure, every_series.values()) if message]


if __name__ == "__main__":
    _measure(*pickle.load(sys.stdin.buffer))
