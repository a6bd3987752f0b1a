"""The scores that `agr evaluate` prints. docs/judging.md defines each key.

An evaluation is `read` and then `summary`. To score some rows, filter the results between the two.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import labels_of
from agr_jax.evaluation import (
    confusions,
    degeneration,
    erasure,
    label_scores,
    mask_probe,
    metrics,
    rationale_scores,
    shortfalls,
)
from agr_jax.inference.calibration import in_folds, least_to_answer
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents, Masks, Scorer
from agr_jax.inference.results import Result, TargetResult

Scores = dict[str, Any]

_COVERAGES = (1.0, 0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5)  # The accuracy is given at each of these.
_AVERAGED = (
    *("label_f1", "baseline_label_f1", "accuracy", "baseline_accuracy", "full_text_accuracy"),
    *("balanced_accuracy", "calibration_error", "sparsity", "precision", "recall", "f1"),
    *("sufficiency", "comprehensiveness", "mask_probe", "length_probe", "answered_accuracy"),
    "commonest_accuracy",
)


def _wanted(explainer: Explainer, examples: Sequence[Document]) -> np.ndarray:
    """[N, A]: a named target is scored on the rows that say something of it, if any do."""
    if explainer.finds_labels_first:  # Growing the rationales of absent labels would be slow.
        return labels_of(examples, explainer.targets) == 1
    wanted = np.zeros((len(examples), len(explainer.targets)), bool)
    for target in explainer.read_targets:
        name = explainer.targets[target].name
        told = [each.is_labelled or each.is_marked for each in (each.of_target(name) for each in examples)]
        wanted[:, target] = told if name and any(told) else True
    return wanted


def _in_their_folds(explainer: Explainer, examples: Sequence[Document]) -> list[Document]:
    """The examples, marked so that a dev text is read by the fit that left its fold out."""
    if not examples:
        raise AgrError("There are no examples to score. Give at least one.")
    fitted = explainer.calibration
    seen = in_folds([*map(explainer.redaction.seen, examples)], fitted.dev_keys, fitted.dev_folds)
    return [
        replace(each, fold=own.fold) if own.fold else each for each, own in zip(examples, seen, strict=True)
    ]


def read(explainer: Explainer, examples: Sequence[Document]) -> list[Result]:
    """The results that `explain` gives, except on dev texts."""
    placed = _in_their_folds(explainer, examples)
    results = replace(explainer, finds_flips=False).stream(lambda: placed, _wanted(explainer, placed))
    return [result for result in results if result.rationales or explainer.only_target is None]


def predicted(explainer: Explainer, examples: Sequence[Document]) -> list[Result]:
    """The verdicts of `read`, for every example, with no search for rationales."""
    return [*explainer.predicted(_in_their_folds(explainer, examples))]


def _abstention(results: Sequence[Result], is_right: np.ndarray) -> Scores:
    """The accuracy on the texts that are answered, at the coverage in use and at others."""
    has_word, explainer = np.array([result.has_word for result in results]), results[0].explainer

    def at(coverage: float) -> Scores:
        bars = least_to_answer(explainer.calibration.bars, coverage)
        answered = has_word & [result.passes(*bars) for result in results]
        accuracy = float(is_right[answered].mean()) if answered.any() else None
        return {"asked": coverage, "coverage": float(answered.mean()), "accuracy": accuracy}

    in_use = at(explainer.coverage)
    return {"answered_accuracy": in_use["accuracy"], "accuracy_by_coverage": [*map(at, _COVERAGES)]}


class _Scoring:
    """The scores of each target. They share what other classifiers make of the texts."""

    def __init__(self, explainer: Explainer, results: Sequence[Result]) -> None:
        self.explainer, self.results = explainer, results
        self.documents = Documents([result.document for result in results])
        self.choices, self.labels = confusions.verdicts_of(explainer, results)
        self.probabilities = np.array([result.probabilities for result in results])

    @cached_property
    def references(self) -> Mapping[str, Scorer]:
        """The scorers that the model is compared with. Without a judge, its own scorer stands in."""
        history = self.explainer.history
        return {"judge": self.explainer.scorer, **(history.references() if history else {})}

    @cached_property
    def of_texts(self) -> dict[str, np.ndarray]:
        """Each reference's [N, A, C] probabilities for the whole texts."""
        found = {"judge": self.probabilities}
        for name, scorer in self.references.items():
            if not self._is_read_already(name):
                found[name] = np.exp(self.explainer.logits(self.documents, by=scorer))
        return found

    def _is_read_already(self, name: str) -> bool:
        """Whether the results have what this reference makes of the texts, their rationales and the rest."""
        return self.references[name] is self.explainer.scorer and self.explainer.reads_whole

    def _read(self, name: str, rows: np.ndarray, target: int, masks: Masks) -> np.ndarray:
        """A reference's [rows, C] probabilities from what the masks show."""
        logits = self.explainer.logits(self.documents.take(rows), masks, self.references[name])
        return np.exp(logits[:, target])

    def of_target(self, target: int) -> Scores:
        explainer = self.explainer
        rows = np.flatnonzero([target in result.rationales for result in self.results])
        scored = np.arange(len(self.results)) if explainer.finds_labels_first else rows
        found: Scores = {"examples": len(scored), "cut": sum(x.is_cut for x in self.documents.take(scored))}
        predictions = [self.results[row].of(target) for row in rows.tolist()]
        of_labels = self._of_labels(target, scored[self.labels[scored, target] >= 0], predictions)
        if not predictions:
            return found | of_labels
        masks = [each.mask for each in predictions]
        if self._is_read_already("judge"):
            findings = [each.findings for each in predictions if each.findings]
            judged, rest = np.array([(each.alone, each.without) for each in findings]).swapaxes(0, 1)
        else:
            judged = self._read("judge", rows, target, masks)
            rest = self._read("judge", rows, target, [~mask for mask in masks])
        falls = metrics.faithfulness(self.of_texts["judge"][rows, target], judged, rest)
        found |= rationale_scores.of(predictions)
        found |= falls if explainer.has_probabilities else dict.fromkeys(falls)
        if explainer.finds_labels_first:  # Only the texts that got the label have a rationale for it.
            return found | of_labels
        probed = [each for each in predictions if not each.no_evidence]
        found |= mask_probe.scores([x.mask for x in probed], np.array([x.choice for x in probed], int))
        found |= of_labels
        if "labelled" in found:
            found |= {} if explainer.reads_whole else self._with_gaps_closed(target, rows, masks)
            found["readers"] = self._of_readers(target, rows, masks, judged)
        return found

    def _of_labels(self, target: int, rows: np.ndarray, predictions: Sequence[TargetResult]) -> Scores:
        if not len(rows):
            return dict.fromkeys(["accuracy", "baseline_accuracy", "calibration_error"])
        explainer, labels, choices = self.explainer, self.labels[rows, target], self.choices[rows, target]
        theirs = {name: each[rows, target].argmax(axis=1) for name, each in self.of_texts.items()}
        theirs |= {"judge": choices} if self._is_read_already("judge") else {}
        scored = {name: label_scores.scores(x, labels, explainer.multi_label) for name, x in theirs.items()}
        found = confusions.of_target(explainer, target, self.choices, self.labels)
        found |= {f"full_text_{key}": value for key, value in scored["judge"].items()}
        classes = found["classes"]
        of_judge = label_scores.class_f1(theirs["judge"], labels, len(classes))
        for name, f1 in zip(classes, of_judge.tolist(), strict=True):
            classes[name]["full_text_f1"] = f1
        for name, f1 in rationale_scores.f1_by_class(predictions).items():
            classes[name]["rationale_f1"] = f1
        if explainer.gives == "labels":  # It may answer with none of the classes, and that counts as wrong.
            found["unlisted"] = int(np.sum(choices >= len(classes)))
        error = label_scores.calibration_error(self.probabilities[rows, target], labels)
        found["calibration_error"] = error if explainer.has_probabilities else None
        if self.results[0].familiarity is not None:
            found |= _abstention([self.results[row] for row in rows], choices == labels)
        found["baseline_accuracy"] = scored.get("baseline", {}).get("accuracy")
        if "baseline" in scored and explainer.target_names:
            found["baseline_label_f1"] = scored["baseline"]["label_f1"]
        if "query_baseline" in scored:
            found["query_only_accuracy"] = scored["query_baseline"]["accuracy"]
        return found

    def _with_gaps_closed(self, target: int, rows: np.ndarray, masks: Masks) -> Scores:
        """The accuracy when each rationale is read as a text of its own, which hides the mask's shape."""
        each, labels = zip(self.documents.take(rows), masks, strict=True), self.labels[rows, target]
        closed = Documents(
            [Document((*compress(x.tokens, mask),), query=x.query, fold=x.fold) for x, mask in each]
        )
        choices = self.explainer.verdicts(closed, self.explainer.logits(closed))[0][:, target]
        found = label_scores.scores(choices[labels >= 0], labels[labels >= 0], False)
        return {f"closed_{key}": found[key] for key in ("accuracy", "balanced_accuracy")}

    def _of_readers(self, target: int, rows: np.ndarray, masks: Masks, judged: np.ndarray) -> Scores:
        """What the judge and the baseline get right from the text, the rationale and as many random words."""
        random, labels, found = np.random.default_rng(0), self.labels[rows, target], {}
        shuffled = [random.permutation(mask) for mask in masks]
        for name in (name for name in ("judge", "baseline") if name in self.references):
            views = {
                "text": self.of_texts[name][rows, target],
                "rationale": judged if name == "judge" else self._read(name, rows, target, masks),
                "random": self._read(name, rows, target, shuffled),
            }
            is_right = {view: own.argmax(axis=1) == labels for view, own in views.items()}
            found[name] = {view: float(own[labels >= 0].mean()) for view, own in is_right.items()}
        return found


def _about(explainer: Explainer, target: int | None, test_file: str) -> Scores:
    found: Scores = {}
    if history := explainer.history:
        facts = history.facts
        found = {"method": history.config.method, "dataset": facts.name, "synthetic": facts.synthetic}
        flags = {"test_file": Path(test_file).name, "gold_label": history.config.gold_label}
        found |= {key: x for key, x in (flags | {"supervised": bool(history.config.supervise)}).items() if x}
        found["step"] = history.step
    if target is not None and explainer.target_names:
        found["target"] = explainer.target_names[target]
    return found | {"decode": explainer.decode, "unit": explainer.unit}


def summary(explainer: Explainer, results: Sequence[Result], test_file: str = "") -> Scores:
    """Label scores are over the labelled rows, and rationale scores over those that somebody marked."""
    scoring = _Scoring(explainer, results)
    each: dict[str, Scores] = {}
    overall: Scores = {"examples": len(results), "cut": sum(result.document.is_cut for result in results)}
    if cross_fitted := sum(result.document.fold > 0 for result in results):
        overall["cross_fitted"] = cross_fitted
    if explainer.reads_whole:
        overall["coverage"] = float(np.mean([not result.abstains for result in results]))
    # All labels share one sample, since a sample for each would be slow.
    if explainer.multi_label and (erased := erasure.scores(results)):
        overall["eraser"] = erased
    for target in explainer.read_targets:
        own = _about(explainer, target, test_file) | scoring.of_target(target)
        own |= degeneration.health(explainer, target)
        if not explainer.multi_label and (erased := erasure.scores(results, target)):
            own["eraser"] = erased
        own["warnings"] = shortfalls.of_scores(explainer, target, own)
        each[explainer.targets[target].name] = own
    if explainer.only_target is not None:
        return overall | each.popitem()[1]
    found = _about(explainer, None, test_file) | overall | degeneration.health(explainer, None)
    for key in _AVERAGED:
        if values := [own[key] for own in each.values() if own.get(key) is not None]:
            found[key] = statistics.fmean(values)
    if explainer.reads_whole:
        found["no_evidence"] = sum(own.get("no_evidence", 0) for own in each.values())
    if of_columns := [own["eraser"] for own in each.values() if "eraser" in own]:
        found["eraser"] = erasure.pooled(of_columns)
    found |= confusions.across_labels(explainer, scoring.choices, scoring.labels)
    found["targets"] = each
    return found | {"warnings": shortfalls.of_scores(explainer, None, found)}
