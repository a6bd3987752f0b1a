"""Whether thirty corrections hold, move their neighbours, and leave the other texts alone.

    python -m experiments.corrections [--cases=banking77,...] [--dev]

The same command resumes. It needs the corpora under AGR_DATA_DIR.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from agr_jax import RationaleClassifier
from agr_jax.training import runtime
from experiments.jobs import write_result
from experiments.markdown import table
from experiments.quick_fits import encoded_once
from experiments.samples import train_and_test

FOLDER = Path(__file__).parent / "results" / "corrections"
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


def _measured(case: str, on_dev: bool) -> dict[str, Any]:
    """`mistakes` are wrong answers with their true labels. `overruled` are right ones with the runner-up."""
    _, corpus, settings = _CASES[case]
    (texts, labels), (more, truth), test = (
        [*zip(*rows, strict=True)] for rows in train_and_test(corpus, on_dev)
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


def rendered() -> str:
    rows = []
    for case, (title, *_) in _CASES.items():
        found = json.loads((FOLDER / f"{case}.json").read_text())
        for kind, labels in _KINDS.items():
            own = found[kind]
            near = " to ".join(f"{_COUNT * each:.0f}" for each in own["neighbours"])
            accuracy = f"{100 * found['accuracy']:.1f} to {100 * own['accuracy']:.1f}"
            rows.append([title, labels, f"{_COUNT * own['held']:.0f}", near, accuracy])
    return table(["", "The labels are", "Hold", "Neighbours with that label", "Test accuracy"], rows)


def main(unused: list[str]) -> None:
    runtime.configure()
    with encoded_once():
        for case in flags.FLAGS.cases:
            if flags.FLAGS.dev or not (FOLDER / f"{case}.json").exists():
                print(case, found := _measured(case, flags.FLAGS.dev), file=sys.stderr)
                if not flags.FLAGS.dev:
                    write_result(FOLDER / f"{case}.json", found)


if __name__ == "__main__":
    flags.DEFINE_list("cases", [*_CASES], "Which to run.")
    flags.DEFINE_bool("dev", False, "Score on dev rows, to choose settings, and record nothing.")
    app.run(main)
