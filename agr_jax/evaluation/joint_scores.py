"""The scores of a run of several targets: each target's own, and their means."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from agr_jax.data.examples import NO, YES, Example
from agr_jax.evaluation import scores, shortfalls
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.loaded import LoadedRun
from agr_jax.inference.several import whole_verdicts
from agr_jax.linear.tfidf import Tfidf

_AVERAGED = (
    *("label_f1", "baseline_label_f1", "accuracy", "baseline_accuracy", "full_text_accuracy"),
    *("balanced_accuracy", "calibration_error", "sparsity", "precision", "recall", "f1"),
    *("sufficiency", "comprehensiveness"),
)


class Chosen(NamedTuple):
    """The rows that are read for one target."""

    view: LoadedRun
    rows: Sequence[int]
    whole: np.ndarray | None = None  # where rows were left out: all rows' [N, 2] probabilities, read whole

    def of(self, examples: Sequence[Example]) -> list[Example]:
        return [examples[row].of_target(self.view.targets[self.view.target or 0]) for row in self.rows]


def chosen(
    run: LoadedRun, examples: Sequence[Example], sparsity: float | None, calibrate: str
) -> list[Chosen]:
    """In multi-label data, those that have the label or get it. Growing the others' rationales is slow."""
    views = [*map(run.of_target, run.targets)]
    if not (run.finds_labels_at_once(sparsity, calibrate) and examples):
        return [Chosen(view, scores.rows_of_target(view, examples)) for view in views]
    whole = np.exp(whole_verdicts(run.selector.predictor, run.encode(examples, run.config.max_length)))
    has = np.array([[example.label_of(name) == YES for name in run.targets] for example in examples])
    present = has | (whole[..., 1] > 0.5)
    return [Chosen(view, np.flatnonzero(present[:, n]).tolist(), whole[:, n]) for n, view in enumerate(views)]


def read(
    run: LoadedRun, examples: Sequence[Example], sparsity: float | None, calibrate: str
) -> list[tuple[Chosen, list[Prediction]]]:
    return [
        (
            each,
            scores.read(each.view, each.of(examples), sparsity, calibrate)
            if each.rows or each.whole is None
            else [],
        )
        for each in chosen(run, examples, sparsity, calibrate)
    ]


def _of_label(
    each: Chosen, results: Sequence[Prediction], examples: Sequence[Example], baseline: np.ndarray
) -> dict[str, Any]:
    """Label scores over all rows, and the others over those that were read."""
    view, task, name = each.view, each.view.task, each.view.targets[each.view.target or 0]
    found = {"target": name, "examples": len(examples), **(scores.of_rationales(results) if results else {})}
    labels = task.encode([example.label_of(name) for example in examples], view.facts.classes)
    if each.whole is None or not (known := labels >= 0).any():
        return found
    ours, labels = each.whole.copy(), labels[known]
    ours[each.rows] = np.reshape([result.probabilities for result in results], (-1, 2))
    theirs = task.scores(baseline[known], labels)
    return found | {
        "labelled": len(labels),
        **task.scores(ours[known], labels),
        "calibration_error": task.calibration_error(ours[known], labels),
        **{f"baseline_{key}": theirs[key] for key in ("accuracy", "label_f1")},
        "classes": {
            own: {"examples": count} for own, count in zip((NO, YES), task.counts(labels), strict=True)
        },
    }


def summary(
    run: LoadedRun,
    examples: Sequence[Example],
    results: Sequence[tuple[Chosen, Sequence[Prediction]]],
    test_file: str = "",
) -> dict[str, Any]:
    if results[0][0].whole is None:
        own = [scores.summary(each.view, found, test_file) for each, found in results]
    else:
        logits = Tfidf(**run.folder.baseline.read()).logits(e.query_tokens + e.tokens for e in examples)
        own = [_of_label(*pair, examples, logits[:, 2 * n : 2 * n + 2]) for n, pair in enumerate(results)]
    each, limit = dict(zip(run.targets, own, strict=True)), run.config.max_length
    found = scores.about(run, own[0].get("decode", "sufficient"), test_file)
    found |= {"examples": len(examples), "cut": sum(len(example.tokens) > limit for example in examples)}
    for key in _AVERAGED:
        if values := [own[key] for own in each.values() if own.get(key) is not None]:
            found[key] = statistics.fmean(values)
    found |= scores.health(run)
    if run.facts.multi_label:
        warnings = shortfalls.of_accuracy(found, run.config, found["decode"], found["cut"] > 0, "label_f1")
        warnings += shortfalls.of_judge(found.get("degeneration", {}), run.config)
    else:
        warnings = [f"{name}: {warning}" for name, own in each.items() for warning in own["warnings"]]
    return found | {"warnings": warnings, "targets": each}


def scored(
    run: LoadedRun, examples: Sequence[Example], sparsity: float | None, calibrate: str, test_file: str = ""
) -> dict[str, Any]:
    """What `agr evaluate` prints, for a run of any kind. docs/judging.md defines each key."""
    if run.is_joint:
        return summary(run, examples, read(run, examples, sparsity, calibrate), test_file)
    return scores.summary(run, scores.read(run, examples, sparsity, calibrate), test_file)


def evaluate(
    run: LoadedRun, sparsity: float | None = None, calibrate: str = "dev", test_file: str = ""
) -> dict[str, Any]:
    return scored(run, scores.load_examples(run, test_file), sparsity, calibrate, test_file)
