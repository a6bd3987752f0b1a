"""AGR on label columns beside a run for each column, on Hotel and Beer; and what the adjustment is worth."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import agr_jax
from agr_jax.cli.main import show_logs
from agr_jax.training import runtime
from agr_jax.training.runs.launch import train_run
from agr_jax.training.runs.loader import Loader
from experiments.common import samples
from experiments.common.experiment import ONE_SEED, THREE_SEEDS, Experiment, Job, in_one_process
from experiments.common.markdown import percent, table
from experiments.common.results import Figures, Results, Runs
from experiments.players import column_files

_SHARES = {  # as people marked them, and for Cleanliness the paper's
    "hotel": {"cleanliness": 0.103, "location": 0.176, "service": 0.224},
    "beer": {"appearance": 0.184, "aroma": 0.155, "palate": 0.125},
}
_MARKED_BY_SENTENCE = ("location", "service")
_FROZEN = {"method": "agent", "finetune": "no"}
_FINISHED = "finished"  # A run folder gets this file once it can lend its agent.


class Setup(NamedTuple):
    title: str
    corpus: str
    settings: Mapping[str, Any] = {}
    seeds: Sequence[int] = THREE_SEEDS
    rows: int = 0  # of a sample, which the seed draws too
    labels: str = "all"  # or "each" in a run of its own, or Cleanliness's "with sentiment"


def _beside_own_runs(corpus: str) -> dict[str, Setup]:
    return {
        corpus: Setup("Five columns", corpus),
        f"{corpus}_own": Setup("A run for each", corpus, seeds=ONE_SEED, labels="each"),
        f"{corpus}_1000": Setup("1,000 rows, five columns", corpus, rows=1000),
        f"{corpus}_1000_own": Setup("1,000 rows, a run for each", corpus, rows=1000, labels="each"),
        f"{corpus}_default": Setup("The default model, five columns", corpus, _FROZEN, ONE_SEED),
        f"{corpus}_default_own": Setup(
            "The default model, a run for each",
            corpus,
            _FROZEN | {"competition": 1.0},
            ONE_SEED,
            labels="each",
        ),
    }


_BARE = {"competition": 0.0}
_ABLATIONS = {
    "hotel_unadjusted": Setup("`--noadjust`", "hotel", {"adjust": False}),
    "hotel_without_causal": Setup("`--ablation=causal`", "hotel", {"ablation": "causal"}),
    "hotel_bare": Setup("`--competition=0`", "hotel", _BARE),
    "hotel_bare_unadjusted": Setup("`--competition=0 --noadjust`", "hotel", _BARE | {"adjust": False}),
    "hotel_bare_without_causal": Setup(
        "`--competition=0 --ablation=causal`", "hotel", _BARE | {"ablation": "causal"}
    ),
    "hotel_sentiment": Setup(
        "Cleanliness's label, and sentiment by word vectors", "hotel", labels="with sentiment"
    ),
}
SETUPS = _beside_own_runs("hotel") | _beside_own_runs("beer") | _ABLATIONS


@cache
def _loader() -> Loader:
    show_logs()
    runtime.configure()
    return Loader()


def _trained(job: Job, targets: Mapping[str, float]) -> Path:
    loader, setup = _loader(), SETUPS[job.case]
    is_alone = setup.labels == "each"
    columns = ",".join(targets if is_alone else column_files.COLUMNS[setup.corpus])
    folder = job.folder / columns if is_alone else job.folder
    if setup.labels == "with sentiment":
        data = column_files.with_sentiment(folder.with_suffix(".csv"))
    elif setup.rows:
        data = column_files.sample(setup.corpus, columns, setup.rows, job.seed, folder.with_suffix(".csv"))
    else:
        data = column_files.whole(setup.corpus, columns)
    shares = ",".join(f"{target}={share}" for target, share in targets.items())
    data |= {"sparsity": targets[columns]} if is_alone else {"target_sparsity": shares, "decode": "share"}
    lender = job.workdir / f"{setup.corpus}-{job.seed}"
    if job.case in _ABLATIONS and (lender / _FINISHED).exists():
        data["agent_from"] = lender  # The ablation would train the same agent.
    of_players = {"method": "agr", "vectors": samples.located(samples.VECTORS), "eval_every": 2000}
    config = agr_jax.Config(
        seed=job.seed, **data, **({} if "method" in setup.settings else of_players), **setup.settings
    )
    train_run(folder, config, None, loader)
    (folder / _FINISHED).touch()
    return folder


def _measure(job: Job) -> Figures:
    setup, found = SETUPS[job.case], {}
    shares = {
        target: share
        for target, share in _SHARES[setup.corpus].items()
        if job.case not in ("hotel_sentiment", "hotel_default_own") or target not in _MARKED_BY_SENTENCE
    }
    for targets in [dict([each]) for each in shares.items()] if setup.labels == "each" else [shares]:
        model = agr_jax.load(_trained(job, targets))
        for target in targets:
            rows = samples.marked(setup.corpus, target)
            scores = model.evaluate(
                [[*row.tokens] for row in rows],
                rationales=[[*(row.rationale or ())] for row in rows],
                calibrate="input",
                unit="sentence" if target in _MARKED_BY_SENTENCE else "token",
                target=None if setup.labels == "each" else target,
            )
            found[target] = {key: scores[key] for key in ("examples", "sparsity", "f1", "f1_low", "f1_high")}
    return found


def _table(corpus: str, names: Iterable[str], results: Results) -> str:
    def cell(runs: Runs, target: str) -> str:
        return percent([run[target] for run in runs if target in run], "f1", spread=True)

    rows = [
        [SETUPS[name].title, str(len(runs)), *(cell(runs, target) for target in _SHARES[corpus])]
        for name in names
        if (runs := results.runs(name))
    ]
    return table([corpus.capitalize(), "Seeds", *map(str.capitalize, _SHARES[corpus])], rows)


EXPERIMENT = Experiment(
    {name: setup.seeds for name, setup in SETUPS.items()},
    _measure,
    {
        "hotel_columns": partial(_table, "hotel", _beside_own_runs("hotel")),
        "beer_columns": partial(_table, "beer", _beside_own_runs("beer")),
        "adjustment": partial(_table, "hotel", ["hotel", *_ABLATIONS]),
    },
    series=in_one_process,
)
