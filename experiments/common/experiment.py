"""What an experiment is: its named cases, the function that measures one, and its tables."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from experiments.common.results import Figures, Results

ROOT = Path(__file__).parents[2]

NO_SEEDS = ()  # The case is measured once, and its result file has no seed in its name.
ONE_SEED = (0,)
THREE_SEEDS = (0, 1, 2)


class Option(NamedTuple):
    """A flag that only some experiments have."""

    default: Any
    meaning: str


ON_DEV = {"dev": Option(False, "Score on dev rows, to choose settings, and record nothing.")}
UNTIMED = {"untimed": Option(False, "Record no time, so that the machine may do other work.")}


class Job(NamedTuple):
    """One case with one seed. It gives one result file."""

    name: str
    case: str
    seed: int
    workdir: Path  # All jobs of the experiment share it.
    options: Mapping[str, Any]

    @classmethod
    def of(cls, case: str, seed: int | None, workdir: Path, options: Mapping[str, Any]) -> "Job":
        return cls(case if seed is None else f"{case}-{seed}", case, seed or 0, workdir, options)

    @property
    def folder(self) -> Path:
        """For what the job trains, so that it can resume."""
        return self.workdir / self.name


def in_own_process(job: Job) -> Hashable:
    """Then the job starts cold, and its peak memory is its own."""
    return job.name


def in_one_process(job: Job) -> Hashable:
    """Then the jobs can share what they have read or fitted."""
    return ""


class Experiment(NamedTuple):
    cases: Mapping[str, Sequence[int]]  # the seeds of each
    measure: Callable[[Job], Figures]
    tables: Mapping[str, Callable[[Results], str]]  # Each fills the docs' `<!-- table NAME -->`.
    options: Mapping[str, Option] = {}
    series: Callable[[Job], Hashable] = in_own_process  # Jobs with equal values share a process.
    pinned: bool = False  # whether a job runs on each core at once, unless the user says otherwise

    def jobs(
        self, patterns: Sequence[str], seeds: Sequence[int], workdir: Path, options: Mapping[str, Any]
    ) -> list[Job]:
        """Those of the cases that the patterns match, or of all. Any `seeds` replace the cases' own."""
        chosen: list[str] = []
        for pattern in patterns or ["*"]:
            matched = [case for case in self.cases if fnmatchcase(case, pattern)]
            if not matched:
                sys.exit(f"No case matches {pattern}. Choose from: {', '.join(self.cases)}.")
            chosen += matched
        found = []
        for case in dict.fromkeys(chosen):
            own = self.cases[case]
            if own:
                found += [Job.of(case, seed, workdir, options) for seed in seeds or own]
            else:
                found.append(Job.of(case, None, workdir, options))
        return found
