"""How ordinary a text is to a model, beside texts like its training texts that it was not fitted on."""

import numpy as np

from agr_jax.inference.protocol import Documents, Scorer

_STORED = 1001  # At most this many quantiles of the held-out typicalities are stored.


def typicality_of(scorer: Scorer, documents: Documents, logits: np.ndarray) -> np.ndarray:
    """[N], higher for a more ordinary text. Without the scorer's own, it is the top two logits' gap."""
    if own := getattr(scorer, "typicality", None):
        return np.asarray(own(documents))
    second, first = np.moveaxis(np.sort(logits, axis=-1)[..., -2:], -1, 0)
    return np.minimum(first - second, 50).mean(axis=1)


def reference_of(typicalities: np.ndarray) -> np.ndarray:
    """The held-out texts' typicalities, as rising quantiles that are few enough to store."""
    return np.quantile(typicalities, np.linspace(0, 1, min(len(typicalities), _STORED)))


def familiarity(typicalities: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The share of the reference that is less typical than each text. Below it all, this tends to 0."""
    shares = np.arange(1, len(reference) + 1) / (len(reference) + 1)
    below = np.maximum(reference[0] - typicalities, 0) / (reference.std() + 1e-6)
    return np.interp(typicalities, reference, shares) / (1 + below) ** 2
