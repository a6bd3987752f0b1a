"""From a scorer's logits to verdicts, probabilities and abstentions, by what was fitted on the dev texts.

All that is fitted has a first axis of folds. Fold 0 is fitted on every dev text, and serves new texts. Each
other fold is fitted without the dev texts that are in it, so that their scores do not flatter.

A model abstains on a text that is strange beside its held-out texts, or whose answer is unsure.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.protocol import Documents, Scorer

FOLDS = 5
_STORED = 1001  # At most this many quantiles of the held-out typicalities are stored.
_LEFT = (0.005, 0.01, 0.02, 0.03, *np.arange(1, 20) / 20)  # Bars are found for leaving these shares of texts.
_FOR_STRANGE = np.linspace(1, 0, 21)  # These parts of such a share are tried for strange texts, in turn.
_FEWEST_STRANGE = 0.01  # At least this share goes to strange texts, so that gibberish is always left.
_SPARED = 1  # One text fewer is left than the share asks, since a bar that few texts set is often too high.
_AFFORDABLE = 0.002  # Leaving strange texts in place of unsure ones may cost the answers this much accuracy.


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Over the last axis. Importing SciPy's would add a quarter of a second to the first answer."""
    lowered = logits - logits.max(axis=-1, keepdims=True)
    return lowered - np.log(np.exp(lowered).sum(axis=-1, keepdims=True))


def as_numbers(keys: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(key[:8] for key in keys), "<u8")


def text_keys(documents: Sequence[Document]) -> np.ndarray:
    return as_numbers(document.key for document in documents)


def folds_of(keys: np.ndarray) -> np.ndarray:
    """The fold of a dev text, from 1, by a hash that its copies share."""
    return (1 + keys % FOLDS).astype(int)


def in_folds(documents: Sequence[Document], dev_keys: np.ndarray, dev_folds: np.ndarray) -> list[Document]:
    """The documents, with its fold set on each one that is a dev text."""
    known = dict(zip(dev_keys.tolist(), dev_folds.tolist(), strict=False))
    folds = [known.get(key, 0) for key in text_keys(documents).tolist()]
    return [replace(each, fold=fold) if fold else each for each, fold in zip(documents, folds, strict=True)]


class Calibration(NamedTuple):
    """Fitted [folds, A] arrays. `offsets` and `shifts` act on the log-odds of `yes` in multi-label data."""

    scales: np.ndarray  # one over the temperature
    offsets: np.ndarray  # added for the probability
    shifts: np.ndarray  # added for the verdict, so that 0 is the label's threshold
    dev_keys: np.ndarray  # the `text_keys` of the dev texts
    typicalities: np.ndarray = np.zeros(0)  # from `reference_of`; empty if not known
    dev_folds: np.ndarray = np.zeros(0, int)  # the fold of each dev text
    # These are from `bars_of`. The default leaves strange texts alone, and no unsure ones.
    bars: np.ndarray = np.array([[0.0, 0, 0], [1, 1, 0]])

    @classmethod
    def neutral(cls, targets: int) -> "Calibration":
        shape = 1 + FOLDS, targets
        return cls(np.ones(shape), np.zeros(shape), np.zeros(shape), np.zeros(0, np.uint64))

    def shifts_for(self, folds: Any, targets: Any, classes: int) -> np.ndarray:
        """[..., C], to add to the logits before taking the highest."""
        return self.shifts[folds, targets, None] * (np.arange(classes) == 1)

    def probabilities(self, logits: np.ndarray, folds: Any, targets: Any) -> np.ndarray:
        """[..., C]. `folds` and `targets` broadcast to the leading axes."""
        offsets = self.offsets[folds, targets, None] * (np.arange(logits.shape[-1]) == 1)
        return np.exp(log_softmax(self.scales[folds, targets, None] * logits + offsets))

    def thresholds(self) -> np.ndarray:
        """[folds, A]: the probability above which each label of multi-label data is present."""
        return 1 / (1 + np.exp(self.scales * self.shifts - self.offsets))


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
