"""One run of an experiment: how it is trained and scored, and the small file that records it."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from queue import Queue
from typing import Any, TypeVar

from agr_jax.core.cache import atomic_write
from agr_jax.data.spec import data_folder
from agr_jax.training import runtime
from experiments import accelerator, paper
from experiments.variants import VARIANTS

RESULTS = Path(__file__).parent / "results"

_FEW_EVALUATIONS = {"eval_every": 1000}  # they change no step

_Runnable = TypeVar("_Runnable", bound=Any)  # has a `name`, and `run(core)`


@dataclass(frozen=True)
class Job:
    aspect: str  # a name in paper.TASKS
    variant: str
    seed: int = 0
    beer: str = "beer_small"
    vectors: str = ""
    workdir: str = "runs/experiments"
    results: str = str(RESULTS)
    changes: Mapping[str, Any] = field(default_factory=dict)  # settings that win over the variant's

    @property
    def dataset(self) -> str:
        corpus = paper.TASKS[self.aspect].corpus
        return self.beer if corpus == "beer" else corpus

    @property
    def name(self) -> str:
        return f"{self.dataset}/{self.aspect}/{self.variant}-{self.seed}"

    @property
    def folder(self) -> Path:
        return Path(self.workdir, self.name)

    @property
    def result_file(self) -> Path:
        return Path(self.results, f"{self.name}.json")

    @property
    def settings(self) -> dict[str, Any]:
        task = paper.TASKS[self.aspect]
        files = {
            name: str(data_folder() / file) for name, file in task.settings.items() if name.endswith("_file")
        }
        corpus = {} if files else {"dataset": self.dataset, "aspect": self.aspect}
        data = {**corpus, **task.settings, **files}
        run = {"sparsity": task.sparsity, "seed": self.seed, "vectors": self.vectors} | _FEW_EVALUATIONS
        return data | run | {**VARIANTS.get(self.variant, {"method": self.variant}), **self.changes}


@dataclass(frozen=True)
class Series:
    """Jobs on one task and seed. They run in one process, which reads the data once, and share an agent."""

    jobs: Sequence[Job]

    @property
    def name(self) -> str:
        return ", ".join(job.name for job in self.jobs)

    @property
    def log(self) -> Path:
        return self.jobs[0].folder.with_name(f"seed-{self.jobs[0].seed}.log")

    def run(self, core: int | None) -> bool:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        arguments = json.dumps([*map(asdict, self.jobs)]), json.dumps(core)
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", "experiments.record", *arguments]
            return subprocess.run(command, stdout=log, stderr=log).returncode == 0


def in_series(jobs: Iterable[Job]) -> list[Series]:
    found: dict[tuple[str, int], list[Job]] = {}
    for job in jobs:
        found.setdefault((job.aspect, job.seed), []).append(job)
    return [*map(Series, found.values())]


def usable_cores(pin: bool) -> Sequence[int | None]:
    """A place for each run at a time. An accelerator takes one."""
    pinned = pin and hasattr(os, "sched_setaffinity") and not accelerator.is_present()
    return runtime.cores() if pinned else [None]


def run_all(jobs: Iterable[_Runnable], cores: Sequence[int | None]) -> list[_Runnable]:
    """Returns those that failed."""
    free: Queue[int | None] = Queue()
    for core in cores:
        free.put(core)

    def failed(job: _Runnable) -> _Runnable | None:
        core = free.get()
        print(f"Training {job.name}", file=sys.stderr)
        succeeded = job.run(core)
        free.put(core)
        return None if succeeded else job

    with ThreadPoolExecutor(len(cores)) as pool:
        return list(filter(None, pool.map(failed, jobs)))


def write_result(path: Path, result: Mapping[str, Any]) -> None:
    """A line for each field, and five digits for each number."""
    rounded = json.loads(json.dumps(result), parse_float=lambda text: float(f"{float(text):.5g}"))
    fields = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in rounded.items())
    with atomic_write(path) as file:
        file.write(f"{{\n{fields}\n}}\n".encode())
