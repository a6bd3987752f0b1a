"""The scores of a run of several targets: each target's own, and their means."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from agr_jax.data.examples import Example
from agr_jax.evaluation import scores, shortfalls
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.loaded import LoadedRun

_ABOUT = ("method", "dataset", "synthetic", "test_file", "supervised", "step", "decode", "unit")
_AVERAGED = (
    *("label_f1", "baseline_label_f1", "accuracy", "baseline_accuracy", "full_text_accuracy"),
    *("balanced_accuracy", "calibration_error", "sparsity", "precision", "recall", "f1"),
    *("sufficiency", "comprehensiveness"),
)


def read(
    run: LoadedRun, examples: Sequence[Example], sparsity: float | None, calibrate: str
) -> dict[str, list[Prediction]]:
    views = {name: run.of_target(name) for name in run.targets}
    return {
        name: scores.read(view, scores.of_target(view, examples), sparsity, calibrate)
        for name, view in views.items()
    }


def summary(
    run: LoadedRun,
    examples: Sequence[Example],
    results: Mapping[str, Sequence[Prediction]],
    test_file: str = "",
) -> dict[str, Any]:
    each = {name: scores.summary(run.of_target(name), own, test_file) for name, own in results.items()}
    first, limit = each[run.targets[0]], run.config.max_length
    found = {key: first[key] for key in _ABOUT if key in first}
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
