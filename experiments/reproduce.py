"""Makes the runs of one table of docs/results.md, and prints it. The same command resumes.

It picks cases of the experiment `paper.runs` by table, and can give them other data and settings.
"""

import json
import sys
from pathlib import Path

from absl import app, flags

from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.data.spec import DataSpec
from agr_jax.methods import METHODS
from agr_jax.store import upgrade
from experiments.common import runner
from experiments.common.experiment import Job
from experiments.common.results import Results
from experiments.paper import plans, published
from experiments.paper.cells import PaperRuns
from experiments.paper.summaries import IN_FULL
from experiments.paper.variants import VARIANTS

_EXPERIMENT = "paper.runs"

flags.DEFINE_enum("table", None, [*plans.PLANS], "A table of the paper's, or one of ours.", required=True)
flags.DEFINE_enum("beer", plans.BEER, ["beer_small", "beer", "beer_decorrelated"], "The paper's is beer.")
flags.DEFINE_string("vectors", "", "Default: vectors/explosion.50k.100d.txt.gz under AGR_DATA_DIR.")
flags.DEFINE_list("aspects", [], "In place of the table's.")
flags.DEFINE_list("variants", [], "In place of the table's.")
flags.DEFINE_list("seeds", [], "In place of the table's.")
flags.DEFINE_string("settings", "{}", 'Changes to every run, as JSON: {"preset": "paper"}.')
flags.DEFINE_string("workdir", "runs/paper/runs", "Gets a folder for each run, and logs.")
flags.DEFINE_string("results", str(Results.of(_EXPERIMENT).folder), "Use a new folder for new settings.")
flags.DEFINE_bool("pin", True, "A run on each CPU core. An accelerator takes one run at a time.")
FLAGS = flags.FLAGS


def _has_data(job: Job) -> bool:
    try:
        DataSpec.of(Config(**plans.settings_of(job))).resolved()
    except AgrError as error:
        print(f"Leaving out {job.name}: {error}", file=sys.stderr)
        return False
    return True


def _planned() -> list[Job]:
    if unknown := {*FLAGS.aspects} - published.TASKS.keys() | {*FLAGS.variants} - {*VARIANTS, *METHODS}:
        sys.exit(f"Unknown aspect or variant: {', '.join(sorted(unknown))}.")
    options = {"vectors": FLAGS.vectors, "changes": json.loads(FLAGS.settings)}
    return [
        Job.of(case, int(seed), Path(FLAGS.workdir), options)
        for case, seeds in plans.cases_of(FLAGS.table, FLAGS.beer, FLAGS.aspects, FLAGS.variants).items()
        for seed in dict.fromkeys(FLAGS.seeds or seeds)
    ]


def _require_own_results(job: Job, results: Results) -> None:
    """Otherwise a table would show another set-up's figure as this one's."""
    recorded = upgrade.settings(results.one(job.name)["settings"] | {"data": {}})
    for name, value in plans.settings_of(job).items():
        if recorded.get(name, "") != (Path(value).name if name in plans.PATHS else value):
            file = results.file(job.name)
            sys.exit(f"{file} was made with another --{name}. Give a new --results and --workdir.")


def main(unused: list[str]) -> None:
    results, waiting = Results(Path(FLAGS.results)), []
    for job in _planned():
        if results.has(job.name):
            _require_own_results(job, results)
        elif _has_data(job):
            waiting.append(job)
    failures = runner.run(_EXPERIMENT, waiting, results, again=False, pin=FLAGS.pin)
    print(IN_FULL[FLAGS.table](PaperRuns(results, FLAGS.beer)))
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    app.run(main)
