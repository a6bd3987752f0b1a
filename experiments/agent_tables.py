"""The set-ups of experiments/agent_accuracy.py, and their result files as Markdown."""

import json
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from experiments.jobs import RESULTS
from experiments.markdown import table

FOLDER = RESULTS / "agent"

Runs = Sequence[Mapping[str, Any]]


class Setup(NamedTuple):
    title: str
    train: str
    test: str
    flags: str = ""
    explained: int = 0  # test rows whose rationales are scored, for the first seed
    seeds: Sequence[int] = (0, 1, 2)

    def but(self, title: str, flags: str) -> "Setup":
        return self._replace(title=f"{self.title}, {title}", flags=f"{self.flags} {flags}", seeds=[0])


_BANKING, _EMOTIONS = "{data}/banking77/", "{data}/goemotions/"
_MOVIES = "{data}/movies/movies.tar.gz"
_COLUMNS = f"--dev_file={_EMOTIONS}dev.tsv.gz --noheader --text_column=1 --label_column=2"
_DEFAULTS = {
    "banking77_5": Setup("Banking77, 5 rows a class", f"{_BANKING}train_5.csv", f"{_BANKING}test.csv.gz"),
    "banking77_10": Setup("Banking77, 10 rows a class", f"{_BANKING}train_10.csv", f"{_BANKING}test.csv.gz"),
    "banking77": Setup("Banking77", f"{_BANKING}train.csv.gz", f"{_BANKING}test.csv.gz", explained=3080),
    "tweets": Setup("Tweets", "{made}/tweets.csv", "{made}/tweets_test.csv", explained=2748),
    "movies": Setup("Movies", _MOVIES, _MOVIES, explained=199),
    "hotel_1000": Setup(
        "1,000 Hotel reviews", "{made}/hotel_1000.csv", "{made}/hotel_test.csv", explained=400
    ),
    "goemotions": Setup(
        "GoEmotions, macro F1", f"{_EMOTIONS}train.tsv.gz", f"{_EMOTIONS}test.tsv.gz", _COLUMNS
    ),
    "fever": Setup("FEVER", "{made}/fever/val.jsonl", "{made}/fever/test.jsonl"),
    "reviews": Setup("400,000 Beer reviews", "{made}/reviews.csv", "{made}/reviews_test.csv", seeds=[0]),
}
_SELECTING = {
    f"{name}_share": _DEFAULTS[name].but("GRU players", "--method=agr --sparsity=0.2")._replace(explained=0)
    for name in ("banking77_10", "hotel_1000")
}
_SUPERVISED = {
    "tweets_2000": Setup(
        "2,000 tweets", "{made}/tweets_2000.csv", "{made}/tweets_test.csv", "--finetune=no", 2748, [0]
    )
}
_SUPERVISED["tweets_2000_marked"] = _SUPERVISED["tweets_2000"].but("supervised", "--supervise=1")
SETUPS = _DEFAULTS | _SELECTING | _SUPERVISED
EVIDENCE_RUNS = {"banking77_10": 160, "tweets": 120, "hotel_1000": 12}  # and how many test texts of each


def recorded(name: str) -> Runs:
    return [json.loads(path.read_text()) for path in sorted(FOLDER.glob(f"{name}-*.json"))]


def percent(runs: Runs, key: str, spread: bool = False) -> str:
    values = [100 * run[key] for run in runs if run.get(key) is not None]
    deviation = f" ± {statistics.stdev(values):.1f}" if spread and values[1:] else ""
    return f"{statistics.fmean(values):.1f}{deviation}" if values else ""


def _machine(run: Mapping[str, Any]) -> str:
    """A run of commit 676b118 names the instruction set of its C++, in place of its processor."""
    return (
        f"{run['vectors'].upper()}, C++"
        if "vectors" in run
        else re.sub(r"\(R\)| Processor.*", "", run.get("processor", ""))
    )


def _seconds(runs: Runs) -> str:
    """Of the runs that were timed on the first one's kind of processor."""
    alike = [run["seconds"] for run in runs if "seconds" in run and _machine(run) == _machine(runs[0])]
    return f"{statistics.median(alike):.0f}" if alike else ""


def accuracy() -> str:
    rows = [
        [
            setup.title,
            str(len(runs)),
            percent(runs, "score", spread=True),
            _seconds(runs),
            _machine(runs[0]),
            f"{max(run['peak'] for run in runs) / 1e9:.1f}",
            "yes" if runs[0]["tuned"] else "no",
            percent(runs, "calibration_error"),
            percent(runs, "coverage"),
        ]
        for name, setup in _DEFAULTS.items()
        if (runs := recorded(name))
    ]
    header = "Seeds", "Accuracy", "Fit (s)", "On", "Peak (GB)", "Fine-tuned", "Calibration error", "Coverage"
    return table(["", *header], rows)


def rationales() -> str:
    columns = {
        "no_evidence": "No evidence",
        "against_shown": "Shows a word against",
        "sparsity": "Tokens",
        "f1": "Token F1",
        "mask_probe": "Mask probe",
        "length_probe": "Length alone",
        "same_alone": "Same label alone",
        "same_without": "Same label without",
    }
    rows = [
        [setup.title, f"{found[0]['examples']:,}", *(percent(found, key) for key in columns)]
        for name, setup in SETUPS.items()
        if (found := [run["rationales"] for run in recorded(name) if "rationales" in run])
    ]
    return table(["", "Texts", *columns.values()], rows)


def _file(name: str) -> dict[str, Any]:
    return json.loads((FOLDER / f"{name}.json").read_text())  # type: ignore[no-any-return]


def evidence() -> str:
    rows = [
        [
            SETUPS[name].title,
            str(own["texts"]),
            *(f"{own[key]:.2f}" for key in ("pooled", "by_text")),
            f"{own['area']:.3f}",
            f"{own['lime_area']:.3f}",
        ]
        for name, own in _file("evidence").items()
        if name in EVIDENCE_RUNS
    ]
    return table(
        ["", "Texts", "Correlation, all tokens", "Correlation, mean text", "Area", "LIME's area"], rows
    )


def speed() -> str:
    found = _file("speed")
    titles = {"short": "Banking77's queries", "long": "Hotel reviews"}
    rates = [
        [title, *(f"{found[name][key]:.1f}" for key in ("predict", "onnx", "torch", "select", "explain"))]
        for name, title in titles.items()
    ]
    fits = [
        [f"Banking77, {rows} rows a class", *(f"{found[f'fit_{rows}'][key]:.1f}" for key in ("ours", "peer"))]
        for rows in (5, 10)
    ]
    return "\n\n".join(
        [
            table(
                [
                    "Texts a second",
                    "`predict`",
                    "ONNX Runtime",
                    "PyTorch",
                    "`explain(sparsity=0.2)`",
                    "`explain`",
                ],
                rates,
            ),
            table(
                ["Seconds to fit and answer", "The default", "sentence-transformers and logistic regression"],
                fits,
            ),
        ]
    )
