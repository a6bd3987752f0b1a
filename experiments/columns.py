"""AGR on label columns beside a run for each column, on Hotel and Beer; and what the adjustment is worth.

    python -m experiments.columns [SETUP[:SEED] ...]

The same command resumes. It needs the corpora and the vectors under AGR_DATA_DIR.
"""

import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import agr_jax
from agr_jax.cli.main import show_logs
from agr_jax.training import runtime
from agr_jax.training.runs.launch import train_run
from agr_jax.training.runs.loader import Loader
from experiments import column_files
from experiments.jobs import RESULTS, write_result
from experiments.markdown import table

_FOLDER, _RUNS = RESULTS / "columns", Path("runs/columns")
_SHARES = {  # as people marked them, and for Cleanliness the paper's
    "hotel": {"cleanliness": 0.103, "location": 0.176, "service": 0.224},
    "beer": {"appearance": 0.184, "aroma": 0.155, "palate": 0.125},
}
_MARKED_BY_SENTENCE = ("location", "service")
_FROZEN = {"method": "agent", "finetune": "no"}


class Setup(NamedTuple):
    title: str
    corpus: str
    settings: Mapping[str, Any] = {}
    seeds: Sequence[int] = (0, 1, 2)
    rows: int = 0  # of a sample, which the seed draws too
    labels: str = "all"  # or "each" in a run of its own, or Cleanliness's "with sentiment"


def _beside_own_runs(corpus: str) -> dict[str, Setup]:
    return {
        corpus: Setup("Five columns", corpus),
        f"{corpus}_own": Setup("A run for each", corpus, seeds=[0], labels="each"),
        f"{corpus}_1000": Setup("1,000 rows, five columns", corpus, rows=1000),
        f"{corpus}_1000_own": Setup("1,000 rows, a run for each", corpus, rows=1000, labels="each"),
        f"{corpus}_default": Setup("The default model, five columns", corpus, _FROZEN, [0]),
        f"{corpus}_default_own": Setup(
            "The default model, a run for each", corpus, _FROZEN | {"competition": 1.0}, [0], labels="each"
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


def _trained(name: str, seed: int, targets: Mapping[str, float], loader: Loader) -> Path:
    setup, is_alone = SETUPS[name], SETUPS[name].labels == "each"
    columns = ",".join(targets if is_alone else column_files.COLUMNS[setup.corpus])
    folder = _RUNS / (f"{name}-{seed}" + is_alone * f"-{columns}")
    if setup.labels == "with sentiment":
        data = column_files.with_sentiment(folder.with_suffix(".csv"))
    elif setup.rows:
        data = column_files.sample(setup.corpus, columns, setup.rows, seed, folder.with_suffix(".csv"))
    else:
        data = column_files.whole(setup.corpus, columns)
    shares = ",".join(f"{target}={share}" for target, share in targets.items())
    data |= {"sparsity": targets[columns]} if is_alone else {"target_sparsity": shares, "decode": "share"}
    if (
        name in _ABLATIONS
        and _file(setup.corpus, seed).exists()
        and (lender := _RUNS / f"{setup.corpus}-{seed}").exists()
    ):
        data["agent_from"] = lender  # it would train the same one
    of_players = {"method": "agr", "vectors": column_files.vectors(), "eval_every": 2000}
    config = agr_jax.Config(
        seed=seed, **data, **({} if "method" in setup.settings else of_players), **setup.settings
    )
    train_run(folder, config, None, loader)
    return folder


def _scores(name: str, seed: int, loader: Loader) -> dict[str, Any]:
    setup, found = SETUPS[name], {}
    shares = {
        target: share
        for target, share in _SHARES[setup.corpus].items()
        if name not in ("hotel_sentiment", "hotel_default_own") or target not in _MARKED_BY_SENTENCE
    }
    for targets in [dict([each]) for each in shares.items()] if setup.labels == "each" else [shares]:
        model = agr_jax.load(_trained(name, seed, targets, loader))
        for target in targets:
            rows = column_files.marked(setup.corpus, target)
            scores = model.evaluate(
                [[*row.tokens] for row in rows],
                rationales=[[*(row.rationale or ())] for row in rows],
                calibrate="input",
                unit="sentence" if target in _MARKED_BY_SENTENCE else "token",
                target=None if setup.labels == "each" else target,
            )
            found[target] = {key: scores[key] for key in ("examples", "sparsity", "f1", "f1_low", "f1_high")}
    return found


def _file(name: str, seed: int) -> Path:
    return _FOLDER / f"{name}-{seed}.json"


def rendered(corpus: str, names: Sequence[str] = ()) -> str:
    def cell(runs: Sequence[Any], target: str) -> str:
        values = [100 * run[target]["f1"] for run in runs if target in run]
        mean = f"{statistics.fmean(values):.1f}" if values else ""
        return mean + (f" ± {statistics.stdev(values):.1f}" if values[1:] else "")

    rows = []
    for name in names or _beside_own_runs(corpus):
        runs = [json.loads(file.read_text()) for file in sorted(_FOLDER.glob(f"{name}-*.json"))]
        if runs:
            rows.append(
                [SETUPS[name].title, str(len(runs)), *(cell(runs, target) for target in _SHARES[corpus])]
            )
    return table([corpus.capitalize(), "Seeds", *map(str.capitalize, _SHARES[corpus])], rows)


def ablations() -> str:
    return rendered("hotel", ["hotel", *_ABLATIONS])


def main(asked: Sequence[str]) -> None:
    show_logs()
    runtime.configure()
    _RUNS.mkdir(parents=True, exist_ok=True)
    loader = Loader()
    for name, _, given in (each.partition(":") for each in asked or SETUPS):
        for seed in [int(given)] if given else SETUPS[name].seeds:
            if not _file(name, seed).exists():
                write_result(_file(name, seed), _scores(name, seed, loader))


if __name__ == "__main__":
    main(sys.argv[1:])
