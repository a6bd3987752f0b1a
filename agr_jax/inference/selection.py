"""From texts to rationales and probabilities, by either kind of decoding and in either unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from agr_jax.core.decoding import LEVELS
from agr_jax.data.batching import Texts
from agr_jax.data.text.overlap import sentence_numbers
from agr_jax.inference import sufficient
from agr_jax.inference.calibration import Calibration
from agr_jax.inference.predictor import Predictor, Reading, fitted_weights
from agr_jax.inference.runner import Ranking

UNITS = ("token", "sentence")
_TABLES = {"token": "calibration", "sentence": "sentence_calibration"}  # their names in a checkpoint
_BOOST = 1.0  # on the generator's logit, for a word whose support is its text's root mean square
_DEMANDS, _MOST_SHARE = (0.8, 0.6, 0.4, 0.2), 1 / 3


class Selections(NamedTuple):
    levels: Sequence[np.ndarray]  # each text's scores, on the decoder's grid
    masks: Sequence[np.ndarray]
    verdicts: np.ndarray  # [N, C] log-probabilities from the masks, before calibration


def by_sentence(texts: Texts, rankings: Sequence[Ranking]) -> list[Ranking]:
    """A token gets its sentence's mean level. The best sentence that has a word is always kept."""
    found = []
    for (levels, _), breaks, words in zip(
        rankings, *map(texts.each, (texts.breaks, texts.words)), strict=True
    ):
        sentence = sentence_numbers(breaks)
        means = (np.bincount(sentence, levels) // np.bincount(sentence)).astype(np.int32)[sentence]
        best = sentence[np.argmax(means + LEVELS * words)] if len(means) else 0
        found.append(Ranking(means, sentence == best))
    return found


@dataclass(frozen=True)
class Selector:
    """A trained model, with all that is fitted to it on the dev texts."""

    predictor: Predictor
    unit: str
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)  # by unit
    demand: float = _DEMANDS[0]
    sharpness: float = 1.0  # one over the temperature

    @classmethod
    def fit(cls, predictor: Predictor, dev: Texts) -> tuple["Selector", Selections]:
        """Also gives the dev texts' rationales, by the run's own decoding."""
        if predictor.ngrams:
            predictor = predictor.fitted(Reading(predictor, dev).parts(np.arange(len(dev)), None), dev.labels)
        selector, found = cls.calibrated(predictor, dev)
        (sharpness,) = fitted_weights(found.verdicts[None], dev.labels, np.ones(1))
        return replace(selector, sharpness=float(sharpness)), found

    @classmethod
    def calibrated(cls, predictor: Predictor, dev: Texts) -> tuple["Selector", Selections]:
        """The part of `fit` that decides how many tokens are selected."""
        config, rankings = predictor.runner.config, predictor.runner.rankings(dev)
        ranked = {"token": rankings, "sentence": by_sentence(dev, rankings)}
        tables = {unit: Calibration.fit(map(Ranking.priorities, ranked[unit])).thinned() for unit in UNITS}
        selector = cls(predictor, config.unit, tables)
        if config.decode == "sufficient":
            return selector._within_means(dev)
        return selector, selector._above(dev, ranked[config.unit], selector.threshold(config.sparsity))

    def _within_means(self, dev: Texts) -> tuple["Selector", Selections]:
        """With the highest demand that leaves most of the dev tokens out. Short texts can afford less."""
        config = self.predictor.runner.config
        most = max(_MOST_SHARE, 1.1 * config.sparsity if config.supervise else 0)
        for demand in _DEMANDS:
            selector = replace(self, demand=demand)
            found = selector.select(dev, None)
            if self.unit == "sentence" or np.concatenate(found.masks).mean() <= most:
                break
        return selector, found

    def saved(self) -> dict[str, Any]:
        numbers = {
            "demand": self.demand,
            "sharpness": self.sharpness,
            "weights": dict(self.predictor.weights),
            "shifts": self.predictor.shifts,
        }
        return {_TABLES[unit]: table for unit, table in self.calibrations.items()} | {"fitted": numbers}

    @classmethod
    def restored(cls, predictor: Predictor, saved: Mapping[str, Any]) -> "Selector":
        """Format 1 has the table for tokens, and nothing else."""
        tables = {
            unit: Calibration(**saved.get(name, saved["calibration"])) for unit, name in _TABLES.items()
        }
        numbers = dict(saved.get("fitted", {}))
        predictor = replace(
            predictor, weights=numbers.pop("weights", predictor.weights), shifts=numbers.pop("shifts", None)
        )
        return cls(predictor, predictor.runner.config.unit, tables, **numbers)

    def threshold(self, sparsity: float) -> int:
        return self.calibrations[self.unit].threshold(sparsity)

    def probabilities(self, verdicts: np.ndarray) -> np.ndarray:
        return softmax(self.sharpness * verdicts, axis=1)

    def rankings(self, texts: Texts, boosts: Sequence[np.ndarray] | None = None) -> list[Ranking]:
        rankings = self.predictor.runner.rankings(texts, boosts)
        return rankings if self.unit == "token" else by_sentence(texts, rankings)

    def select(self, texts: Texts, threshold: int | None) -> Selections:
        """The tokens at or above a threshold; or without one, as many as each text's label needs."""
        if threshold is None:
            return self._sufficient(texts)
        if self.unit != "token" or self.predictor.ngrams:
            return self._above(texts, self.rankings(texts), threshold)
        levels, masks, logits = self.predictor.runner.select(texts, threshold)  # one pass, where it will do
        return Selections(levels, masks, self.predictor.blended({"network": logits}, texts.targets))

    def _above(self, texts: Texts, rankings: Sequence[Ranking], threshold: int) -> Selections:
        masks = [each.priorities() >= threshold for each in rankings]
        return Selections(
            [each.levels for each in rankings], masks, Reading(self.predictor, texts).verdicts(masks)
        )

    def _sufficient(self, texts: Texts) -> Selections:
        reading, config = Reading(self.predictor, texts), self.predictor.runner.config
        whole, boosts = reading.verdicts(), None
        # A supervised run starts from what people would mark, and its generator has more say.
        first, boost = (self.threshold(config.sparsity), _BOOST / 2) if config.supervise else (LEVELS, _BOOST)
        if reading.evidence:
            support = reading.evidence.support(whole.argmax(axis=1))
            boosts = [boost * each / np.sqrt(1e-12 + each @ each / max(len(each), 1)) for each in support]
        rankings = self.rankings(texts, boosts)
        priorities = [each.priorities() for each in rankings]
        masks, verdicts = sufficient.grown(reading, whole, priorities, first, self.demand)
        return Selections([each.levels for each in rankings], masks, verdicts)
