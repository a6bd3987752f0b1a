"""Fitting the selectors of several targets on dev, and finding the labels that are present in a text.

Each label column has a selector of its own. The labels of multi-label data share one, so that there may be
many: one reading gives the verdict on all, and only those that are present get a rationale.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.records import DataFacts
from agr_jax.data.batching import Texts
from agr_jax.inference.predictor import Predictor
from agr_jax.inference.runner import Runner
from agr_jax.inference.selection import Selections, Selector
from agr_jax.linear.ngrams import Ngrams
from agr_jax.tasks.several import best_shifts, columns_of

_RATIONALES_ON_DEV = 1500  # for all the labels of multi-label data together


class Fitted(NamedTuple):
    selector: Selector
    texts: Texts  # the dev rows whose rationales were found, each with its target
    found: Selections


def predictors(runner: Runner, facts: DataFacts, ngrams: Ngrams | None) -> list[Predictor]:
    """One for each label column, or one in all."""
    if not facts.targets or facts.multi_label:
        return [Predictor(runner, [each.counts for each in facts.targets] or facts.class_counts, ngrams)]
    return [
        Predictor(
            replace(runner, config=runner.config.replace(sparsity=share)) if share else runner,
            target.counts,
            ngrams and ngrams.only(columns),
        )
        for target, columns, share in zip(
            facts.targets, columns_of(facts.sizes.targets), shares_of(facts), strict=True
        )
    ]


def shares_of(facts: DataFacts) -> Sequence[float]:
    return facts.sizes.sparsities or [0] * len(facts.targets)


def fit_column(predictor: Predictor, dev: Texts, target: int) -> Fitted:
    """A run of one label has one column."""
    texts = (
        dev.for_targets(np.flatnonzero(dev.labels[:, target] >= 0), target) if dev.labels.ndim > 1 else dev
    )
    selector, found = Selector.fit(predictor, texts)
    return Fitted(selector, texts, found)


def saved(selectors: Sequence[Selector]) -> dict[str, Any]:
    """For a checkpoint."""
    return (
        {"targets": {str(n): each.saved() for n, each in enumerate(selectors)}}
        if selectors[1:]
        else selectors[0].saved()
    )


def restored(made: Sequence[Predictor], tree: Mapping[str, Any]) -> list[Selector]:
    return [
        Selector.restored(each, tree["targets"][str(n)] if made[1:] else tree) for n, each in enumerate(made)
    ]


def _every_pair(texts: Texts, labels: int) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.arange(len(texts) * labels), labels)


def _whole_parts(predictor: Predictor, texts: Texts) -> dict[str, np.ndarray]:
    """`Reading.parts` of the whole texts, as [N · A, 2] for all their labels."""
    assert predictor.ngrams
    parts = predictor.runner.predict_all_targets(texts)
    parts["ngrams"] = predictor.ngrams.evidence(replace(texts, targets=None)).logits(np.arange(len(texts)))
    parts["frequencies"] = np.tile(np.log(predictor.class_counts), (len(texts), 1))
    return {name: part.reshape(-1, 2) for name, part in parts.items()}


def whole_verdicts(predictor: Predictor, texts: Texts) -> np.ndarray:
    """[N, A, 2] log-probabilities of each label of multi-label data, from the whole texts."""
    count = len(predictor.class_counts)
    return predictor.blended(_whole_parts(predictor, texts), _every_pair(texts, count)[1]).reshape(
        -1, count, 2
    )


def _some_pairs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each label, a few rows that have it and as many that have not."""
    random, most = np.random.default_rng(0), -(-_RATIONALES_ON_DEV // (2 * labels.shape[1]))
    pairs = [
        (row, target)
        for target, column in enumerate(labels.T)
        for value in (0, 1)
        for row in random.permutation(np.flatnonzero(column == value))[
            : min(most, max(np.sum(column == 1), 1))
        ]
    ]
    rows, targets = np.transpose(pairs)
    return rows, targets


def fit_labels(predictor: Predictor, dev: Texts) -> tuple[Fitted, np.ndarray]:
    """Also the [N, A, 2] verdicts on all of dev, before the labels' thresholds."""
    count, some = dev.labels.shape[1], dev.for_targets(*_some_pairs(dev.labels))
    rows, targets = _every_pair(dev, count)
    if predictor.ngrams:
        parts, known = _whole_parts(predictor, dev), dev.labels.ravel() >= 0
        predictor = predictor.fitted(
            {name: part[known] for name, part in parts.items()}, dev.labels.ravel()[known]
        )
        verdicts = predictor.blended(parts, targets)
    else:  # under --decode=share, a label is known only once its rationale is
        selector = Selector.calibrated(predictor, some)[0]
        threshold = selector.threshold(predictor.runner.config.sparsity)
        verdicts = selector.select(dev.for_targets(rows, targets), threshold).verdicts
    verdicts = verdicts.reshape(-1, count, 2)
    predictor = replace(predictor, shifts=best_shifts(np.diff(verdicts)[..., 0], dev.labels))
    selector, found = Selector.calibrated(predictor, some)
    return Fitted(selector, some, found), verdicts
