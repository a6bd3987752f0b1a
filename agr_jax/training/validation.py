"""Scores on the dev texts. Labels are used, human rationales never."""

import numpy as np

from agr_jax import degeneration
from agr_jax.calibration import Calibration
from agr_jax.data.batching import Texts
from agr_jax.metrics import balanced_mean
from agr_jax.probabilities import class_probabilities
from agr_jax.reading import Reader


def classification_scores(
    logits: np.ndarray, labels: np.ndarray, class_counts: list[int]
) -> dict[str, float]:
    """The loss is the one that training minimises: every class weighs the same."""
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(labels)), labels]
    right = class_probabilities(logits, class_counts).argmax(axis=1) == labels
    return {
        "dev_loss": balanced_mean(losses, labels),
        "dev_accuracy": float(right.mean()),
        "dev_balanced_accuracy": balanced_mean(right, labels),
    }


def calibrate(reader: Reader, dev: Texts) -> tuple[Calibration, list[np.ndarray]]:
    """The table that a checkpoint carries, and the dev texts' masks at the run's sparsity."""
    priorities = reader.priorities(dev)
    calibration = Calibration.fit(priorities).thinned()
    threshold = calibration.threshold(reader.config.sparsity)
    return calibration, [levels >= threshold for levels in priorities]


def rationale_scores(
    reader: Reader, judge: Reader, dev: Texts, masks: list[np.ndarray], class_counts: list[int]
) -> dict[str, float]:
    return {
        **classification_scores(reader.predict(dev, masks), dev.labels, class_counts),
        "dev_sparsity": float(np.concatenate(masks).mean()),
        **degeneration.check(judge, dev, masks),
    }
