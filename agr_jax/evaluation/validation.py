"""Scores on the dev texts. Labels are used, human rationales never."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agr_jax.evaluation import degeneration
from agr_jax.inference import several
from agr_jax.inference.predictor import Predictor
from agr_jax.inference.runner import Runner
from agr_jax.inference.selection import Selector
from agr_jax.linear.tfidf import Tfidf
from agr_jax.tasks import Task, task_of
from agr_jax.tasks.several import columns_of
from agr_jax.training.dataset import Dataset

Scores = dict[str, Any]


class _Labelled(NamedTuple):
    """The dev rows that have a label for one target."""

    place: int
    task: Task
    counts: Sequence[int]
    rows: np.ndarray
    labels: np.ndarray

    def of(self, logits: np.ndarray) -> np.ndarray:
        """Its part of [N, A, C]."""
        return logits[self.rows, self.place, : len(self.counts)]

    def scores(self, logits: np.ndarray) -> Scores:
        """`logits` weigh the classes equally, as training does."""
        scores = self.task.scores(self.task.probabilities(logits, self.counts), self.labels)
        accuracies = {f"dev_{name}": scores[name] for name in ("accuracy", "balanced_accuracy")}
        return {"dev_loss": self.task.dev_loss(logits, self.labels), **accuracies}


def _targets(data: Dataset) -> Iterator[_Labelled]:
    """A run of one label has one."""
    facts = data.facts
    for index, labels in enumerate(np.atleast_2d(data.dev.labels.T)):
        task = task_of(facts.sizes, index if facts.targets else None)
        counts = facts.targets[index].counts if facts.targets else facts.class_counts
        yield _Labelled(index, task, counts, np.flatnonzero(labels >= 0), labels[labels >= 0])


def _whole_logits(runner: Runner, data: Dataset) -> np.ndarray:
    """[N, A, C]."""
    return (
        runner.predict_all_targets(data.dev)["network"]
        if data.facts.targets
        else runner.predict(data.dev)[:, None]
    )


def _means(each: Sequence[Mapping[str, float]]) -> Scores:
    return {key: statistics.fmean(scores[key] for scores in each) for key in each[0]}


def classification_scores(runner: Runner, data: Dataset) -> Scores:
    logits = _whole_logits(runner, data)
    return _means([target.scores(target.of(logits)) for target in _targets(data)])


def references(judge: Runner, baseline: Tfidf, data: Dataset) -> list[Scores]:
    """What the judge and TF-IDF make of the whole dev texts, for each target. It stays the same in a run."""
    logits, found = _whole_logits(judge, data), []
    linear = baseline.logits(each.query_tokens + each.tokens for each in data.dev_examples)
    for target, columns in zip(
        _targets(data), columns_of(data.facts.sizes.targets) or [slice(None)], strict=True
    ):
        _, task, counts, rows, labels = target
        theirs = task.scores(linear[rows, columns], labels)
        found.append(
            {
                "dev_full_text_accuracy": task.scores(task.probabilities(target.of(logits), counts), labels)[
                    "accuracy"
                ],
                "dev_baseline_accuracy": theirs["accuracy"],
                **({"dev_baseline_label_f1": theirs["label_f1"]} if data.facts.multi_label else {}),
                "judge_text": task.scores(target.of(logits), labels)["balanced_accuracy"],
                "judge_chance": 1 / sum(map(bool, task.counts(labels))),
            }
        )
    return found


def _signs(judge: Runner, fitted: several.Fitted) -> Scores:
    masks = fitted.found.masks
    return {
        "dev_sparsity": float(np.concatenate(masks).mean()),
        **degeneration.check(judge, fitted.texts, masks),
        **degeneration.of_generator(fitted.selector.predictor.runner, fitted.texts),
    }


def fitted_and_scored(
    predictors: Sequence[Predictor], judge: Runner, data: Dataset, references: Sequence[Scores]
) -> tuple[list[Selector], Callable[[], Scores]]:
    """A selector for each predictor, and a function that gives their scores for the log."""
    if data.facts.multi_label:
        fitted, verdicts = several.fit_labels(predictors[0], data.dev)
        return [
            fitted.selector
        ], lambda: _of_labels(fitted, verdicts, data) | _signs(judge, fitted) | _means(references)
    columns = [several.fit_column(predictor, data.dev, index) for index, predictor in enumerate(predictors)]

    def scores() -> Scores:
        each = [
            target.scores(own.found.verdicts - np.log(target.counts)) | _signs(judge, own) | theirs
            for target, own, theirs in zip(_targets(data), columns, references, strict=True)
        ]
        by_name = {target.name: own for target, own in zip(data.facts.targets, each, strict=False)}
        return _means(each) | ({"targets": by_name} if by_name else {})

    return [own.selector for own in columns], scores


def _of_labels(fitted: several.Fitted, verdicts: np.ndarray, data: Dataset) -> Scores:
    shifts, each = fitted.selector.predictor.shifts, []
    assert shifts is not None
    for target in _targets(data):
        decided = target.task.scores(target.of(verdicts) + np.array([0, shifts[target.place]]), target.labels)
        loss = target.task.dev_loss(target.of(verdicts) - np.log(target.counts), target.labels)
        each.append({"dev_loss": loss} | {f"dev_{name}": value for name, value in decided.items()})
    return _means(each)
