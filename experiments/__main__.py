"""Measures the cases of an experiment that have no result file yet, and prints its tables.

    python -m experiments NAME [CASE ...] [--again]

The corpora must be under AGR_DATA_DIR. Comparisons with other libraries need the `benchmark` extra.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from experiments import registry
from experiments.common import runner
from experiments.common.experiment import Experiment
from experiments.common.results import Results, write_figures


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def _parser(name: str, experiment: Experiment) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m experiments {name}", description=registry.SUMMARIES[name], allow_abbrev=False
    )
    flag = parser.add_argument
    flag("cases", nargs="*", help="Names, or patterns such as 'short/*'. Default: all.")
    flag("--list", action="store_true", help="Only list the cases, and say which have a result file.")
    flag("--seeds", type=_numbers, default=[], help="Such as 0,1, in place of each case's own.")
    flag("--again", action="store_true", help="Measure anew. It deletes those cases' run folders first.")
    flag("--norecord", action="store_true", help="Measure anew and print, but change no file.")
    flag("--pin", action="store_true", default=experiment.pinned, help="Run a case on each core at once.")
    flag("--nopin", action="store_false", dest="pin", help="Run one case at a time, on all cores.")
    flag("--workdir", type=Path, default=Path("runs", *name.split(".")), help="Gets run folders and logs.")
    flag("--results", type=Path, default=Results.of(name).folder, help="Gets the result files.")
    flag("--output", type=Path, help="Also write the figures of these cases to one JSON file.")
    for option, (default, meaning) in experiment.options.items():
        if default is False:
            flag(f"--{option}", action="store_true", help=meaning)
        else:
            flag(f"--{option}", type=type(default), default=default, help=meaning)
    return parser


def _run(name: str, experiment: Experiment, asked: argparse.Namespace) -> None:
    results = Results(asked.results)
    patterns = [pattern for each in asked.cases for pattern in each.split(",")]
    options = {option: getattr(asked, option) for option in experiment.options}
    jobs = experiment.jobs(patterns, asked.seeds, asked.workdir.absolute(), options)
    if asked.list:
        for job in jobs:
            print(job.name, "(measured)" if results.has(job.name) else "(waiting)")
        return
    failures = runner.run(name, jobs, results, again=asked.again, pin=asked.pin)
    if asked.output:
        write_figures(asked.output, {job.name: results.get(job.name) for job in jobs})
    for table in experiment.tables.values():
        with suppress(FileNotFoundError):  # The table needs a case that has not been measured.
            print(table(results), end="\n\n")
    if failures:
        sys.exit("\n".join(failures))


def main(arguments: Sequence[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name not in registry.SUMMARIES:
        listed = "\n".join(f"  {each:20} {summary}" for each, summary in registry.SUMMARIES.items())
        print(f"{__doc__}\n{listed}\n\n`python -m experiments NAME --help` lists the flags.")
        sys.exit(0 if name in ("--help", "-h") else f"There is no experiment {name}.")
    experiment = registry.find(name)
    asked = _parser(name, experiment).parse_intermixed_args(arguments[1:])
    if asked.norecord or getattr(asked, "dev", False):
        scratch = Path(tempfile.mkdtemp())
        asked.results, asked.workdir = scratch / "results", scratch / "runs"
        _run(name, experiment, asked)
        shutil.rmtree(scratch)  # After a failure it stays, since it may have the logs.
    else:
        _run(name, experiment, asked)


if __name__ == "__main__":
    main(sys.argv[1:])
