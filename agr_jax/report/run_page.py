"""The page for one run."""

from collections.abc import Mapping, Sequence
from os.path import isabs
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.data.examples import YES, Example, record_of
from agr_jax.evaluation import baselines, degeneration, joint_scores, metrics, scores, shortfalls
from agr_jax.inference.calibration import Calibration
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.loaded import LoadedRun
from agr_jax.report import charts, guidance, text_views
from agr_jax.report.joint_views import joint_view
from agr_jax.report.page import Request, render

_SPARSITIES = (0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7)
# Logged fractions that are read against each other. Every other key gets a chart of its own.
_CHECKS = {
    "Accuracy on dev, balanced": {
        "judge_rationale": "judge on the rationale",
        "judge_random": "judge on random",
        "position_accuracy": "positions alone",
        "dev_balanced_accuracy": "the predictor",
    },
    "Accuracy on dev": {
        "dev_accuracy": "the predictor",
        "dev_baseline_accuracy": "TF-IDF",
        "dev_full_text_accuracy": "a full-text classifier",
    },
    "Share of dev texts": {"empty_share": "one token or none", "full_share": "whole text"},
    "Sparsity": {"selected": "drawn in training", "dev_sparsity": "decoded on dev"},
}
_BASELINES = {
    "f1": "this model",
    "f1_ceiling": "ceiling",
    "f1_random": "random",
    "f1_first_k": "first k words",
}


def _series(lines: Sequence[Mapping[str, Any]], names: Mapping[str, str]) -> charts.Series:
    found = {
        name: [(line["step"], line[key]) for line in lines if key in line] for key, name in names.items()
    }
    return {name: points for name, points in found.items() if points}


def _curves(lines: Sequence[Mapping[str, Any]]) -> tuple[list[charts.Chart], dict[str, list[charts.Chart]]]:
    """The last stage's checks, and each stage's other curves, the last stage first."""
    checks: list[charts.Chart] = []
    stages = {}
    for stage in dict.fromkeys(line["stage"] for line in reversed(lines)):
        own, hidden = [line for line in lines if line["stage"] == stage], {"stage", "step", "time", "targets"}
        if stage == lines[-1]["stage"]:
            grouped = {title: _series(own, names) for title, names in _CHECKS.items()}
            checks = [charts.lines(title, found, "step", True) for title, found in grouped.items() if found]
            hidden.update(*_CHECKS.values(), ("judge_text", "judge_chance"))
        keys = {key for line in own for key in line} - hidden
        order = sorted(keys, key=lambda key: (key != "loss", "dev_" in key, "loss" not in key, key))
        stages[stage] = [charts.lines(key, _series(own, {key: key}), "step") for key in order]
    return checks, stages


def f1_by_sparsity(run: LoadedRun, results: Sequence[Prediction]) -> charts.Series:
    """Micro F1 and its baselines on the marked texts, as the threshold falls."""
    marked = [(result.record.example, gold) for result in results if (gold := result.gold) is not None]
    if not marked:
        return {}
    examples, gold = zip(*marked, strict=True)
    priorities = [
        each.priorities() for each in run.selector.rankings(run.encode(examples, run.config.max_length))
    ]
    calibration = Calibration.fit(priorities)
    series: dict[str, list[tuple[float, float]]] = {name: [] for name in _BASELINES.values()}
    for threshold in dict.fromkeys(map(calibration.threshold, _SPARSITIES)):
        masks = [levels >= threshold for levels in priorities]
        share = float(np.concatenate(masks).mean())
        found = metrics.token_scores(masks, gold) | baselines.micro(gold, share)
        for key, name in _BASELINES.items():
            series[name].append((share, found[key]))
    return series


def _settings(run: LoadedRun) -> dict[str, Any]:
    """A page gets passed around, so it tells nothing of its author's folders."""
    settings = {name: value for name, value in run.config.as_dict().items() if value not in (None, "", {})}
    settings.pop("architecture", None)
    if isabs(run.config.pretrained_model):
        settings["encoder"] = f"hf:{Path(run.config.pretrained_model).name}"
    return {name: Path(value).name if isabs(str(value)) else value for name, value in settings.items()}


def _of_one_target(run: LoadedRun, request: Request, examples: Sequence[Example]) -> dict[str, Any]:
    results = scores.read(run, examples, request.sparsity, request.calibrate) if examples else []
    texts = request.explained_inputs(run) if request.inputs else results
    shown, tradeoff = texts[: request.most_texts], f1_by_sparsity(run, results)
    return {
        "scores": scores.summary(run, results) if results else None,
        "tradeoff": tradeoff
        and charts.lines("Token F1 against sparsity", tradeoff, "sparsity", fractions=True),
        "reviews": [text_views.view_of(number, result) for number, result in enumerate(shown, 1)],
        "more": len(texts) > len(shown),
        "phrases": text_views.top_phrases(shown),
        "steps": guidance.steps(run, shown),
    }


def _of_all_targets(run: LoadedRun, request: Request, examples: Sequence[Example]) -> dict[str, Any]:
    results = joint_scores.read(run, examples, request.sparsity, request.calibrate) if examples else []
    if request.inputs:
        texts = [(each.record, each.targets) for each in request.explained_inputs(run)]
    else:
        texts = [(record_of(example), {}) for example in examples[: request.most_texts + 1]]
        for name, (each, own) in zip(run.targets, results, strict=False):
            for row, result in zip(each.rows, own, strict=True):
                if row < len(texts):
                    texts[row][1][name] = result
    shown, multi_label, phrases = texts[: request.most_texts], run.facts.multi_label, {}
    for name in run.targets:
        own = [each[name] for _, each in shown if name in each]
        for label, top in text_views.top_phrases(own).items():
            if label == YES or not multi_label:
                phrases[name if multi_label else f"{name}: {label}"] = top
    return {
        "scores": joint_scores.summary(run, examples, results) if results else None,
        "reviews": [
            joint_view(number, *text, run.targets, multi_label) for number, text in enumerate(shown, 1)
        ],
        "more": len(texts) > len(shown),
        "phrases": phrases,
        "steps": [],
    }


def run_page(run: LoadedRun, request: Request) -> str:
    content = (_of_all_targets if run.is_joint else _of_one_target)(run, request, request.test_examples(run))
    lines, found, health = run.folder.read_metrics(), content["scores"], scores.health(run)
    if run.target is not None:
        lines = [line | line.get("targets", {}).get(run.targets[run.target], {}) for line in lines]
    checks, stages = _curves(lines)
    return render(
        "targets.html" if run.is_joint else "run.html",
        run=run,
        request=request,
        health=health,
        warnings=found["warnings"]
        if found
        else shortfalls.of_judge(health.get("degeneration", {}), run.config),
        judge_is_weak=degeneration.judge_is_near_chance(health.get("degeneration", {})),
        advice=degeneration.ADVICE,
        checks=checks,
        stages=stages,
        settings=_settings(run),
        **content,
    )
