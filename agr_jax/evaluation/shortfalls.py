"""What a user must be told of a run: that a simpler classifier beats it, or that its judge cannot judge."""

from collections.abc import Mapping
from typing import Any

from agr_jax.config import Config
from agr_jax.evaluation import degeneration

_MOST_GAP = 0.02
_RIVALS = {
    "accuracy": {"baseline_accuracy": "TF-IDF", "full_text_accuracy": "a full-text classifier"},
    "label_f1": {"baseline_label_f1": "TF-IDF"},  # for multi-label data, where "no" is nearly always right
}


def _remedy(config: Config, decode: str, cut: bool) -> str:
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
    scores: Mapping[str, Any], config: Config, decode: str, cut: bool, measure: str = "accuracy"
) -> list[str]:
    """`scores` has the keys of `agr evaluate`."""
    ours = scores.get(measure)
    ahead = [
        f"{100 * (theirs - ours):.1f} points below {name} ({theirs:.1%})"
        for key, name in _RIVALS[measure].items()
        if ours is not None and (theirs := scores.get(key)) and round(theirs - ours, 9) > _MOST_GAP
    ]
    return (
        [f"Its {measure} of {ours:.1%} is {' and '.join(ahead)}. {_remedy(config, decode, cut)}"]
        if ahead
        else []
    )


def of_judge(signs: Mapping[str, float], config: Config) -> list[str]:
    if not degeneration.judge_is_near_chance(signs):
        return []
    return [
        f"Its judge is near chance ({signs['judge_text']:.0%} right on whole dev texts, with the classes "
        f"weighed equally; guessing gets {signs['judge_chance']:.0%}), so the degeneration check cannot be "
        "trusted. "
        f"Add labelled rows, of the rarest classes first{'' if config.vectors else ', or give --vectors'}."
    ]
