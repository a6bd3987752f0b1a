"""The mask probe (after Jacovi and Goldberg, 2021): what a rationale's shape says without its words."""

import numpy as np

from agr_jax.core.folds import dealt_by_class
from agr_jax.core.masks import spans_of
from agr_jax.inference.protocol import Masks

_FEWEST_TEXTS = 100  # With fewer texts, the probe is skipped.
_MOST_TEXTS = 5000  # It reads this many texts at most.
_MOST_CLASSES = 80  # It keeps this many of the commonest classes.
# If one verdict has a larger share, classes are reweighed, or the probe would only guess it.
_LOPSIDED = 2 / 3
_FOLDS = 3  # The probe is cross-validated over this many folds.
_TREES = 160  # About this many trees are shared among the classes.


def _shape(mask: np.ndarray) -> list[float]:
    length, places = max(len(mask), 1), np.flatnonzero(mask)
    return [
        len(mask),
        len(places),
        len(places) / length,
        len(spans_of(mask)),
        places.sum() / max(len(places), 1) / length,
    ]


def scores(masks: Masks, choices: np.ndarray) -> dict[str, float]:
    """How often boosted trees tell the verdict from a mask's shape, and from the text's length alone."""
    counts = np.bincount(choices)
    probed = [each for each in np.argsort(-counts, kind="stable")[:_MOST_CLASSES] if counts[each] >= _FOLDS]
    rows = np.flatnonzero(np.isin(choices, probed))[:_MOST_TEXTS]
    if len(rows) < _FEWEST_TEXTS or len(np.unique(choices[rows])) < 2:
        return {}
    # These take a second to import, so they are imported only when needed.
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from threadpoolctl import threadpool_limits

    inputs, choices = np.array([_shape(masks[row]) for row in rows]), choices[rows]
    folds = PredefinedSplit(dealt_by_class(choices, _FOLDS))
    rounds = int(np.clip(_TREES // len(probed), 3, 20))
    trees = HistGradientBoostingClassifier(
        learning_rate=0.2, max_iter=rounds, max_depth=3, l2_regularization=1, early_stopping=False
    )
    counts = np.bincount(choices)[choices]
    weights = len(choices) / len(probed) / counts if counts.max() > _LOPSIDED * len(choices) else None

    def accuracy(known: np.ndarray) -> float:
        guesses = cross_val_predict(trees, known, choices, cv=folds, params={"sample_weight": weights})
        return float(np.average(guesses == choices, weights=weights))

    with threadpool_limits(1):  # so small a fit is slower on several threads
        return {"mask_probe": accuracy(inputs), "length_probe": accuracy(inputs[:, :1])}
