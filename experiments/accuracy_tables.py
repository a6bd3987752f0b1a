"""The set-ups of experiments/accuracy.py, and their result files as Markdown."""

import json
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from experiments.jobs import RESULTS
from experiments.markdown import table

FOLDER = RESULTS / "accuracy"

Runs = Sequence[Mapping[str, Any]]


class Setup(NamedTuple):
    title: str
    flags: str
    seeds: Sequence[int] = (0, 1, 2)
    scoring: str = ""  # flags of `agr evaluate`

    def with_vectors(self) -> "Setup":
        flag = "--vectors={data}/vectors/explosion.50k.100d.txt.gz"
        return Setup(f"{self.title}, with vectors", f"{self.flags} {flag}", self.seeds, self.scoring)


def _files(train: str, test: str) -> str:
    return f"--train_file={train} --test_file={test}"


_TWEETS = Setup("Tweets", _files("{made}/tweets.csv", "{made}/tweets_test.csv"))
_MOVIES = Setup("Movies", _files(*["{data}/movies/movies.tar.gz"] * 2))
_HOTEL = Setup("1,000 Hotel reviews", _files("{made}/hotel_1000.csv", "{made}/hotel_test.csv"))
_PLAIN = {
    "banking77": Setup("Banking77", _files("{data}/banking77/train.csv.gz", "{data}/banking77/test.csv.gz")),
    "tweets": _TWEETS,
    "tweets_vectors": _TWEETS.with_vectors(),
    "movies": _MOVIES,
    "movies_vectors": _MOVIES.with_vectors(),
    "hotel_1000": _HOTEL,
    "hotel_1000_vectors": _HOTEL.with_vectors(),
    **{
        name: Setup(
            f"Hotel {name.capitalize()}", f"--train_file={{data}}/hotel_sentences/{name}.train.jsonl.gz", [0]
        )
        for name in ("location", "service")
    },
    "beer": Setup("Beer Appearance", "--dataset=beer_small --decode=sufficient", [0]).with_vectors(),
}


_MINILM = "--encoder=hf:sentence-transformers/all-MiniLM-L6-v2"
_TRANSFORMERS = {
    "banking77_minilm": Setup("Banking77", f"{_PLAIN['banking77'].flags} {_MINILM}", [0]),
    "tweets_minilm": Setup("Tweets", f"{_TWEETS.flags} {_MINILM}", [0]),
    "fever_minilm": Setup("FEVER", "--dataset=fever --encoder=hf:cross-encoder/ms-marco-MiniLM-L6-v2", [0]),
    "fever": Setup("FEVER, by the GRU", "--dataset=fever", [0]).with_vectors(),
    **{
        f"{aspect}_minilm": Setup(
            f"Beer {aspect.capitalize()}",
            f"--dataset=beer_small --aspect={aspect} {_MINILM}",
            [0],
            "--calibrate=input",
        )
        for aspect in ("appearance", "palate")
    },
}
_GOEMOTIONS = Setup(
    "GoEmotions",
    _files("{data}/goemotions/train.tsv.gz", "{data}/goemotions/test.tsv.gz")
    + " --dev_file={data}/goemotions/dev.tsv.gz --noheader --text_column=1 --label_column=2",
)
_MULTI_LABEL = {
    "goemotions": _GOEMOTIONS.with_vectors(),
    "goemotions_minilm": Setup("GoEmotions, with MiniLM", f"{_GOEMOTIONS.flags} {_MINILM}", [0]),
}
SETUPS = _MULTI_LABEL | _PLAIN | _TRANSFORMERS


def _recorded(setups: Mapping[str, Setup]) -> dict[str, Runs]:
    found = {
        setup.title: [json.loads(path.read_text()) for path in sorted(FOLDER.glob(f"{name}-*.json"))]
        for name, setup in setups.items()
    }
    return {title: runs for title, runs in found.items() if runs}


def _mean(runs: Runs, key: str | Callable[[Any], float], spread: bool = False) -> str:
    values = [100 * (key(run["evaluation"]) if callable(key) else run["evaluation"][key]) for run in runs]
    return f"{statistics.fmean(values):.1f}" + (
        f" ± {statistics.stdev(values):.1f}" if spread and values[1:] else ""
    )


def accuracy() -> str:
    rows = [
        [
            title,
            _mean(runs, "accuracy", spread=True),
            _mean(runs, "baseline_accuracy"),
            str(len(runs)),
        ]
        for title, runs in _recorded(_PLAIN).items()
    ]
    return table(["", "AGR", "TF-IDF", "Seeds"], rows)


def _is_shown(scores: Mapping[str, Any], key: str) -> bool:
    """docs/measurements.md has the rationales of --decode=sufficient."""
    return key in scores and (scores["decode"] == "share" or key.endswith("accuracy"))


def _slowest(runs: Runs) -> str:
    timed = max(runs, key=lambda run: run["seconds"] or 0)
    return f"{timed['seconds']} on {timed['cores']}" if timed["seconds"] else ""


def transformers() -> str:
    columns = {
        "accuracy": "Accuracy",
        "baseline_accuracy": "TF-IDF",
        "query_only_accuracy": "Query alone",
        "sparsity": "Tokens read",
        "f1": "Token F1",
        "f1_overlap": "F1 of word overlap",
    }
    rows = [
        [
            title,
            *(_mean(runs, key) if _is_shown(runs[0]["evaluation"], key) else "" for key in columns),
            _slowest(runs),
            f"{runs[0]['peak'] / 1e9:.1f}" if runs[0]["peak"] else "",
        ]
        for title, runs in _recorded(_TRANSFORMERS).items()
    ]
    return table(["", *columns.values(), "Training (s, on cores)", "Peak memory (GB)"], rows)


def multi_label() -> str:
    rows = [
        [
            title,
            str(len(runs)),
            _mean(runs, "label_f1", spread=True),
            _mean(runs, "baseline_label_f1"),
            _slowest(runs),
        ]
        for title, runs in _recorded(_MULTI_LABEL).items()
    ]
    return table(["", "Seeds", "Macro F1", "TF-IDF", "Slowest run (s, on cores)"], rows)
