"""The scores on the dev texts that training logs. Labels are used, human rationales never."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from agr_jax.core.facts import Target
from agr_jax.evaluation import confusions, degeneration, label_scores, shortfalls
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.fitting import Dev, Fitted, Sample
from agr_jax.inference.protocol import Scorer

Scores = dict[str, Any]


def _known(dev: Dev, targets: Sequence[Target], *values: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Each target, the labels that it has, and those rows' part of each [N, A] or [N, A, C] array."""
    for place, target in enumerate(targets):
        rows, _ = dev.known([place])
        own = (each[rows, place][..., : len(target.classes) if each.ndim > 2 else None] for each in values)
        yield target, dev.labels[rows, place], *own


def _means(each: Sequence[Mapping[str, float]]) -> Scores:
    return {key: statistics.fmean(scores[key] for scores in each) for key in each[0]}


def _scores(logits: np.ndarray, choices: np.ndarray, labels: np.ndarray, multi_label: bool = False) -> Scores:
    """`logits` weigh the classes equally, as training does."""
    found = label_scores.scores(choices, labels, multi_label)
    keys = "accuracy", "balanced_accuracy", *["label_f1"] * multi_label
    loss = label_scores.balanced_loss(logits, labels)
    guessing = {f"dev_{key}": value for key, value in label_scores.of_guessing(labels).items()}
    return {"dev_loss": loss} | {f"dev_{key}": found[key] for key in keys} | guessing


def of_classifier(network: Scorer, dev: Dev, targets: Sequence[Target]) -> Scores:
    """The dev scores of a network that reads whole texts and weighs the classes equally."""
    each = _known(dev, targets, network(dev.documents, dev.documents.whole()))
    return _means(
        [_scores(own, (own + np.log(target.frequencies)).argmax(1), labels) for target, labels, own in each]
    )


def of_references(
    judge: Scorer, baseline: Scorer, dev: Dev, targets: Sequence[Target], multi_label: bool
) -> list[Scores]:
    """The judge's and TF-IDF's scores on the whole dev texts, for each target. They are fixed in a run."""
    logits, found = [each(dev.documents, dev.documents.whole()) for each in (judge, baseline)], []
    for target, labels, judged, linear in _known(dev, targets, *logits):
        theirs = label_scores.scores(linear.argmax(axis=1), labels, multi_label)
        verdicts = (judged + np.log(target.frequencies)).argmax(axis=1)
        own = {
            "dev_full_text_accuracy": float(np.mean(verdicts == labels)),
            "dev_baseline_accuracy": theirs["accuracy"],
            **({"dev_baseline_label_f1": theirs["label_f1"]} if multi_label else {}),
            "judge_text": label_scores.balanced_mean(judged.argmax(axis=1) == labels, labels),
            "judge_chance": 1 / len(np.unique(labels)),
        }
        found.append(own)
    return found


def _signs(explainer: Explainer, judge: Scorer, dev: Dev, sample: Sample) -> Scores:
    (rows, targets, found), documents = sample, dev.documents.take(sample.rows)
    labels = dev.labels[rows, targets]

    def verdicts(masks: Sequence[np.ndarray]) -> np.ndarray:
        return judge(documents, masks)[np.arange(len(rows)), targets].argmax(axis=1)

    return {
        "dev_sparsity": float(np.concatenate(found.masks).mean()),
        **degeneration.check(verdicts, found.masks, labels),
        **degeneration.of_generator(explainer.ranker, documents, targets, labels),
    }


def of_explainer(fitted: Fitted, judge: Scorer, dev: Dev, references: Sequence[Scores]) -> Scores:
    """The means over the targets, and under `targets` each label column's own."""
    explainer, logits, samples = fitted
    choices, _ = explainer.verdicts(dev.documents, logits)
    each = [
        _scores(own - np.log(target.frequencies), chosen, labels, explainer.multi_label)
        for target, labels, own, chosen in _known(dev, explainer.targets, logits, choices)
    ]
    signs = [_signs(explainer, judge, dev, sample) for sample in samples]
    if explainer.multi_label:
        return _means(each) | signs[0] | _means(references)
    each = [own | more | theirs for own, more, theirs in zip(each, signs, references, strict=True)]
    names = explainer.target_names
    return _means(each) | ({"targets": dict(zip(names, each, strict=True))} if names else {})


def notes(fitted: Fitted, dev: Dev) -> dict[str, Any]:
    """What a folder keeps of each class on the dev texts: its scores, and `shortfalls.neglected` if any."""
    choices, _ = fitted.explainer.verdicts(dev.documents, fitted.logits)
    found = {}
    for target, *given in _known(dev, fitted.explainer.targets, choices):
        counts = (np.bincount(each, minlength=len(target.classes)) for each in given)
        found[target.name] = shortfalls.neglected(target, *counts)
    return {
        "neglected": {name: classes for name, classes in found.items() if classes},
        "scores": {"held_out": confusions.to_record(fitted.explainer, choices, dev.labels)},
    }


def of_default_model(fitted: Fitted, held_out: Dev, baseline: np.ndarray) -> Scores:
    """As `of_explainer`, with no rationales. `baseline` are the [N, A, C] logits of its n-grams alone."""
    explainer, logits, _ = fitted
    each, arrays = [], (logits, *explainer.verdicts(held_out.documents, logits), baseline)
    for target, labels, own, chosen, probabilities, linear in _known(held_out, explainer.targets, *arrays):
        ours, theirs = (
            label_scores.scores(x, labels, explainer.multi_label) for x in (chosen, linear.argmax(1))
        )
        each.append(
            _scores(own - np.log(target.frequencies), chosen, labels)
            | {
                "dev_label_f1": ours["label_f1"],
                "dev_calibration_error": label_scores.calibration_error(probabilities, labels),
            }
            | {"dev_baseline_accuracy": theirs["accuracy"], "dev_baseline_label_f1": theirs["label_f1"]}
        )
    names = explainer.target_names
    by_name = {"targets": dict(zip(names, each, strict=True))} if names else {}
    return _means(each) | {"dev_examples": len(logits)} | by_name
