"""Whether the default model abstains on answers that are likely wrong, and on strange texts."""

import random
import string
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from agr_jax.core.documents import Document
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.inference.explainer import Explainer
from experiments.common.experiment import ON_DEV, ONE_SEED, Experiment, Job, in_one_process
from experiments.common.markdown import percent, table
from experiments.common.results import Figures, Results
from experiments.common.samples import Labelled, train_and_test
from experiments.default.quick_fits import classifier, encoded_once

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


def _abstentions(model: Explainer, test: Labelled, strange: Sequence[str]) -> dict[str, Any]:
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


@encoded_once()
def _measure(job: Job) -> Figures:
    train, test, strange = _rows(job.case, job.seed, job.options["dev"])
    texts, labels = zip(*train, strict=True)
    return _abstentions(classifier(corpus_from_lists(texts, labels)), test, [text for text, _ in strange])


def _table(results: Results) -> str:
    runs = {title: own for case, title in _TITLES.items() if (own := results.runs(case))}
    rows = []
    for asked in map(str, _COVERAGES):
        each = [100 * np.mean([run["by_coverage"][asked] for run in own], axis=0) for own in runs.values()]
        rows.append([f"Answered at `--coverage={asked}`", *(f"{own[0]:.1f}" for own in each)])
        rows.append(["… accuracy (by a threshold)", *(f"{own[1]:.1f} ({own[2]:.1f})" for own in each)])
    for key, title in (
        ("auroc", "AUROC against strange texts"),
        ("strange", "Strange texts left, by default"),
        ("gibberish", "Gibberish left, by default"),
    ):
        rows.append([title, *(percent(own, key) for own in runs.values())])
    return table(["Percent", *runs], rows)


EXPERIMENT = Experiment(
    {case: range(_DRAWS) if case == "intents" else ONE_SEED for case in _TITLES},
    _measure,
    {"abstention": _table},
    ON_DEV,
    in_one_process,
)
