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
    found = {"loss": label_scores.balanced_loss(logits, labels)}
    found |= label_scores.scores(choices, labels, multi_label) | label_scores.of_guessing(labels)
    return {f"dev_{key}": value for key, value in found.items() if multi_label or key != "label_f1"}


def _by_name(explainer: Explainer, each: Sequence[Scores]) -> Scores:
    names = explainer.target_names
    return {"targets": dict(zip(names, each, strict=True))} if names else {}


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
    return _means(each) | _by_name(explainer, each)


def notes(fitted: Fitted, dev: Dev) -> dict[str, Any]:
    """What a folder keeps of each class on the dev texts: its scores, and `shortfalls.neglected` if any."""
    explainer, logits, _ = fitted
    record = confusions.to_record(explainer, explainer.verdicts(dev.documents, logits)[0], dev.labels)
    each, found = record.get("targets", {"": record}), {}
    for target in explainer.targets:
        if classes := shortfalls.neglected(target, each.get(target.name, {}).get("classes", {})):
            found[target.name] = classes
    return {"neglected": found, "scores": {"held_out": record}}


def of_default_model(fitted: Fitted, held_out: Dev, baseline: np.ndarray) -> Scores:
    """As `of_explainer`, with no rationales. `baseline` are the [N, A, C] logits of its n-grams alone."""
    explainer, logits, _ = fitted
    each, arrays = [], (logits, *explainer.verdicts(held_out.documents, logits), baseline)
    for target, labels, own, chosen, probabilities, linear in _known(held_out, explainer.targets, *arrays):
        found = _scores(own - np.log(target.frequencies), chosen, labels)
        found["dev_label_f1"] = label_scores.scores(chosen, labels, explainer.multi_label)["label_f1"]
        found["dev_calibration_error"] = label_scores.calibration_error(probabilities, labels)
        theirs = label_scores.scores(linear.argmax(axis=1), labels, explainer.multi_label)
        each.append(found | {f"dev_baseline_{key}": theirs[key] for key in ("accuracy", "label_f1")})
    return _means(each) | {"dev_examples": len(logits)} | _by_name(explainer, each)
