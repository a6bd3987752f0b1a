"""Checks the default model's evidence against real removals and LIME, on the runs of accuracy.py."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import agr_jax
from agr_jax.api.model import Rationalizer
from agr_jax.core.documents import Document
from agr_jax.evaluation.test_sets import load_examples
from experiments.common import samples
from experiments.common.areas import area, by_lime
from experiments.common.experiment import NO_SEEDS, Experiment, Job, Option
from experiments.common.markdown import table
from experiments.common.results import Figures, Results

_TEXTS = {"banking77_10": 160, "tweets": 120, "hotel_1000": 12}  # how many test texts of each corpus
_SAMPLES = 500  # LIME reads this many parts of each text.


def _read(model: Rationalizer, text: str, masks: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(masks.astype(int), axis=0, return_inverse=True)
    return model.predict_proba([text] * len(distinct), distinct)[places]  # type: ignore[no-any-return]


def _of_evidence(model: Rationalizer, documents: Sequence[Document]) -> dict[str, float]:
    claimed, real, areas = [], [], []
    for record in model.explain([each.text for each in documents]):
        read, label, length = (
            partial(_read, model, record.text),
            model.classes.index(record.label),
            len(record.tokens),
        )
        chances = read(~np.eye(length + 1, length, -1, bool))
        log_odds = np.log(chances[:, label]) - np.log(np.delete(chances, label, axis=1).sum(axis=1))
        claimed.append(np.array(record.evidence))
        real.append(log_odds[0] - log_odds[1:])
        areas.append(
            [area(read, label, each) for each in (claimed[-1], by_lime(read, label, length, _SAMPLES))]
        )
    return {
        "texts": len(documents),
        "pooled": np.corrcoef(np.concatenate(claimed), np.concatenate(real))[0, 1],
        "by_text": np.mean([np.corrcoef(*each)[0, 1] for each in zip(claimed, real, strict=True)]),
        **dict(zip(("area", "lime_area"), np.mean(areas, axis=0), strict=True)),
    }


def _measure(job: Job) -> Figures:
    model = agr_jax.load(Path(job.options["runs"], f"{job.case}-0"))
    examples = [each for each in load_examples(model._explainer) if len(each.tokens) > 2]
    rows = np.random.default_rng(0).permutation(len(examples))[: _TEXTS[job.case]]
    return _of_evidence(model, [examples[row] for row in rows])


def _table(results: Results) -> str:
    rows = [
        [
            samples.FILES[name].title,
            str(own["texts"]),
            *(f"{own[key]:.2f}" for key in ("pooled", "by_text")),
            *(f"{own[key]:.3f}" for key in ("area", "lime_area")),
        ]
        for name in _TEXTS
        if (own := results.get(name))
    ]
    header = ["", "Texts", "Correlation, all tokens", "Correlation, mean text", "Area", "LIME's area"]
    return table(header, rows)


EXPERIMENT = Experiment(
    dict.fromkeys(_TEXTS, NO_SEEDS),
    _measure,
    {"agent_evidence": _table},
    {"runs": Option("runs/default/accuracy", "The --workdir in which default.accuracy has made its runs.")},
)
