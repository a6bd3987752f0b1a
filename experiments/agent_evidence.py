"""Checks the default's evidence against real removals and LIME.

    python -m experiments.agent_evidence WORKDIR

WORKDIR has the runs of experiments/agent_accuracy.py. It needs the `benchmark` extra.
"""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import agr_jax
from agr_jax.api.model import Rationalizer
from agr_jax.core.documents import Document
from agr_jax.evaluation.test_sets import load_examples
from experiments.agent_tables import EVIDENCE_RUNS, FOLDER
from experiments.areas import area, by_lime
from experiments.jobs import write_result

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


def main(workdir: Path) -> None:
    found = {}
    for name, count in EVIDENCE_RUNS.items():
        model = agr_jax.load(workdir / f"{name}-0")
        examples = [each for each in load_examples(model._explainer) if len(each.tokens) > 2]
        found[name] = _of_evidence(
            model, [examples[row] for row in np.random.default_rng(0).permutation(len(examples))[:count]]
        )
    write_result(FOLDER / "evidence.json", found)
    print(found)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__))
