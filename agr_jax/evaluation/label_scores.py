"""Scores of one target's verdicts. `labels` and `choices` are [N] classes, and all labels are known."""

import numpy as np

_BINS = 15  # The calibration error is taken over this many bins of equal width.


def balanced_mean(values: np.ndarray, labels: np.ndarray) -> float:
    """The mean over classes of each class's mean."""
    return float(np.mean([values[labels == each].mean() for each in np.unique(labels)]))


def balanced_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """The cross-entropy of [N, C] logits, with the classes weighed as training draws them."""
    return balanced_mean(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(labels)), labels], labels)


def class_counts(choices: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """[3, C]: how often each class is rightly chosen, is chosen, and is the label."""
    each = labels[choices == labels], choices, labels
    return np.stack([np.bincount(own, minlength=classes)[:classes] for own in each])


def class_f1(choices: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """[C]: the F1 of each class against the rest."""
    right, chosen, given = class_counts(choices, labels, classes)
    return 2 * right / np.maximum(chosen + given, 1)


def scores(choices: np.ndarray, labels: np.ndarray, multi_label: bool = False) -> dict[str, float]:
    """`label_f1` is the mean F1 of the classes that occur or are chosen, or if multi-label of `yes`."""
    counted = np.array([1]) if multi_label else np.union1d(choices, labels)
    return {
        "accuracy": float(np.mean(choices == labels)),
        "balanced_accuracy": balanced_mean(choices == labels, labels),
        "label_f1": float(class_f1(choices, labels, counted.max() + 1)[counted].mean()),
    }


def of_guessing(labels: np.ndarray) -> dict[str, float]:
    """What the commonest class gets, and the balanced accuracy that luck seldom passes on these rows."""
    counts = np.unique(labels, return_counts=True)[1]
    chance = 1 / len(counts)
    error = chance * np.sqrt(np.sum(chance * (1 - chance) / counts))
    return {
        "commonest_accuracy": float(counts.max() / len(labels)),
        "lucky_accuracy": float(chance + 2 * error),
    }


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """How far the likeliest class's probability is from the share of such cases in which it is right."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.ceil(confidence * _BINS).clip(1, _BINS).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(labels))
