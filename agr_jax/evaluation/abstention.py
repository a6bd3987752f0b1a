"""What abstaining gains: the accuracy on the texts that are answered."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agr_jax.inference.familiarity import least_to_answer
from agr_jax.inference.results import Result

_COVERAGES = (1.0, 0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5)


def coverage(results: Sequence[Result]) -> float:
    return float(np.mean([not result.abstains for result in results]))


def scores(results: Sequence[Result], is_right: np.ndarray) -> dict[str, Any]:
    """The accuracy at the coverage in use and at others. It is empty for a model without familiarity."""
    if results[0].familiarity is None:
        return {}
    has_word, fitted = (
        np.array([result.has_word for result in results]),
        results[0].explainer.calibration.bars,
    )

    def accuracy(answered: np.ndarray) -> float | None:
        return float(is_right[answered].mean()) if answered.any() else None

    bars = {asked: least_to_answer(fitted, asked) for asked in _COVERAGES}
    each = {asked: has_word & [result.passes(*own) for result in results] for asked, own in bars.items()}
    return {
        "answered_accuracy": accuracy(np.array([not result.abstains for result in results])),
        "accuracy_by_coverage": [
            {"asked": asked, "coverage": float(own.mean()), "accuracy": accuracy(own)}
            for asked, own in each.items()
        ],
    }
