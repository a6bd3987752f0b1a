"""Whether thirty corrections hold, move their neighbours, and leave the other texts alone."""

import random
from typing import Any

import numpy as np

from agr_jax import RationaleClassifier
from experiments.common.experiment import NO_SEEDS, ON_DEV, Experiment, Job, in_one_process
from experiments.common.markdown import table
from experiments.common.results import Figures, Results
from experiments.common.samples import train_and_test
from experiments.default.quick_fits import encoded_once

_COUNT = 30
_CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "banking77": ("Banking77", "banking77", {}),
    "selecting": ("Banking77, `--sparsity=0.3`", "banking77", {"sparsity": 0.3}),
    "frozen": ("Tweets, frozen", "tweets", {"finetune": "no"}),
    "tuned": ("Tweets, fine-tuned", "tweets", {"finetune": "yes"}),
}
_KINDS = {"mistakes": "true", "overruled": "false"}


def _neighbour(text: str, draw: random.Random) -> str:
    """The text with a greeting before it, and without one of its words."""
    words = text.split()
    del words[draw.randrange(len(words))]
    return " ".join(["Hello,", *words])


@encoded_once()
def _measure(job: Job) -> Figures:
    """`mistakes` are wrong answers with their true labels. `overruled` are right ones with the runner-up."""
    _, corpus, settings = _CASES[job.case]
    (texts, labels), (more, truth), test = (
        [*zip(*rows, strict=True)] for rows in train_and_test(corpus, job.options["dev"])
    )
    before = RationaleClassifier(**settings).fit(texts, labels)
    second, first = before.classes_[np.argsort(before.predict_proba(more))[:, -2:]].T
    rows = [row for row, text in enumerate(more) if len(text.split()) > 3]
    kinds = {
        "mistakes": [(more[row], truth[row]) for row in rows if first[row] != truth[row]],
        "overruled": [(more[row], second[row]) for row in rows if first[row] == truth[row]],
    }
    found: dict[str, Any] = {"accuracy": before.score(*test)}
    for kind, pairs in kinds.items():
        given, draw = dict(pairs[:_COUNT]), random.Random(0)
        after = RationaleClassifier(**settings).fit(texts, labels, corrections=given)
        near, wanted = [_neighbour(text, draw) for text in given], [*given.values()]
        found[kind] = {
            "held": after.score([*given], wanted),
            "neighbours": [each.score(near, wanted) for each in (before, after)],
            "accuracy": after.score(*test),
        }
    return found


def _table(results: Results) -> str:
    rows = []
    for case, (title, *_) in _CASES.items():
        found = results.get(case)
        if not found:
            continue
        for kind, labels in _KINDS.items():
            own = found[kind]
            near = " to ".join(f"{_COUNT * each:.0f}" for each in own["neighbours"])
            accuracy = f"{100 * found['accuracy']:.1f} to {100 * own['accuracy']:.1f}"
            rows.append([title, labels, f"{_COUNT * own['held']:.0f}", near, accuracy])
    return table(["", "The labels are", "Hold", "Neighbours with that label", "Test accuracy"], rows)


EXPERIMENT = Experiment(
    dict.fromkeys(_CASES, NO_SEEDS), _measure, {"corrections": _table}, ON_DEV, in_one_process
)
