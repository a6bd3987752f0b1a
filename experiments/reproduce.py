"""Makes the runs of one table, and prints it. The same command resumes; finished runs are not repeated."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from absl import app, flags

from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.data.spec import DataSpec, data_folder
from agr_jax.methods import METHODS
from agr_jax.store import upgrade
from experiments import paper, tables
from experiments.jobs import RESULTS, Job, in_series, run_all, usable_cores
from experiments.record import PATHS
from experiments.variants import ABLATIONS, BY_TOKEN, CAUSAL, DEGENERATE, LADDER, VARIANTS, at_sparsity

_ONE, _THREE = (0,), (0, 1, 2)
_WITH_AND_WITHOUT = dict.fromkeys(["agr", "without_causal"], _THREE)
_WITH_AND_WITHOUT_TUNING = dict.fromkeys(["agr", "by_sentence"], _THREE)
_MISSED_ON_CLEANLINESS = "rnp", "car", "dmr", "mgr", "fr_same_time", "skewed_predictor"

Plan = tuple[Sequence[str], Mapping[str, Sequence[int]]]  # tasks, and the seeds of each variant

PLANS: dict[str, list[Plan]] = {
    "headline": [((*paper.BEER, "cleanliness"), {"agr": _THREE, "fr_same_time": _ONE})],
    "1": [(paper.BEER, dict.fromkeys(paper.TABLE_1, _ONE) | dict.fromkeys(["agr", "fr", "mgr"], _THREE))],
    "2": [(["appearance"], {at_sparsity(name, s): _ONE for name in paper.TABLE_2 for s in paper.SPARSITIES})],
    "3": [(paper.HOTEL, dict.fromkeys(paper.TABLE_3, _ONE) | _WITH_AND_WITHOUT_TUNING)],
    "5": [(["appearance", "palate"], dict.fromkeys(["agr", *ABLATIONS, "fr_same_time"], _THREE))],
    "6": [],
    "sentences": [
        (paper.SENTENCES, dict.fromkeys([*paper.TABLE_3, *BY_TOKEN], _ONE) | _WITH_AND_WITHOUT_TUNING)
    ],
    "methods": [(["palate"], {name: _ONE for name in METHODS if name != "plmr"})],
    "honesty": [
        (["appearance"], dict.fromkeys(METHODS, _ONE)),
        (["banking77"], {name: _ONE for name in METHODS if name != "invrat"}),  # it has no environments
        # The failed runs that the degeneration check misses.
        (["palate"], {"n2r": _ONE}),
        (["service_sentences"], dict.fromkeys(["car", "dmr"], _ONE)),
        (["cleanliness"], dict.fromkeys(_MISSED_ON_CLEANLINESS, _ONE) | {"by_sentence": _THREE}),
        (["cleanliness"], {"agr": _ONE, "a2r": _ONE}),  # and the two there that did not fail
    ],
    "presets": [(paper.BEER, {"agr_preset": _ONE, "fr_preset": _ONE})],
    "ladder": [(["appearance", "palate"], dict.fromkeys(LADDER, _ONE))],
    "causal": [
        (["banking77", "three_aspects"], _WITH_AND_WITHOUT),
        (["palate"], {each: _THREE for name in CAUSAL for each in (name, f"{name}_without_causal")}),
    ],
    "degeneration": [((*paper.BEER, "cleanliness"), dict.fromkeys(DEGENERATE, _ONE))],
}

flags.DEFINE_enum("table", None, list(PLANS), "A table of the paper's, or one of ours.", required=True)
flags.DEFINE_enum("beer", "beer_small", ["beer_small", "beer", "beer_decorrelated"], "The paper's is beer.")
flags.DEFINE_string("vectors", "", "Default: vectors/explosion.50k.100d.txt.gz under AGR_DATA_DIR.")
flags.DEFINE_list("aspects", [], "In place of the table's.")
flags.DEFINE_list("variants", [], "In place of the table's.")
flags.DEFINE_list("seeds", [], "In place of the table's.")
flags.DEFINE_string("settings", "{}", 'Changes to every run, as JSON: {"preset": "paper"}.')
flags.DEFINE_string("workdir", "runs/experiments", "Gets a folder for each run, and logs.")
flags.DEFINE_string(
    "results", str(RESULTS), "Gets a result file for each run. Use a new one for new settings."
)
flags.DEFINE_bool("pin", True, "A run on each CPU core. An accelerator takes one run at a time.")
FLAGS = flags.FLAGS


def _has_data(job: Job) -> bool:
    try:
        DataSpec.of(Config(**job.settings)).resolved()
    except AgrError as error:
        print(f"Leaving out {job.name}: {error}", file=sys.stderr)
        return False
    return True


def planned() -> list[Job]:
    if unknown := {*FLAGS.aspects} - paper.TASKS.keys() | {*FLAGS.variants} - {*VARIANTS, *METHODS}:
        sys.exit(f"Unknown aspect or variant: {', '.join(sorted(unknown))}.")
    vectors = FLAGS.vectors or str(data_folder() / "vectors" / "explosion.50k.100d.txt.gz")
    results = os.path.join(FLAGS.results, "honesty") if FLAGS.table == "honesty" else FLAGS.results
    shared = FLAGS.beer, vectors, FLAGS.workdir, results, json.loads(FLAGS.settings)
    wanted = dict.fromkeys(
        (aspect, variant, int(seed))
        for aspects, plan in PLANS[FLAGS.table]
        for aspect in FLAGS.aspects or aspects
        if aspect in aspects or not any(aspect in planned for planned, _ in PLANS[FLAGS.table])
        for variant in FLAGS.variants or plan
        for seed in FLAGS.seeds or plan.get(variant, _ONE)
    )
    return [Job(*each, *shared) for each in wanted]


def _require_own_results(job: Job) -> None:
    """Or a table would show another set-up's figure as this one's."""
    recorded = upgrade.settings(json.loads(job.result_file.read_text())["settings"] | {"data": {}})
    asked = {name: Path(value).name if name in PATHS else value for name, value in job.settings.items()}
    if differing := [name for name, value in asked.items() if recorded.get(name, "") != value]:
        sys.exit(
            f"{job.result_file} was made with another --{differing[0]}. Give a new --results and --workdir."
        )


def main(unused: list[str]) -> None:
    jobs = planned()
    for job in jobs:
        if job.result_file.exists():
            _require_own_results(job)
    waiting = [job for job in jobs if not job.result_file.exists() and _has_data(job)]
    failures = run_all(in_series(waiting), usable_cores(FLAGS.pin))
    print(tables.TABLES[FLAGS.table](tables.Results.read(Path(FLAGS.results), FLAGS.beer)))
    if failures:
        sys.exit("Failed; see " + ", ".join(str(series.log) for series in failures))


if __name__ == "__main__":
    app.run(main)
