"""Sets `agr_jax.explain` beside LIME, SHAP and occlusion, at equal calls to SST-2's DistilBERT."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import agr_jax
from agr_jax.core.documents import Document, shortened
from agr_jax.models.outside.answers import Answers
from agr_jax.models.outside.checks import probabilities
from agr_jax.models.outside.hub_classifier import hub_classifier
from experiments.common.areas import Reader, area, by_lime
from experiments.common.experiment import NO_SEEDS, Experiment, Job
from experiments.common.markdown import table
from experiments.common.results import Figures, Results
from experiments.common.samples import hotel_rows, tweet_rows
from experiments.outside import by_text
from experiments.outside.by_text import interval

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CALLS, STEPS = 100, 12
_LIMES_DEFAULT, _AT_LIMES_DEFAULT = 5000, 10  # samples, and the tweets that get them
_OURS = "Ours"
_TITLES = {"tweets": "Tweets", "reviews": "Hotel reviews"}

Classifier = Callable[[Sequence[str]], np.ndarray]


def remembering(model: str = MODEL) -> Classifier:
    """Every method gets the same answers, and what two of them ask is computed once."""
    answers = Answers(hub_classifier(model)[0], probabilities)
    return lambda texts: np.exp(answers(map(str, texts)))


def reader(classify: Classifier, document: Document) -> Reader:
    shown = partial(shortened, document.text, document.offsets)
    return lambda masks: classify([*map(shown, masks)])


def of_length(rows: Sequence[dict[str, str]], least: int, most: int, count: int) -> list[Document]:
    documents = (Document.of(row["text"].strip()) for row in rows[: 10 * count])
    return [each for each in documents if least <= len(each.tokens) <= most][:count]


def tweets() -> list[Document]:
    return of_length(tweet_rows(), 5, 100, 100)


def by_shap(classify: Classifier, label: int, document: Document) -> np.ndarray:
    """Its partition explainer, which it chooses for texts, over our tokens. A hidden one is removed."""
    import shap

    def split(text: str, return_offsets_mapping: bool = True) -> dict[str, Any]:
        own = Document.of(text)
        return {"input_ids": [*own.tokens], "offset_mapping": [*own.offsets]}

    masker = shap.maskers.Text(split, collapse_mask_token=True)
    masker.mask_token = ""  # its constructor takes no empty one
    found = shap.Explainer(classify, masker)([document.text], max_evals=CALLS, silent=True)
    return found.values[0, :, label]  # type: ignore[no-any-return]


def by_occlusion(read: Reader, label: int, length: int) -> np.ndarray:
    """A text with more tokens than calls loses a few at a time."""
    blocks = np.arange(length) * min(length, CALLS - 1) // length
    found = np.log(read(blocks != np.arange(-1, blocks[-1] + 1)[:, None]))
    log_odds = found[:, label] - found[:, 1 - label]
    return (log_odds[0] - log_odds[1:])[blocks] / np.bincount(blocks)[blocks]  # type: ignore[no-any-return]


def _areas(classify: Classifier, at_default: int, number: int, document: Document) -> dict[str, float]:
    (record,) = agr_jax.explain(classify, [document.text], calls=CALLS)
    read, label, length = reader(classify, document), record.label, len(document.tokens)
    rankings = {
        _OURS: np.array(record.evidence),
        "LIME": by_lime(read, label, length, CALLS),
        "SHAP": by_shap(classify, label, document),
        "Occlusion": by_occlusion(read, label, length),
    }
    if number < at_default:
        rankings[f"LIME, {_LIMES_DEFAULT:,} calls"] = by_lime(read, label, length, _LIMES_DEFAULT)
    return {name: area(read, label, ranking, STEPS) for name, ranking in rankings.items()}


def _measure(job: Job) -> Figures:
    if job.case == "tweets":
        documents, at_default = tweets(), _AT_LIMES_DEFAULT
    else:
        documents, at_default = of_length(hotel_rows(), 60, 200, 50), 0
    return by_text.measured(job, documents, partial(_areas, remembering(), at_default))


def _table(results: Results) -> str:
    rows = []
    for case in filter(results.has, _TITLES):
        columns = results.without_hardware(case)
        for method, areas in columns.items():
            leads = np.subtract(columns[_OURS][: len(areas)], areas)
            lead = "" if method == _OURS else interval(leads, "+.3f")
            rows.append([_TITLES[case], method, str(len(areas)), interval(areas), lead])
    return table(["", "Method", "Texts", "Area", "Our lead"], rows)


EXPERIMENT = Experiment(dict.fromkeys(_TITLES, NO_SEEDS), _measure, {"outside_classifiers": _table})
