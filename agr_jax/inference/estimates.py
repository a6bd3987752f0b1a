"""The few numbers that are fitted on dev rows. `weights` are [folds, N]: what each row counts in each fit."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from agr_jax.inference.calibration import log_softmax

_PULL = 4.0  # A prior of about this many rows' weight pulls each fitted number towards its usual value.
_SHIFTS = np.linspace(-8, 8, 161)  # These shifts of the log-odds are tried as a label's threshold.
_BLUR = 0.25  # A row within about this many log-odds of a threshold counts partly on each side.


def likeliest_weights(
    parts: np.ndarray, labels: np.ndarray, weights: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """[folds, P]: the positive weights on [P, N, C] logits under which the labels are likeliest."""
    right, start, found = parts[:, np.arange(len(labels)), labels], np.zeros(len(usual)), []

    def cost(change: np.ndarray, counted: np.ndarray) -> tuple[float, np.ndarray]:
        factors = usual * np.exp(change)
        logs = log_softmax(np.tensordot(factors, parts, 1))
        slope = factors * (np.tensordot(parts, counted[:, None] * np.exp(logs), 2) - right @ counted)
        surprise = -logs[np.arange(len(labels)), labels] @ counted
        return _PULL * change @ change / 2 + surprise, _PULL * change + slope

    for counted in weights:
        found.append(minimize(cost, start, (counted,), jac=True, bounds=[(-5, 5)] * len(usual)).x)
        start = found[0]
    return usual * np.exp(found)


def likeliest_line(log_odds: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[folds, 2]: the scale and the offset on one label's [N] log-odds that make its 0s and 1s likeliest."""

    def cost(change: np.ndarray, counted: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(change[0]) * log_odds
        errors = counted * (expit(scaled + change[1]) - labels)
        surprise = np.logaddexp(0, (1 - 2 * labels) * (scaled + change[1])) @ counted
        pull = np.array([_PULL, _PULL / 4]) * change  # an offset of 1 is less of a change than a scale of e
        return surprise + pull @ change / 2, np.array([errors @ scaled, errors.sum()]) + pull

    fits = [minimize(cost, np.zeros(2), (counted,), jac=True, bounds=[(-8, 8)] * 2).x for counted in weights]
    return np.array([(np.exp(change), offset) for change, offset in fits])


def best_shift(log_odds: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[folds]: what to add to one label's [N] log-odds, so that 0 is its threshold of the best F1.

    A row near a threshold counts in part, or the few dev rows of a rare label would decide it alone.
    """
    present, wanted = expit((log_odds + _SHIFTS[:, None]) / _BLUR), weights @ labels
    f1 = present @ (weights * labels).T / (present @ weights.T + wanted + 1e-12)
    return np.where(wanted > 0, _SHIFTS[f1.argmax(axis=0)], 0)
