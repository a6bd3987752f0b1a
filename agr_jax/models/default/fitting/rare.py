"""Keeping a rare class from being lost.

The common classes decide how far the head is trusted. Where they are hard to tell apart, that is too little
for a rare class ever to outweigh its low frequency, however distinct it is. So its scores get a gain.
"""

from typing import Any

import numpy as np

from agr_jax.core.facts import columns_of, log_frequencies
from agr_jax.inference import estimates
from agr_jax.inference.evidence import log_odds
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.head import bent

_GAINS = np.geomspace(1, 8, 10)  # These gains are tried for each rare class.
_DOUBT = 0.25  # A gain costs this times its squared logarithm, so that a gain with no effect is not chosen.


def rare_gains(scores: np.ndarray, bend: Any, rows: Rows, held: np.ndarray) -> np.ndarray:
    """[K]: a factor on each class's scores, from the [N, K] scores of the held-out rows before the bend."""
    gains = np.ones(scores.shape[1], np.float32)
    for target, (columns, priors) in enumerate(
        zip(columns_of(rows.targets), log_frequencies(rows.targets), strict=True)
    ):
        if not len(rare := np.unique(rows.labels[rows.boosts[:, target] > 1, target])):
            continue
        columns, known = np.unique(columns), rows.labels[held, target] >= 0
        own, priors = scores[known][:, columns], priors[: len(columns)]
        labels, weights, boosts = (
            each[held[known], target] for each in (rows.labels, rows.weights, rows.boosts)
        )
        logits = bent(own, bend)
        ((trust, _),) = estimates.likeliest_weights(
            np.stack([logits, priors + 0 * own]), labels, weights[None], np.ones(2)
        )
        for label in rare:
            leads = log_odds(trust * logits + priors, np.full(len(own), label), None)
            leads = leads + trust * (bent(_GAINS[:, None] * own[:, label], bend) - logits[:, label])
            surprise = np.logaddexp(0, np.where(labels == label, -leads, leads)) @ (weights * boosts)
            gains[columns[label]] = _GAINS[np.argmin(surprise + _DOUBT * np.log(_GAINS) ** 2)]
    return gains
