"""Rounds of labelling from nothing: the rows of `agr_jax.suggest` against random ones.

    python -m experiments.labelling [--dev] [CORPUS[:SEED] ...]

The corpus's own labels stand in for the person who labels. The same command resumes. It needs the corpora
under AGR_DATA_DIR.
"""

import json
import random
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import app, flags, logging

import agr_jax
from agr_jax.api.model import Rationalizer
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.data.spec import data_folder
from agr_jax.training import runtime
from experiments import samples
from experiments.jobs import RESULTS, write_result
from experiments.markdown import table
from experiments.quick_fits import classifier, encoded_once
from experiments.samples import Labelled

FOLDER = RESULTS / "labelling"
_TITLES = {"banking77": "Banking77", "tweets": "Tweets"}
_SEEDS = (0, 1, 2)
_ROUND = 77  # rows, one for each class of Banking77
_SCORED = (77, 154, 385, 770)  # The model is scored at these numbers of labels.
_TWEETS = 10_000  # This many training tweets are picked from, as many as Banking77 has rows.
_DEV_ROWS = 2000  # Under --dev, this many training rows are set aside to score.


def _rows(corpus: str) -> tuple[Labelled, Labelled]:
    """The rows to pick from, and the test rows. Those of Tweets are the tenth that the other tables use."""
    if corpus == "banking77":
        files = (data_folder() / "banking77" / f"{split}.csv.gz" for split in ("train", "test"))
        train, test = ([*zip(*samples.columns(file), strict=True)] for file in files)
        return train, test
    tweets = [(row["text"], row["sentiment"]) for row in samples.tweet_rows()]
    return tweets[len(tweets) // 10 :][:_TWEETS], tweets[: len(tweets) // 10]


def _fitted(rows: Labelled, seed: int) -> Rationalizer:
    texts, labels = zip(*rows, strict=True)
    return Rationalizer(classifier(corpus_from_lists(texts, labels), seed=seed))


def _scores(model: Rationalizer, test: Labelled) -> dict[str, float]:
    texts, labels = zip(*test, strict=True)
    return {
        "accuracy": float(np.mean(np.array(model.predict(texts)) == labels)),
        "classes": len(model.classes),
    }


def _simulated(corpus: str, seed: int, on_dev: bool) -> dict[str, Any]:
    """The seed orders the rows, which decides the random picks and the first round's sample."""
    pool, test = _rows(corpus)
    pool = random.Random(seed).sample(pool, len(pool))
    pool, test = (pool[_DEV_ROWS:], pool[:_DEV_ROWS]) if on_dev else (pool, test)
    texts, model = [text for text, _ in pool], None
    labelled: list[int] = []
    found: dict[str, Any] = {}
    while len(labelled) < _SCORED[-1]:
        labelled += agr_jax.suggest(texts, _ROUND, model=model, labelled=labelled)
        model, count = _fitted([pool[place] for place in labelled], seed), len(labelled)
        if count in _SCORED:
            found[f"suggested/{count}"] = _scores(model, test)
            found[f"random/{count}"] = _scores(_fitted(pool[:count], seed), test)
    return found


def rendered() -> str:
    rows = []
    for corpus, title in _TITLES.items():
        runs = [json.loads((FOLDER / f"{corpus}-{seed}.json").read_text()) for seed in _SEEDS]
        for way in ("random", "suggested"):
            each = (100 * np.array([run[f"{way}/{count}"]["accuracy"] for run in runs]) for count in _SCORED)
            rows.append([f"{title}, {way}", *(f"{own.mean():.1f} ± {own.std(ddof=1):.1f}" for own in each)])
    return table(["Accuracy with this many labels", *map(str, _SCORED)], rows)


def main(arguments: Sequence[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    runtime.configure()
    with encoded_once():
        for corpus, _, asked in (each.partition(":") for each in arguments[1:] or _TITLES):
            for seed in [int(asked)] if asked else _SEEDS:
                file = FOLDER / f"{corpus}-{seed}.json"
                if flags.FLAGS.dev or not file.exists():
                    found = _simulated(corpus, seed, flags.FLAGS.dev)
                    print(corpus, seed, found, file=sys.stderr)
                    if not flags.FLAGS.dev:
                        write_result(file, found)


if __name__ == "__main__":
    flags.DEFINE_bool("dev", False, "Score on training rows that are set aside, and write no result file.")
    app.run(main)
