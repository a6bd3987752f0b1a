"""From a scorer's logits to verdicts and probabilities, by what was fitted on the dev texts.

All that is fitted has a first axis of folds. Fold 0 is fitted on every dev text, and serves new texts. Each
other fold is fitted without the dev texts that are in it, so that their scores do not flatter.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document

FOLDS = 5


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
    typicalities: np.ndarray = np.zeros(0)  # from `familiarity.reference_of`; empty if not known
    dev_folds: np.ndarray = np.zeros(0, int)  # the fold of each dev text
    # These are from `familiarity.bars_of`. The default leaves strange texts alone, and no unsure ones.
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
