"""Rounds of labelling from nothing: the rows of `agr_jax.suggest` against random ones.

The corpus's own labels stand in for the person who labels.
"""

import logging
import random
from typing import Any

import numpy as np

import agr_jax
from agr_jax.api.model import Rationalizer
from agr_jax.data.corpus import corpus_from_lists
from experiments.common import samples
from experiments.common.experiment import ON_DEV, THREE_SEEDS, Experiment, Job, in_one_process
from experiments.common.markdown import percent, table
from experiments.common.results import Figures, Results
from experiments.common.samples import Labelled
from experiments.default.quick_fits import classifier, encoded_once

_TITLES = {"banking77": "Banking77", "tweets": "Tweets"}
_ROUND = 77  # rows, one for each class of Banking77
_SCORED = (77, 154, 385, 770)  # The model is scored at these numbers of labels.
_TWEETS = 10_000  # This many training tweets are picked from, as many as Banking77 has rows.
_DEV_ROWS = 2000  # Under --dev, this many training rows are set aside to score.


def _rows(corpus: str) -> tuple[Labelled, Labelled]:
    """The rows to pick from, and the test rows."""
    if corpus == "banking77":
        return samples.banking("train.csv.gz"), samples.banking("test.csv.gz")
    train, test = samples.tweets()
    return train[:_TWEETS], test


def _fitted(rows: Labelled, seed: int) -> Rationalizer:
    texts, labels = zip(*rows, strict=True)
    return Rationalizer(classifier(corpus_from_lists(texts, labels), seed=seed))


def _scores(model: Rationalizer, test: Labelled) -> dict[str, float]:
    texts, labels = zip(*test, strict=True)
    return {
        "accuracy": float(np.mean(np.array(model.predict(texts)) == labels)),
        "classes": len(model.classes),
    }


@encoded_once()
def _measure(job: Job) -> Figures:
    """The seed orders the rows, which decides the random picks and the first round's sample."""
    logging.getLogger("agr_jax").setLevel(logging.ERROR)  # Each round would warn of its rare classes.
    pool, test = _rows(job.case)
    pool = random.Random(job.seed).sample(pool, len(pool))
    pool, test = (pool[_DEV_ROWS:], pool[:_DEV_ROWS]) if job.options["dev"] else (pool, test)
    texts, model = [text for text, _ in pool], None
    labelled: list[int] = []
    found: dict[str, Any] = {}
    while len(labelled) < _SCORED[-1]:
        labelled += agr_jax.suggest(texts, _ROUND, model=model, labelled=labelled)
        model, count = _fitted([pool[place] for place in labelled], job.seed), len(labelled)
        if count in _SCORED:
            found[f"suggested/{count}"] = _scores(model, test)
            found[f"random/{count}"] = _scores(_fitted(pool[:count], job.seed), test)
    return found


def _table(results: Results) -> str:
    rows = []
    for corpus, title in _TITLES.items():
        runs = results.runs(corpus)
        for way in ("random", "suggested"):
            by_count = ([run[f"{way}/{count}"] for run in runs] for count in _SCORED)
            rows.append([f"{title}, {way}", *(percent(own, "accuracy", spread=True) for own in by_count)])
    return table(["Accuracy with this many labels", *map(str, _SCORED)], rows)


EXPERIMENT = Experiment(
    dict.fromkeys(_TITLES, THREE_SEEDS), _measure, {"labelling": _table}, ON_DEV, in_one_process
)
