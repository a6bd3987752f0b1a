"""Whether the default model abstains on answers that are likely wrong, and on strange texts.

    python -m experiments.abstention [--cases=banking77,...] [--dev]

The same command resumes. It needs the corpora under AGR_DATA_DIR.
"""

import json
import random
import string
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from sklearn.metrics import roc_auc_score

from agr_jax.core.documents import Document
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.inference.explainer import Explainer
from agr_jax.training import runtime
from experiments.jobs import write_result
from experiments.markdown import table
from experiments.quick_fits import classifier, encoded_once
from experiments.samples import Labelled, train_and_test

FOLDER = Path(__file__).parent / "results" / "abstention"
_TITLES = {
    "banking77": "Banking77",
    "tweets": "Tweets",
    "intents": "50 of Banking77's intents",
    "enciphered": "Banking77, enciphered",
}
_COVERAGES = (0.8, 0.9, 0.95)
_KNOWN_INTENTS = 50  # The other intents' queries are the strange texts.
_DRAWS = 5  # The known intents are drawn this many times.
_STRANGERS = 1000  # This many texts of the other corpus are off the topic.
# Another alphabet in another order makes a language that the encoder has never seen.
_CIPHER = str.maketrans(string.ascii_lowercase, "обвгефджизклмнапцрстушщхыя")


def _gibberish() -> list[str]:
    """Synthetic: two to eight words of random letters."""
    draw = random.Random(1)

    def word() -> str:
        return "".join(draw.choices(string.ascii_lowercase, k=draw.randint(3, 8)))

    return [" ".join(word() for _ in range(draw.randint(2, 8))) for _ in range(300)]


def _rows(case: str, seed: int, on_dev: bool) -> list[Labelled]:
    """The training rows, the test rows, and strange ones."""
    own, other = ("tweets", "banking77") if case == "tweets" else ("banking77", "tweets")
    (train, _, test), (_, _, strange) = train_and_test(own, on_dev), train_and_test(other, on_dev)
    found = [train, test, random.Random(0).sample(strange, _STRANGERS)]
    if case == "intents":
        names = sorted({label for _, label in train})
        known = {*np.random.default_rng(seed).permutation(names)[-_KNOWN_INTENTS:]}
        kept = [[row for row in rows if row[1] in known] for rows in (train, test)]
        return [*kept, [row for row in test if row[1] not in known]]
    if case == "enciphered":
        return [[(text.lower().translate(_CIPHER), label) for text, label in rows] for rows in found]
    return found


def _measured(model: Explainer, test: Labelled, strange: Sequence[str]) -> dict[str, Any]:
    ordinary, others, garbled = (
        [*model.predicted([*map(Document.of, texts)])]
        for texts in ([text for text, _ in test], strange, _gibberish())
    )
    is_right = np.array([each.answer() == label for each, (_, label) in zip(ordinary, test, strict=True)])
    surest = is_right[np.argsort([-each.probabilities.max() for each in ordinary])]
    found = {}
    for coverage in _COVERAGES:
        asked = replace(model, coverage=coverage)
        answered = np.array([not each._replace(explainer=asked).abstains for each in ordinary])
        found[str(coverage)] = [answered.mean(), is_right[answered].mean(), surest[: answered.sum()].mean()]
    both = [each.familiarity for each in (*ordinary, *others)]
    return {
        "by_coverage": found,
        "auroc": roc_auc_score(np.arange(len(both)) < len(ordinary), both),
        "strange": np.mean([each.abstains for each in others]),
        "gibberish": np.mean([each.abstains for each in garbled]),
    }


def rendered() -> str:
    runs = [[json.loads(file.read_text()) for file in sorted(FOLDER.glob(f"{case}-*"))] for case in _TITLES]
    rows = []
    for asked in map(str, _COVERAGES):
        each = [100 * np.mean([run["by_coverage"][asked] for run in own], axis=0) for own in runs]
        rows.append([f"Answered at `--coverage={asked}`", *(f"{own[0]:.1f}" for own in each)])
        rows.append(["… accuracy (by a threshold)", *(f"{own[1]:.1f} ({own[2]:.1f})" for own in each)])
    for key, title in (
        ("auroc", "AUROC against strange texts"),
        ("strange", "Strange texts left, by default"),
        ("gibberish", "Gibberish left, by default"),
    ):
        rows.append([title, *(f"{100 * np.mean([run[key] for run in own]):.1f}" for own in runs)])
    return table(["Percent", *_TITLES.values()], rows)


def main(unused: list[str]) -> None:
    runtime.configure()
    with encoded_once():
        for case in flags.FLAGS.cases:
            for seed in range(_DRAWS if case == "intents" else 1):
                if flags.FLAGS.dev or not (FOLDER / f"{case}-{seed}.json").exists():
                    train, test, strange = _rows(case, seed, flags.FLAGS.dev)
                    texts, labels = zip(*train, strict=True)
                    model = classifier(corpus_from_lists(texts, labels))
                    print(
                        case, found := _measured(model, test, [text for text, _ in strange]), file=sys.stderr
                    )
                    if not flags.FLAGS.dev:
                        write_result(FOLDER / f"{case}-{seed}.json", found)


if __name__ == "__main__":
    flags.DEFINE_list("cases", [*_TITLES], "Which to run.")
    flags.DEFINE_bool("dev", False, "Score on dev rows, to choose settings, and record nothing.")
    app.run(main)
