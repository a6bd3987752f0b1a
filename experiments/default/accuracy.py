"""Fits the default model on each corpus, brought as a user's own file: its scores, time and memory."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.facts import labels_of
from agr_jax.evaluation import label_scores, scores, test_sets
from agr_jax.inference.explainer import Explainer
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import read_snapshot
from agr_jax.training import runtime
from experiments.common import commands, samples
from experiments.common.experiment import ONE_SEED, THREE_SEEDS, UNTIMED, Experiment, Job
from experiments.common.markdown import percent, table
from experiments.common.results import Figures, Results, Runs
from experiments.common.samples import FILES

_REVIEWS = 400_000  # The largest corpus repeats Beer's training reviews up to this many.
_REVIEWS_SCORED = 2000  # It is scored on this many of Beer's dev reviews.


class Setup(NamedTuple):
    corpus: str  # a name in FILES
    remark: str = ""  # It follows the corpus's title.
    flags: str = ""
    explained: int = 0  # test rows whose rationales are scored, for the first seed
    seeds: Sequence[int] = THREE_SEEDS

    @property
    def title(self) -> str:
        return FILES[self.corpus].title + self.remark


_DEFAULTS = {
    "banking77_5": Setup("banking77_5"),
    "banking77_10": Setup("banking77_10"),
    "banking77": Setup("banking77", explained=3080),
    "tweets": Setup("tweets", explained=2748),
    "movies": Setup("movies", explained=199),
    "hotel_1000": Setup("hotel_1000", explained=400),
    "goemotions": Setup("goemotions", ", macro F1"),
    "fever": Setup("fever"),
    "reviews": Setup("reviews", seeds=ONE_SEED),
}
_PLAYERS = "--method=agr --sparsity=0.2"
SETUPS = _DEFAULTS | {
    # The table `ways` of generator.py shows these two.
    "banking77_10_share": Setup("banking77_10", ", GRU players", _PLAYERS, seeds=ONE_SEED),
    "hotel_1000_share": Setup("hotel_1000", ", GRU players", _PLAYERS, seeds=ONE_SEED),
    "tweets_2000": Setup("tweets_2000", "", "--finetune=no", 2748, ONE_SEED),
    "tweets_2000_marked": Setup("tweets_2000", ", supervised", "--finetune=no --supervise=1", 2748, ONE_SEED),
}


def _write_corpus(corpus: str, folder: Path) -> None:
    samples.write_files(folder)
    if corpus == "fever" and not (folder / "fever").exists():
        samples.write_fever(folder)
    if corpus == "reviews" and not (folder / "reviews_test.csv").exists():
        train, dev = samples.beer_reviews()
        for name, rows in (
            ("reviews", islice(cycle(train), _REVIEWS)),
            ("reviews_test", dev[:_REVIEWS_SCORED]),
        ):
            samples.write_csv(folder / f"{name}.csv", ((row.text, row.label) for row in rows))


def _of_labels(explainer: Explainer, examples: list[Document]) -> dict[str, Any]:
    """As `evaluate` has them, with no search for rationales."""
    nowhere = np.zeros((len(examples), len(explainer.targets)), bool)
    plain = replace(explainer, only_target=0)
    results = [*plain.stream(lambda: examples, nowhere if explainer.decoder.reads_whole else None)]
    labels, key = labels_of(examples, explainer.targets), "label_f1" if explainer.multi_label else "accuracy"
    choices, probabilities = (
        np.array([getattr(each, name) for each in results]) for name in ("choices", "probabilities")
    )
    every = range(labels.shape[1])
    return {
        "examples": len(examples),
        "score": np.mean(
            [label_scores.scores(choices[:, a], labels[:, a], explainer.multi_label)[key] for a in every]
        ),
        "calibration_error": np.mean(
            [label_scores.calibration_error(probabilities[:, a], labels[:, a]) for a in every]
        ),
        "coverage": np.mean([not each.abstains for each in results]),
    }


def _of_rationales(explainer: Explainer, examples: list[Document]) -> dict[str, Any]:
    results = scores.read(explainer, examples)
    found, each = scores.summary(explainer, results), [result.of(0) for result in results]
    same = {
        f"same_{name}": np.mean([getattr(own.findings, name).argmax() == own.choice for own in each])
        for name in ("alone", "without")
    }
    kept = ("examples", "sparsity", "spans_per_text", "f1", "mask_probe", "length_probe")
    by_class = {
        f"f1_{name}": own["rationale_f1"] for name, own in found["classes"].items() if "rationale_f1" in own
    }
    misleads = [
        (x.findings.evidence[x.mask] < -0.05 * x.findings.evidence.max(initial=0)).any()
        for x in each
        if x.findings
    ]
    shares = {"no_evidence": found["no_evidence"] / len(each), "against_shown": np.mean(misleads)}
    return {key: found[key] for key in kept if key in found} | by_class | same | shares


def _measure(job: Job) -> Figures:
    setup = SETUPS[job.case]
    _write_corpus(setup.corpus, job.workdir)
    flags = f"{FILES[setup.corpus].flags} --seed={job.seed} {setup.flags}".split()
    cost = commands.cold_fit(job.folder, *(samples.located(flag, job.workdir) for flag in flags))
    if job.options["untimed"]:
        cost.pop("seconds", None)
    runtime.configure()
    snapshot = read_snapshot(RunFolder(job.folder))
    explainer = snapshot.explainer(None)
    examples = test_sets.load_examples(explainer)
    found = {"flags": flags, **cost, "tuned": not explainer.has_players and snapshot.notes["step"] > 0}
    found |= _of_labels(explainer, examples)
    if setup.explained and not job.seed:
        found["rationales"] = _of_rationales(explainer, examples[: setup.explained])
    return found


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


def _accuracy(results: Results) -> str:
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
        if (runs := results.runs(name))
    ]
    header = "Seeds", "Accuracy", "Fit (s)", "On", "Peak (GB)", "Fine-tuned", "Calibration error", "Coverage"
    return table(["", *header], rows)


def _rationales(results: Results) -> str:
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
        if (found := [run["rationales"] for run in results.runs(name) if "rationales" in run])
    ]
    return table(["", "Texts", *columns.values()], rows)


EXPERIMENT = Experiment(
    {name: setup.seeds for name, setup in SETUPS.items()},
    _measure,
    {"agent": _accuracy, "agent_rationales": _rationales},
    UNTIMED,
)
