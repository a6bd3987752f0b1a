"""The predictor as users meet it: the networks, the n-grams and the classes' frequencies, blended on dev.

Every part reads only the words that a mask shows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_softmax

from agr_jax.data.batching import Texts
from agr_jax.inference.runner import Runner
from agr_jax.linear.ngrams import Evidence, Ngrams

# What a dev set of a few texts leaves the weights near, and how many texts' worth of doubt moves them.
_USUAL_WEIGHTS = {"network": 0.25, "agent": 0.25, "ngrams": 1.5, "frequencies": 0.5}
_PULL = 4.0


def fitted_weights(parts: np.ndarray, labels: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The [P] positive weights on [P, N, C] logits under which the labels are likeliest."""
    from scipy.optimize import minimize  # here, since explaining need not wait for it

    right = parts[:, np.arange(len(labels)), labels].sum(axis=1)

    def cost(shift: np.ndarray) -> tuple[float, np.ndarray]:
        weights = usual * np.exp(shift)
        logs = log_softmax(np.tensordot(weights, parts, 1), axis=1)
        slope = weights * (np.tensordot(parts, np.exp(logs), 2) - right)
        return _PULL * shift @ shift / 2 - logs[np.arange(len(labels)), labels].sum(), _PULL * shift + slope

    found = minimize(cost, np.zeros(len(usual)), jac=True, bounds=[(-5, 5)] * len(usual))
    return usual * np.exp(found.x)


@dataclass(frozen=True)
class Predictor:
    """Without `ngrams` it is the method's network alone, corrected for training's balanced batches."""

    runner: Runner
    class_counts: Sequence[Any]  # [C]; for multi-label data [A, 2]
    ngrams: Ngrams | None = None
    weights: Mapping[str, float] = field(default_factory=lambda: {"network": 1.0, "frequencies": 1.0})
    shifts: np.ndarray | None = None  # for multi-label data, on each label's log-odds: its threshold

    def fitted(self, parts: Mapping[str, np.ndarray], labels: np.ndarray) -> "Predictor":
        """With the weights that suit the parts' logits for the whole dev texts."""
        usual = np.array([_USUAL_WEIGHTS[name] for name in parts])
        found = fitted_weights(np.stack([*parts.values()]), labels, usual)
        return replace(self, weights=dict(zip(parts, found.tolist(), strict=True)))

    @property
    def multi_label(self) -> bool:
        return np.ndim(self.class_counts) > 1

    def frequencies(self, targets: np.ndarray | None) -> np.ndarray:
        """The log of each class's count: [C], or for multi-label data [N, 2], by each row's target."""
        return np.log(self.class_counts)[targets if self.multi_label else ...]

    def blended(self, parts: Mapping[str, np.ndarray], targets: np.ndarray | None = None) -> np.ndarray:
        """[N, C] log-probabilities, before calibration."""
        frequencies = {"frequencies": self.frequencies(targets)}
        total = sum(self.weights[name] * part for name, part in sorted((frequencies | dict(parts)).items()))
        return log_softmax(
            total if self.shifts is None else total + np.outer(self.shifts[targets], [0, 1]), axis=1
        )


@dataclass(frozen=True)
class Reading:
    """A predictor with some texts, of which it may be asked many times."""

    predictor: Predictor
    texts: Texts

    @cached_property
    def evidence(self) -> Evidence | None:
        return self.predictor.ngrams and self.predictor.ngrams.evidence(
            self.texts, self.predictor.multi_label
        )

    def parts(self, rows: np.ndarray, masks: Sequence[np.ndarray] | None) -> dict[str, np.ndarray]:
        """Each part's [rows, C] logits."""
        runner, chosen = self.predictor.runner, self.texts.take(rows)
        if not self.evidence:
            return {"network": runner.predict(chosen, masks)}
        networks = runner.predict_with_agent(chosen, masks)
        frequencies = np.broadcast_to(self.predictor.frequencies(chosen.targets), networks["network"].shape)
        return networks | {"ngrams": self.evidence.logits(rows, masks), "frequencies": frequencies}

    def verdicts(
        self, masks: Sequence[np.ndarray] | None = None, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """[rows, C] log-probabilities from what each row's mask shows. By default, all of every text."""
        rows, targets = np.arange(len(self.texts)) if rows is None else rows, self.texts.targets
        return self.predictor.blended(self.parts(rows, masks), None if targets is None else targets[rows])
