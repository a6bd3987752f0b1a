"""Warnings for the user: a class that is never found, a simpler classifier that wins, a weak judge."""

from collections.abc import Mapping, Sequence
from typing import Any

from agr_jax.core.facts import Target
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.wording import counted
from agr_jax.evaluation import degeneration
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.history import baseline_name

_MOST_GAP = 0.02  # A model that is further behind a simpler classifier gets a warning.
_RIVALS = {
    "accuracy": {"baseline_accuracy": "{baseline}", "full_text_accuracy": "a full-text classifier"},
    "label_f1": {"baseline_label_f1": "{baseline}"},  # Accuracy flatters multi-label data.
}
_HARDLY = 0.25  # A class is neglected if it is predicted less than this share of the times that it occurs.
_ENOUGH_ROWS = 3  # Fewer rows may all be missed by chance, so such a class is named only if it is rare.
_RARE = 0.1  # A class is rare with at most this share of the commonest class's training rows.
_MOST_NAMED = 20  # A warning names at most this many classes.


def neglected(target: Target, classes: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, int, int]]:
    """The `classes` of some scores that are hardly ever predicted, with the times each was and occurs."""
    trained = zip(target.classes, target.counts, strict=False)
    rare = {name for name, count in trained if count <= _RARE * max(target.counts)}
    return [
        (name, own["predicted"], own["examples"])
        for name, own in classes.items()
        if own["predicted"] < _HARDLY * own["examples"] and (own["examples"] >= _ENOUGH_ROWS or name in rare)
    ]


def of_classes(explainer: Explainer, found: Mapping[str, Sequence[Any]]) -> list[str]:
    """`found` has what `neglected` gave for each target, by name."""
    named = [
        f"{name if explainer.multi_label else label!r:.60} "
        f"({counted(chosen, 'time')}, where {counted(count, 'row has', 'rows have')} it)"
        for name, own in found.items()
        for label, chosen, count in own
    ]
    if not named:
        return []
    more = f", and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    is_balanced = explainer.multi_label or not explainer.history or explainer.history.config.class_weight
    remedy = "Add rows of each" + ("" if is_balanced else ", or train with --class_weight=balanced")
    return [f"It never or hardly ever predicts {', '.join(named[:_MOST_NAMED])}{more}. {remedy}."]


def _remedy(config: Any, decode: str, cut: bool) -> str:
    if config.method == DEFAULT_METHOD and decode != "share":
        return "Add labelled rows, or try --finetune=yes, or another --encoder."
    if config.decode == "share":
        return "Train with --decode=sufficient, which gives each text as many words as its label needs."
    if decode == "share":
        return "Leave out --sparsity and --decode=share, so that each text gets the words that it needs."
    if cut:
        return f"Some texts are cut at {config.max_length} tokens: train with a larger --max_length."
    if not (config.vectors or config.pretrained_model):
        return "Train with word vectors, such as --vectors=hf:sentence-transformers/all-MiniLM-L6-v2."
    return "Train with more --agent_steps, or with more labelled rows."


def of_accuracy(
    scores: Mapping[str, Any], config: Any, decode: str, cut: bool, measure: str = "accuracy"
) -> list[str]:
    """A warning if a simpler classifier is ahead. `scores` has the keys of `agr evaluate`."""
    ours, baseline = scores.get(measure), baseline_name(config.method)
    ahead = [
        f"{100 * (theirs - ours):.1f} points below {name.format(baseline=baseline)} ({theirs:.1%})"
        for key, name in _RIVALS[measure].items()
        if ours is not None and (theirs := scores.get(key)) and round(theirs - ours, 9) > _MOST_GAP
    ]
    if not ahead:
        return []
    return [f"Its {measure} of {ours:.1%} is {' and '.join(ahead)}. {_remedy(config, decode, cut)}"]


def of_guessing(held_out: Mapping[str, float], config: Any) -> list[str]:
    """A warning if one target's `held_out` scores do not beat guessing. Older runs did not record that."""
    if "dev_commonest_accuracy" not in held_out:
        return []
    ours, commonest = held_out["dev_accuracy"], held_out["dev_commonest_accuracy"]
    # A model that weighs its classes equally gives up accuracy on purpose.
    is_behind = ours <= commonest and not config.class_weight
    if not is_behind and held_out["dev_balanced_accuracy"] >= min(1, held_out["dev_lucky_accuracy"]):
        return []
    luck = "" if is_behind else ", and the difference may be luck"
    return [
        f"It is no better than always giving the commonest class: on held-out texts it gets {ours:.1%} right "
        f"and that gets {commonest:.1%}{luck}. Add labelled rows, and check the labels with `agr audit`."
    ]


def of_judge(signs: Mapping[str, float], config: Any) -> list[str]:
    if not degeneration.judge_is_near_chance(signs):
        return []
    return [
        f"Its judge is near chance ({signs['judge_text']:.0%} right on whole dev texts, with the classes "
        f"weighed equally; guessing gets {signs['judge_chance']:.0%}), so the degeneration check cannot be "
        "trusted. "
        f"Add labelled rows, of the rarest classes first{'' if config.vectors else ', or give --vectors'}."
    ]


def of_scores(explainer: Explainer, target: int | None, scores: Mapping[str, Any]) -> list[str]:
    """The warnings for one target or (None) for all. Without test labels, the dev texts' counts serve."""
    targets, history = explainer.targets, explainer.history
    each = {a: scores.get("targets", {}).get(own.name, {}) for a, own in enumerate(targets)}
    if target is None and not explainer.multi_label:
        return [f"{targets[a].name}: {said}" for a in each for said in of_scores(explainer, a, each[a])]
    found, on_dev = {}, history.neglected if history else {}
    for a, own in (each if target is None else {target: scores}).items():
        name = targets[a].name
        found[name] = neglected(targets[a], own["classes"]) if "classes" in own else on_dev.get(name, ())
    warnings = of_classes(explainer, found)
    if history and target is not None and not explainer.multi_label:
        line = history.last_scores
        warnings[:0] = of_guessing(line.get("targets", {}).get(targets[target].name, line), history.config)
    if history:
        measure = "label_f1" if explainer.multi_label else "accuracy"
        warnings += of_accuracy(scores, history.config, explainer.decode, bool(scores.get("cut")), measure)
        warnings += of_judge(degeneration.health(explainer, target).get("degeneration", {}), history.config)
    return warnings
