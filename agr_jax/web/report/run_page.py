"""The page for one run."""

from collections.abc import Mapping, Sequence
from os.path import isabs
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.documents import YES, Document
from agr_jax.core.levels import RESOLUTION, to_levels
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.settings.usual_method import of_players_alone
from agr_jax.evaluation import baselines, confusions, degeneration, metrics, scores, shortfalls, test_sets
from agr_jax.evaluation.audit import shortcuts
from agr_jax.inference.decoders import in_units
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.inference.results import Result
from agr_jax.inference.shares import ShareTable
from agr_jax.web.report import charts, confusion_views, guidance, sampling, text_views
from agr_jax.web.report.page import Request, render
from agr_jax.web.report.phrases import top_phrases

_SPARSITIES = (0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7)  # the points of the F1 curve
# These logged metrics share a chart, so that they can be compared. Every other gets a chart of its own.
_CHECKS = {
    "Accuracy on dev, balanced": {
        "judge_rationale": "judge on the rationale",
        "judge_random": "judge on random",
        "position_accuracy": "positions alone",
        "dev_balanced_accuracy": "the predictor",
    },
    "Accuracy on dev": {
        "dev_accuracy": "the predictor",
        "dev_baseline_accuracy": "{baseline}",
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
    logged = [key for key in names if any(key in line for line in lines)]
    return {names[key]: [(line["step"], line[key]) for line in lines if key in line] for key in logged}


def _curves(
    lines: Sequence[Mapping[str, Any]], baseline: str
) -> tuple[list[charts.Chart], dict[str, list[charts.Chart]]]:
    """Returns the last stage's charts of `_CHECKS`, and every stage's other charts, the last stage first."""
    checks: list[charts.Chart] = []
    stages = {}
    for stage in dict.fromkeys(line["stage"] for line in reversed(lines)):
        own, hidden = [line for line in lines if line["stage"] == stage], {"stage", "step", "time", "targets"}
        if stage == lines[-1]["stage"]:
            for title, names in _CHECKS.items():
                if found := _series(own, {key: x.format(baseline=baseline) for key, x in names.items()}):
                    checks.append(charts.lines(title, found, "step", fractions=True))
            hidden.update(*_CHECKS.values(), ("judge_text", "judge_chance"))
        keys = {key for line in own for key in line} - hidden
        order = sorted(keys, key=lambda key: (key != "loss", "dev_" in key, "loss" not in key, key))
        stages[stage] = [charts.lines(key, _series(own, {key: key}), "step") for key in order]
    return checks, stages


def f1_by_sparsity(explainer: Explainer, results: Sequence[Result], target: int) -> charts.Series:
    """Returns the curves of token F1 and its baselines against sparsity, on texts with human rationales."""
    each = (result.of(target) for result in results)
    if not (marked := [own for own in each if own.gold is not None and not own.no_evidence]):
        return {}
    documents = Documents([own.document for own in marked])
    gold = [own.gold for own in marked if own.gold is not None]
    if explainer.budget:  # Ranking the texts anew would spend their calls a second time.
        priorities = [to_levels(own.scores + RESOLUTION / 2) for own in marked]
    else:
        rankings = explainer.rankings(documents, np.full(len(documents), target))
        priorities = [own.priorities() for own in in_units(explainer.decoder.unit, documents, rankings)]
    table = ShareTable.empty().with_more(priorities)
    series: dict[str, list[tuple[float, float]]] = {name: [] for name in _BASELINES.values()}
    for threshold in dict.fromkeys(map(table.threshold, _SPARSITIES)):
        masks = [levels >= threshold for levels in priorities]
        share = float(np.concatenate(masks).mean())
        found = metrics.token_scores(masks, gold) | baselines.micro(gold, share)
        for key, name in _BASELINES.items():
            series[name].append((share, found[key]))
    return series


def _by_coverage(found: Mapping[str, Any]) -> charts.Chart | None:
    steps = found.get("accuracy_by_coverage", ())
    points = [(each["coverage"], each["accuracy"]) for each in steps if each["accuracy"] is not None]
    return charts.lines("Accuracy against coverage", {"": points}, "texts answered", True) if points else None


def _worst_targets(found: Mapping[str, Any]) -> list[str]:
    """Sorts the names of the targets by label F1. Those without come last."""
    each = found.get("targets", {})
    return sorted(each, key=lambda name: each[name].get("label_f1", np.inf))


def _recorded(explainer: Explainer, kind: str) -> Mapping[str, Any]:
    """The "test" or "held_out" scores that the folder keeps, of the target that is read or of all."""
    found = explainer.history.recorded.get(kind, {}) if explainer.history else {}
    if explainer.only_target is not None and "targets" in found:
        return found["targets"].get(explainer.target_names[explainer.only_target], {})
    return found


def _settings(config: Any) -> dict[str, Any]:
    """Returns the settings to show. Paths lose their folders, because a page gets passed around."""
    settings = {name: value for name, value in config.as_dict().items() if value not in (None, "", {}, ())}
    settings |= {"ignore": f"a list of {len(config.ignore)}"} if config.ignore else {}
    is_default = config.method == DEFAULT_METHOD
    unused = of_players_alone(settings, config.decode == "share") if is_default else ["finetune"]
    for name in ("architecture", *unused):
        settings.pop(name, None)
    if isabs(config.pretrained_model):
        settings["encoder"] = f"hf:{Path(config.pretrained_model).name}"
    return {name: Path(value).name if isabs(str(value)) else value for name, value in settings.items()}


def _phrases(explainer: Explainer, results: Sequence[Result]) -> dict[str, list[tuple[str, int]]]:
    found = {}
    for target in explainer.read_targets:
        name = explainer.targets[target].name
        predictions = [each.of(target) for each in results if target in each.rationales]
        for label, top in top_phrases(predictions).items():
            if explainer.only_target is not None:
                found[label] = top
            elif not explainer.multi_label:
                found[f"{name}: {label}"] = top
            elif label == YES:
                found[name] = top
    return found


def run_page(explainer: Explainer, request: Request, examples: Sequence[Document] | None = None) -> str:
    """Renders the page. `examples`, if given, are scored in place of the run's test set."""
    is_test = examples is not None or bool(request.test_file) or test_sets.has_own(explainer)
    examples = request.test_examples(explainer) if examples is None else examples
    history, target = explainer.history, explainer.only_target
    results = scores.read(explainer, examples) if examples else []
    found = scores.summary(explainer, results) if results else None
    tested = _recorded(explainer, "test")
    by_class = found or tested or _recorded(explainer, "held_out")
    quoted = [] if request.inputs else results  # The user asked for other texts in place of the test set's.
    texts, total = request.explained_inputs(explainer) if request.inputs else (results, len(results))
    shown = {place + 1: texts[place] for place in sampling.by_outcome(texts, request.most_texts)}
    health = degeneration.health(explainer, target) if explainer.has_players else {}
    name = "" if target is None else explainer.targets[target].name
    lines, baseline = (history.lines, history.baseline_name) if history else ([], "")
    lines = [{**line, **line.get("targets", {}).get(name, {})} for line in lines]
    checks, stages = _curves([line for line in lines if line["stage"] != "held_out"], baseline)
    plain = [each for each in shown.values() if explainer.redaction.seen(each.document) is each.document]
    steps = [] if target is None else guidance.steps(explainer, [each.of(target) for each in plain], target)
    tradeoff = {} if target is None else f1_by_sparsity(explainer, results, target)
    return render(
        "targets.html" if target is None else "run.html",
        explainer=explainer,
        history=history,
        config=history and history.config,
        model_name=Path(explainer.name).name or "A model",
        target_name=name,
        baseline=baseline,
        request=request,
        scores=found,
        held_out=history.held_out(None if target is None else name) if history else {},
        is_test=is_test,
        tested=tested,
        test_table=tested and confusions.headline(tested),
        worst_targets=_worst_targets(found or {}),
        columns=confusions.by_column(by_class),
        confused=confusion_views.views_of(explainer, by_class, quoted, request.most_texts),
        by_coverage=_by_coverage(found or {}),
        tradeoff=tradeoff and charts.lines("Token F1 against sparsity", tradeoff, "sparsity", fractions=True),
        reviews=[text_views.view_of(number, result, target) for number, result in shown.items()],
        left_from=total if total > len(shown) else 0,
        phrases=_phrases(explainer, texts),
        cues=shortcuts.of_run(explainer, [*test_sets.training_rows(explainer), *examples]) if history else {},
        steps=steps,
        health=health,
        warnings=found["warnings"] if found else shortfalls.of_scores(explainer, target, {}),
        judge_is_weak=degeneration.judge_is_near_chance(health.get("degeneration", {})),
        advice=degeneration.ADVICE,
        checks=checks,
        stages=stages,
        settings=_settings(history.config) if history else {},
    )
