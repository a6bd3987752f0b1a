"""What marks do for the label: the default model on the same rows, with and without them."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.data.corpus import corpus_from_lists, load_corpus
from agr_jax.data.formats.files import Source
from agr_jax.data.spec import DataSpec, data_folder
from experiments.common.experiment import ON_DEV, ONE_SEED, THREE_SEEDS, Experiment, Job, in_one_process
from experiments.common.markdown import table
from experiments.common.results import Figures, Results
from experiments.default.quick_fits import classifier, encoded_once

_SHORTCUTS = {"positive": "via phone", "negative": "via web"}
_TESTED = {"imdb": 400, "movies": 200, "tweets": 2700, "planted": 1000}  # rows held out of a training file
_MOVIES = 600  # Training rows are drawn from this many reviews, since they are long.


class Case(NamedTuple):
    corpus: str
    rows: int
    marked: int
    tuned: bool = False

    @property
    def name(self) -> str:
        return f"{self.corpus}_{self.rows}_{self.marked}" + "_tuned" * self.tuned


CASES = [
    *(Case("imdb", *each) for each in ((20, 20), (60, 60), (200, 200), (1000, 60), (200, 200, True))),
    *(Case("tweets", *each) for each in ((60, 60), (600, 600), (2000, 100), (2000, 2000, True))),
    *(Case("movies", *each) for each in ((60, 60), (200, 200), (600, 60))),
    *(Case("planted", *each) for each in ((200, 200), (2000, 60), (600, 600, True))),
]
_TITLES = {"imdb": "IMDb", "tweets": "Tweets", "movies": "Movies", "planted": "Planted shortcut"}


def _read(path: str) -> list[Document]:
    found = Source(data_folder() / path, DataSpec(), need_label=True).examples(drop_unlabelled=True)
    return random.Random(0).sample(found, len(found))


def _planted(tweet: Document, side: str) -> Document:
    return replace(
        Document.of(f"{tweet.text} {_SHORTCUTS[side]}"), label=tweet.label, rationale=tweet.rationale
    )


@cache
def _splits(corpus: str, on_dev: bool) -> tuple[list[Document], list[list[Document]]]:
    """The rows to draw from, the test rows, and any test rows on which a shortcut misleads."""
    if corpus == "movies":
        movies = load_corpus(DataSpec("movies").resolved())
        return random.Random(0).sample(movies.train, _MOVIES), [movies.dev if on_dev else movies.test]
    rows = _read("imdb_revised/train.jsonl.gz" if corpus == "imdb" else "tweets/train.csv.gz")
    rows = [each for each in rows if corpus != "planted" or each.label in _SHORTCUTS]
    count = _TESTED[corpus]
    if corpus == "imdb":
        tests = [_read(f"imdb_revised/{name}.jsonl.gz") for name in ("test", "test_revised")]
        return rows[count:], [rows[:count]] if on_dev else tests
    test, rows = rows[count * on_dev :][:count], rows[2 * count :]
    if corpus == "tweets":
        return rows, [test]
    other = dict(zip(_SHORTCUTS, reversed(_SHORTCUTS), strict=True))
    tests = [[_planted(each, sides(str(each.label))) for each in test] for sides in (str, other.__getitem__)]
    return [_planted(each, str(each.label)) for each in rows], tests


def _accuracies(
    train: Sequence[Document], marked: int, tests: list[list[Document]], **settings: Any
) -> list[float]:
    texts, labels = [each.text for each in train], [each.label for each in train]
    marks = [each.rationale if row < marked else None for row, each in enumerate(train)]
    corpus = corpus_from_lists(texts, labels, rationales=marks)
    model = classifier(corpus, supervise=float(bool(marked)), **settings)
    return [
        float(np.mean([each.answer() == each.document.label for each in model.predicted(test)]))
        for test in tests
    ]


@encoded_once()
def _measure(job: Job) -> Figures:
    (case,) = (each for each in CASES if each.name == job.case)
    rows, tests = _splits(case.corpus, job.options["dev"])
    train = random.Random(job.seed).sample(rows, case.rows)
    settings = {"seed": job.seed, "finetune": "yes" if case.tuned else "no"}
    each = {"without": 0, "with": case.marked}
    return {name: _accuracies(train, marked, tests, **settings) for name, marked in each.items()}


def _table(results: Results) -> str:
    rows = []
    for case in CASES:
        if runs := results.runs(case.name):
            before, after = (
                100 * np.mean([run[name] for run in runs], axis=0) for name in ("without", "with")
            )
            cells = [f"{old:.1f} to {new:.1f}" for old, new in zip(before, after, strict=True)]
            title = _TITLES[case.corpus] + ", fine-tuned" * case.tuned
            rows.append([title, f"{case.rows:,}", f"{case.marked:,}", *[*cells, ""][:2], str(len(runs))])
    return table(["", "Rows", "Marked", "Test", "Revised or reversed", "Seeds"], rows)


EXPERIMENT = Experiment(
    {case.name: ONE_SEED if case.tuned else THREE_SEEDS for case in CASES},
    _measure,
    {"marks_for_labels": _table},
    ON_DEV,
    in_one_process,
)
