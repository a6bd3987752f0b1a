"""When a model abstains: on a text that is strange beside its held-out texts, or whose answer is unsure."""

import numpy as np

from agr_jax.inference.protocol import Documents, Scorer

_STORED = 1001  # At most this many quantiles of the held-out typicalities are stored.
_LEFT = (0.005, 0.01, 0.02, 0.03, *np.arange(1, 20) / 20)  # Bars are found for leaving these shares of texts.
_FOR_STRANGE = np.linspace(1, 0, 21)  # These parts of such a share are tried for strange texts, in turn.
_FEWEST_STRANGE = 0.01  # At least this share goes to strange texts, so that gibberish is always left.
_SPARED = 1  # One text fewer is left than the share asks, since a bar that few texts set is often too high.
_AFFORDABLE = 0.002  # Leaving strange texts in place of unsure ones may cost the answers this much accuracy.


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


def confidence(probabilities: np.ndarray) -> np.ndarray:
    """[...]: the expected share of a text's answers that are right, from [..., A, C] probabilities."""
    return probabilities.max(axis=-1).mean(axis=-1)  # type: ignore[no-any-return]


def bars_of(familiarities: np.ndarray, confidences: np.ndarray, distinct: int) -> np.ndarray:
    """Rows of a share of the held-out texts to leave, and the least familiarity and confidence that do so.

    Unsure texts are the likeliest to be wrong, yet a strange text can get a sure answer. So strange texts get
    as much of the share as they can without lowering the accuracy that the probabilities expect. Only
    `distinct` of the texts are no copies of others.
    """
    order = np.argsort(confidences, kind="stable")
    familiarities, confidences, found = familiarities[order], confidences[order], [(0.0, 0.0, 0.0)]
    for left in _LEFT:
        count = int(np.ceil(len(order) * (1 - np.floor(left * distinct - _SPARED).clip(0) / distinct)))
        for strange in np.maximum(left * _FOR_STRANGE, min(left, _FEWEST_STRANGE)):
            ordinary = confidences[familiarities >= min(strange, familiarities.max())]
            if ordinary[-count:].mean() >= confidences[-count:].mean() - _AFFORDABLE:
                break
        unsure = ordinary[:-count][-1:]  # the surest text that is left, if any is
        found.append((left, strange, unsure.sum()))
    # A lower coverage never answers a text that a higher one left.
    return np.maximum.accumulate([*found, (1, 1, 1)])  # type: ignore[no-any-return]


def least_to_answer(bars: np.ndarray, coverage: float) -> tuple[float, float]:
    """The least familiarity and confidence at which a model answers."""
    strange, unsure = (float(np.interp(1 - coverage, bars[:, 0], own)) for own in bars.T[1:])
    return strange, unsure
