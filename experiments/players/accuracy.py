"""Trains AGR at its defaults on each corpus, brought as a user's own file, and scores it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from experiments.common import commands, samples
from experiments.common.experiment import ONE_SEED, THREE_SEEDS, Experiment, Job
from experiments.common.markdown import percent, table
from experiments.common.results import Figures, Results, Runs
from experiments.common.samples import FILES

_OF_EACH_TARGET = ("examples", "label_f1", "baseline_label_f1", "sparsity", "f1", "f1_low", "f1_high")


class Setup(NamedTuple):
    title: str
    flags: str
    seeds: Sequence[int] = ONE_SEED
    scoring: str = ""  # flags of `agr evaluate`

    @classmethod
    def of(cls, corpus: str) -> "Setup":
        return cls(FILES[corpus].title, FILES[corpus].flags, THREE_SEEDS)

    def with_vectors(self) -> "Setup":
        flags = f"{self.flags} --vectors={samples.VECTORS}"
        return self._replace(title=f"{self.title}, with vectors", flags=flags)


_PLAIN = {
    "banking77": Setup.of("banking77"),
    "tweets": Setup.of("tweets"),
    "tweets_vectors": Setup.of("tweets").with_vectors(),
    "movies": Setup.of("movies"),
    "movies_vectors": Setup.of("movies").with_vectors(),
    "hotel_1000": Setup.of("hotel_1000"),
    "hotel_1000_vectors": Setup.of("hotel_1000").with_vectors(),
    "location": Setup("Hotel Location", "--train_file={data}/hotel_sentences/location.train.jsonl.gz"),
    "service": Setup("Hotel Service", "--train_file={data}/hotel_sentences/service.train.jsonl.gz"),
    "beer": Setup("Beer Appearance", "--dataset=beer_small --decode=sufficient").with_vectors(),
}
_MINILM = "--encoder=hf:sentence-transformers/all-MiniLM-L6-v2"
_BEER = f"--dataset=beer_small {_MINILM}"
_TRANSFORMERS = {
    "banking77_minilm": Setup("Banking77", f"{FILES['banking77'].flags} {_MINILM}"),
    "tweets_minilm": Setup("Tweets", f"{FILES['tweets'].flags} {_MINILM}"),
    "fever_minilm": Setup("FEVER", "--dataset=fever --encoder=hf:cross-encoder/ms-marco-MiniLM-L6-v2"),
    "fever": Setup("FEVER, by the GRU", "--dataset=fever").with_vectors(),
    "appearance_minilm": Setup(
        "Beer Appearance", f"{_BEER} --aspect=appearance", scoring="--calibrate=input"
    ),
    "palate_minilm": Setup("Beer Palate", f"{_BEER} --aspect=palate", scoring="--calibrate=input"),
}
_MULTI_LABEL = {
    "goemotions": Setup.of("goemotions").with_vectors(),
    "goemotions_minilm": Setup("GoEmotions, with MiniLM", f"{FILES['goemotions'].flags} {_MINILM}"),
}
SETUPS = _MULTI_LABEL | _PLAIN | _TRANSFORMERS


def _shortened(evaluation: Figures) -> Figures:
    """Many classes or targets would fill the result file."""
    if len(evaluation.get("classes", ())) > 3:
        del evaluation["classes"], evaluation["confusions"]
    for name, own in evaluation.get("targets", {}).items():
        evaluation["targets"][name] = {key: own[key] for key in _OF_EACH_TARGET if key in own}
    return evaluation


def _measure(job: Job) -> Figures:
    """It uses the user's own cache, where an earlier seed has left the judge and the compiled programs."""
    setup = SETUPS[job.case]
    samples.write_files(job.workdir)
    asked = [samples.located(flag, job.workdir) for flag in setup.flags.split()]

    def command(*arguments: str) -> list[str]:
        return [sys.executable, "-m", "agr_jax", *arguments, f"--workdir={job.folder}"]

    resumed, start = job.folder.exists(), time.time()
    training = subprocess.Popen(command("train", "--method=agr", f"--seed={job.seed}", *asked))
    _, status, usage = os.wait4(training.pid, 0)
    if status:
        sys.exit(f"Training {job.name} failed.")
    cost = {"seconds": round(time.time() - start), "peak": commands.peak_bytes(usage)}
    scored = subprocess.run(command("evaluate", *setup.scoring.split()), stdout=subprocess.PIPE, check=True)
    return {
        "flags": setup.flags.split(),
        **(dict.fromkeys(cost) if resumed else cost),
        "evaluation": _shortened(json.loads(scored.stdout)),
    }


def _recorded(results: Results, setups: Mapping[str, Setup]) -> dict[str, Runs]:
    return {setup.title: runs for name, setup in setups.items() if (runs := results.runs(name))}


def _mean(runs: Runs, key: str, spread: bool = False) -> str:
    return percent([run["evaluation"] for run in runs], key, spread)


def _accuracy(results: Results) -> str:
    rows = [
        [title, _mean(runs, "accuracy", spread=True), _mean(runs, "baseline_accuracy"), str(len(runs))]
        for title, runs in _recorded(results, _PLAIN).items()
    ]
    return table(["", "AGR", "TF-IDF", "Seeds"], rows)


def _is_shown(scores: Mapping[str, Any], key: str) -> bool:
    """docs/evidence.md has the rationales of --decode=sufficient."""
    return key in scores and (scores["decode"] == "share" or key.endswith("accuracy"))


def _slowest(runs: Runs) -> str:
    timed = max(runs, key=lambda run: run["seconds"] or 0)
    return f"{timed['seconds']} on {timed['cores']}" if timed["seconds"] else ""


def _transformers(results: Results) -> str:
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
        for title, runs in _recorded(results, _TRANSFORMERS).items()
    ]
    return table(["", *columns.values(), "Training (s, on cores)", "Peak memory (GB)"], rows)


def _multi_label(results: Results) -> str:
    rows = [
        [
            title,
            str(len(runs)),
            _mean(runs, "label_f1", spread=True),
            _mean(runs, "baseline_label_f1"),
            _slowest(runs),
        ]
        for title, runs in _recorded(results, _MULTI_LABEL).items()
    ]
    return table(["", "Seeds", "Macro F1", "TF-IDF", "Slowest run (s, on cores)"], rows)


EXPERIMENT = Experiment(
    {name: setup.seeds for name, setup in SETUPS.items()},
    _measure,
    {"accuracy": _accuracy, "transformers": _transformers, "multi_label": _multi_label},
    pinned=True,
)
