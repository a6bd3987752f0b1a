"""Fitting an explainer's blend, decoders and calibration on the dev texts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from agr_jax.core.copies import split_keys
from agr_jax.core.documents import Document
from agr_jax.core.facts import Target, labels_of
from agr_jax.inference import estimates, sufficient
from agr_jax.inference.blend import Blend
from agr_jax.inference.calibration import (
    FOLDS,
    Calibration,
    as_numbers,
    bars_of,
    confidence,
    familiarity,
    folds_of,
    reference_of,
    text_keys,
    typicality_of,
)
from agr_jax.inference.decoders import UNITS, Selections, in_units
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.inquiry import Inquiry
from agr_jax.inference.protocol import Documents, Ranking
from agr_jax.inference.shares import ShareTable

# A blend's weights are pulled towards these, which matters when there are few dev texts.
_USUAL_WEIGHTS = {"network": 0.25, "agent": 0.25, "head": 1.0, "ngrams": 1.5, "frequencies": 0.5}
_RATIONALES_OF_LABELS = 1500  # Multi-label data is fitted on about this many dev rationales in all.


def row_weights(documents: Sequence[Document], labels: np.ndarray, balanced: bool) -> np.ndarray:
    """[N, A]: what each row counts for each target. The mean is 1, over those whose label is known."""
    weights = np.array([document.weight for document in documents])[:, None] * (labels >= 0)
    for column, label in zip(weights.T, labels.T, strict=True):
        known = label >= 0
        if balanced:
            column[known] /= np.bincount(label[known], column[known])[label[known]]
        column /= column[known].mean()
    return weights


def dealt(documents: Sequence[Document]) -> list[Document]:
    """Held-out texts, each in its fold. Copies and near-copies share one."""
    folds = folds_of(as_numbers(split_keys(documents))).tolist()
    return [replace(each, fold=fold) for each, fold in zip(documents, folds, strict=True)]


@dataclass(frozen=True, eq=False)
class Dev:
    """The dev texts, each in its fold."""

    documents: Documents
    labels: np.ndarray  # [N, A]
    weights: np.ndarray  # [N, A]
    keys: np.ndarray  # the `text_keys` of the first rows, which the model remembers as dev texts

    @classmethod
    def of(
        cls, documents: Sequence[Document], targets: Sequence[Target], balanced: bool, limit: int
    ) -> "Dev":
        """`limit` is the most tokens of a text that are read."""
        labels, cut = labels_of(documents, targets), Documents([each.cut(limit) for each in dealt(documents)])
        return cls(cut, labels, row_weights(documents, labels, balanced), text_keys(documents))

    def neutral_calibration(self) -> Calibration:
        folds = self.documents.folds[: len(self.keys)]
        return Calibration.neutral(self.labels.shape[1])._replace(dev_keys=self.keys, dev_folds=folds)

    def counted(self, rows: np.ndarray, targets: np.ndarray | int) -> np.ndarray:
        """[folds, rows]: what each row counts for its target in each fold's fit."""
        return (self.documents.folds[rows] != np.arange(1 + FOLDS)[:, None]) * self.weights[rows, targets]

    def known(self, targets: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The row and the target of each label that is given for these targets."""
        rows, places = np.nonzero(self.labels[:, targets] >= 0)
        return rows, np.array(targets)[places]

    def of_each_label(self, logits: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each label of multi-label data: the log-odds, 0s and 1s and `counted` of the labelled rows."""
        for target in range(logits.shape[1]):
            rows, _ = self.known([target])
            yield np.diff(logits[rows, target])[:, 0], self.labels[rows, target], self.counted(rows, target)

    @cached_property
    def some_of_each_label(self) -> tuple[np.ndarray, np.ndarray]:
        """For multi-label data: for each label, a few rows that have it and as many that have not."""
        random, most = np.random.default_rng(0), -(-_RATIONALES_OF_LABELS // (2 * self.labels.shape[1]))
        found = []
        for target, column in enumerate(self.labels.T):
            count = min(most, max(np.sum(column == 1), 1))
            for value in (0, 1):
                drawn = random.permutation(np.flatnonzero(column == value))[:count]
                found += [(row, target) for row in drawn]
        rows, targets = np.transpose(found)
        return rows, targets


class Sample(NamedTuple):
    """Dev rows, each with a target, and their rationales. Multi-label data has one Sample for all labels."""

    rows: np.ndarray
    targets: np.ndarray
    found: Selections


class Fitted(NamedTuple):
    explainer: Explainer
    logits: np.ndarray  # [N, A, C], behind its verdicts on the dev texts
    samples: list[Sample]


def _groups(explainer: Explainer) -> list[list[int]]:
    """The groups of targets that are fitted together: all labels of multi-label data, or else each alone."""
    every = range(len(explainer.targets))
    return [[*every]] if explainer.multi_label else [[target] for target in every]


def fitted(explainer: Explainer, dev: Dev) -> Fitted:
    """Fits the tables, the blend and the calibration that the explainer's decoder needs."""
    documents, blend = dev.documents, explainer.scorer
    asked = [dev.some_of_each_label] if explainer.multi_label else [*map(dev.known, _groups(explainer))]
    explainer, rankings = with_tables(explainer, [(documents.take(rows), targets) for rows, targets in asked])
    if not explainer.reads_whole:
        samples = [
            Sample(rows, targets, explainer.by_share(documents.take(rows), targets, own))
            for (rows, targets), own in zip(asked, rankings, strict=True)
        ]
        return _on_rationales(explainer, dev, samples)
    if isinstance(blend, Blend):
        parts = {name: part(documents, documents.whole()) for name, part in blend.parts.items()}
        explainer, logits = with_blend(explainer, dev, parts)
    else:
        logits = explainer.logits(documents)
        explainer = _calibrated(explainer, logits, dev)
    explainer, samples = with_typicalities(explainer, typicality_of(explainer.scorer, documents, logits)), []
    for rows, targets in asked:
        inquiry = Inquiry(explainer, documents.take(rows), targets, logits[rows, targets], label=None)
        samples.append(Sample(rows, targets, sufficient.selected(inquiry)))
    return Fitted(explainer, logits, samples)


def _on_rationales(explainer: Explainer, dev: Dev, samples: list[Sample]) -> Fitted:
    """Calibrated for decoding by share, where a label is known only once its rationale is."""
    logits = explainer.logits(dev.documents)
    typicalities = typicality_of(explainer.scorer, dev.documents, logits)
    if explainer.multi_label:  # Its one sample has only a few rows of each label.
        rows, targets = dev.known(range(len(explainer.targets)))
        logits[rows, targets] = explainer.by_share(dev.documents.take(rows), targets).logits
    else:
        for rows, targets, found in samples:
            logits[rows, targets] = found.logits
    return Fitted(with_typicalities(_calibrated(explainer, logits, dev), typicalities), logits, samples)


def with_typicalities(
    explainer: Explainer, typicalities: np.ndarray, probabilities: np.ndarray | None = None, distinct: int = 0
) -> Explainer:
    """Sets when to abstain, from the held-out texts. Their [N, A, C] `probabilities` add unsure answers."""
    found = {"typicalities": (reference := reference_of(typicalities))}
    if probabilities is not None:
        found["bars"] = bars_of(familiarity(typicalities, reference), confidence(probabilities), distinct)
    return replace(explainer, calibration=explainer.calibration._replace(**found))


def with_blend(
    explainer: Explainer, dev: Dev, parts: Mapping[str, np.ndarray]
) -> tuple[Explainer, np.ndarray]:
    """Fits the blend on each part's [N, A, C] logits of the whole texts, and also returns its logits."""
    assert isinstance(explainer.scorer, Blend)
    sizes = [len(each.classes) for each in explainer.targets]
    weights, usual = np.ones((len(parts), 1 + FOLDS, len(sizes))), np.array([*map(_USUAL_WEIGHTS.get, parts)])
    for group in _groups(explainer):
        rows, targets = dev.known(group)
        own = np.stack([part[rows, targets, : sizes[group[0]]] for part in parts.values()])
        found = estimates.likeliest_weights(own, dev.labels[rows, targets], dev.counted(rows, targets), usual)
        weights[..., group] = found.T[..., None]
    blend = replace(explainer.scorer, weights=dict(zip(parts, weights, strict=True)))
    logits = explainer.normalised(blend.summed(parts, dev.documents.folds), dev.documents)
    explainer = replace(explainer, scorer=blend, calibration=dev.neutral_calibration())
    # The blend's weights already act as a temperature, so a single label needs no other.
    return _calibrated(explainer, logits, dev) if explainer.multi_label else explainer, logits


def with_tables(
    explainer: Explainer, asked: Sequence[tuple[Documents, np.ndarray]]
) -> tuple[Explainer, list[list[Ranking]]]:
    """With the thresholds for every share, and the rankings that they were found on.

    `asked` are documents with their targets: one set for each target, or one for all.
    """
    rankings = [explainer.rankings(*each) for each in asked]
    ranked = [(documents, own) for (documents, _), own in zip(asked, rankings, strict=True)]
    return explainer.with_tables({unit: [_table(unit, *each) for each in ranked] for unit in UNITS}), rankings


def _table(unit: str, documents: Documents, rankings: Sequence[Ranking]) -> ShareTable:
    priorities = map(Ranking.priorities, in_units(unit, documents, rankings))
    return ShareTable.empty().with_more(priorities).thinned()


def _calibrated(explainer: Explainer, logits: np.ndarray, dev: Dev) -> Explainer:
    """Fits a temperature for each label column, or each label's scale, offset and threshold of best F1."""
    found = dev.neutral_calibration()
    if explainer.multi_label:
        for target, given in enumerate(dev.of_each_label(logits)):
            found.scales[:, target], found.offsets[:, target] = estimates.likeliest_line(*given).T
            found.shifts[:, target] = estimates.best_shift(*given)
    else:
        for target, (_, classes, *_) in enumerate(explainer.targets):
            rows, _ = dev.known([target])
            own, labels = logits[None, rows, target, : len(classes)], dev.labels[rows, target]
            scales = estimates.likeliest_weights(own, labels, dev.counted(rows, target), np.ones(1))
            found.scales[:, target] = scales[:, 0]
    return replace(explainer, calibration=found)
