"""Which runs each table needs, and the settings of a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from agr_jax.data.spec import data_folder
from agr_jax.methods import METHODS
from experiments.common import samples
from experiments.common.experiment import ONE_SEED, THREE_SEEDS, Job
from experiments.paper import published
from experiments.paper.variants import ABLATIONS, BY_TOKEN, CAUSAL, DEGENERATE, LADDER, VARIANTS, at_sparsity

BEER = "beer_small"  # The docs' figures are on this part of the paper's Beer corpus.
PATHS = ("vectors", "agent_from", "train_file", "test_file")  # A result file has only these files' names.
_FEW_EVALUATIONS = {"eval_every": 1000}  # they change no step

_WITH_AND_WITHOUT = dict.fromkeys(["agr", "without_causal"], THREE_SEEDS)
_WITH_AND_WITHOUT_TUNING = dict.fromkeys(["agr", "by_sentence"], THREE_SEEDS)
_MISSED_ON_CLEANLINESS = "rnp", "car", "dmr", "mgr", "fr_same_time", "skewed_predictor"

Plan = tuple[Sequence[str], Mapping[str, Sequence[int]]]  # tasks, and the seeds of each variant

PLANS: dict[str, list[Plan]] = {
    "headline": [((*published.BEER, "cleanliness"), {"agr": THREE_SEEDS, "fr_same_time": ONE_SEED})],
    "1": [
        (
            published.BEER,
            dict.fromkeys(published.TABLE_1, ONE_SEED) | dict.fromkeys(["agr", "fr", "mgr"], THREE_SEEDS),
        )
    ],
    "2": [
        (
            ["appearance"],
            {at_sparsity(name, s): ONE_SEED for name in published.TABLE_2 for s in published.SPARSITIES},
        )
    ],
    "3": [(published.HOTEL, dict.fromkeys(published.TABLE_3, ONE_SEED) | _WITH_AND_WITHOUT_TUNING)],
    "5": [(["appearance", "palate"], dict.fromkeys(["agr", *ABLATIONS, "fr_same_time"], THREE_SEEDS))],
    "6": [],
    "sentences": [
        (
            published.SENTENCES,
            dict.fromkeys([*published.TABLE_3, *BY_TOKEN], ONE_SEED) | _WITH_AND_WITHOUT_TUNING,
        )
    ],
    "methods": [(["palate"], {name: ONE_SEED for name in METHODS if name != "plmr"})],
    "honesty": [
        (["appearance"], dict.fromkeys(METHODS, ONE_SEED)),
        (["banking77"], {name: ONE_SEED for name in METHODS if name != "invrat"}),  # it has no environments
        # The failed runs that the degeneration check misses.
        (["palate"], {"n2r": ONE_SEED}),
        (["service_sentences"], dict.fromkeys(["car", "dmr"], ONE_SEED)),
        (["cleanliness"], dict.fromkeys(_MISSED_ON_CLEANLINESS, ONE_SEED) | {"by_sentence": THREE_SEEDS}),
        (["cleanliness"], {"agr": ONE_SEED, "a2r": ONE_SEED}),  # and the two there that did not fail
    ],
    "presets": [(published.BEER, {"agr_preset": ONE_SEED, "fr_preset": ONE_SEED})],
    "ladder": [(["appearance", "palate"], dict.fromkeys(LADDER, ONE_SEED))],
    "causal": [
        (["banking77", "three_aspects"], _WITH_AND_WITHOUT),
        (["palate"], {each: THREE_SEEDS for name in CAUSAL for each in (name, f"{name}_without_causal")}),
    ],
    "degeneration": [((*published.BEER, "cleanliness"), dict.fromkeys(DEGENERATE, ONE_SEED))],
}


def dataset_of(task: str, beer: str = BEER) -> str:
    corpus = published.TASKS[task].corpus
    return beer if corpus == "beer" else corpus


def cases_of(
    table: str, beer: str = BEER, tasks: Sequence[str] = (), variants: Sequence[str] = ()
) -> dict[str, Sequence[int]]:
    """The seeds of each DATASET/TASK/VARIANT. Any `tasks` and `variants` replace the table's own."""
    own_tasks = {task for planned, _ in PLANS[table] for task in planned}
    prefix = "honesty/" if table == "honesty" else ""  # That table has runs of its own.
    found: dict[str, Sequence[int]] = {}
    for planned, seeds in PLANS[table]:
        for task in tasks or planned:
            if task in planned or task not in own_tasks:
                for variant in variants or seeds:
                    case = f"{prefix}{dataset_of(task, beer)}/{task}/{variant}"
                    found[case] = sorted({*found.get(case, ()), *seeds.get(variant, ONE_SEED)})
    return found


def every_case() -> dict[str, Sequence[int]]:
    found: dict[str, Sequence[int]] = {}
    for name in PLANS:
        for case, seeds in cases_of(name).items():
            found[case] = sorted({*found.get(case, ()), *seeds})
    return found


def task_and_variant(job: Job) -> tuple[str, str]:
    *_, task, variant = job.case.split("/")
    return task, variant


def settings_of(job: Job) -> dict[str, Any]:
    """experiments.reproduce may give the job other `vectors`, and `changes` that win over the variant's."""
    *_, dataset, aspect, variant = job.case.split("/")
    task = published.TASKS[aspect]
    files = {
        name: str(data_folder() / file) for name, file in task.settings.items() if name.endswith("_file")
    }
    corpus = {} if files else {"dataset": dataset, "aspect": aspect}
    data = {**corpus, **task.settings, **files}
    vectors = job.options.get("vectors") or samples.located(samples.VECTORS)
    run = {"sparsity": task.sparsity, "seed": job.seed, "vectors": vectors} | _FEW_EVALUATIONS
    return data | run | {**VARIANTS.get(variant, {"method": variant}), **job.options.get("changes", {})}
