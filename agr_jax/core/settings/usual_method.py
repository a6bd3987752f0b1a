"""Chooses the method when none is named: the default model ("agent"), or AGR."""

from collections.abc import Mapping
from typing import Any

from agr_jax.core.settings.groups import DEFAULT_METHOD, FileSettings

# The settings that the default model also has. Giving one of them does not switch the method to AGR.
_COMMON = {*FileSettings.declared()} - {"environment_column"} | {
    *("method", "keep_overlap", "dev_examples", "seed", "class_weight", "tensorboard", "supervise"),
    *("encoder", "architecture", "window", "dtype", "precision", "decode", "unit", "coverage", "finetune"),
    *("epochs", "batch_size", "frozen_layers", "encoder_learning_rate", "eval_every"),
    *("agent_from", "ignore", "redact", "label_types", "optimizer", "sparsity", "target_sparsity"),
    "corrections_file",
}
# The default model follows these too when it selects first. Without --method, they ask for AGR's players.
_OF_SELECTING = {
    *("guidance", "causal", "policy", "teaching_weight", "reward_baseline"),
    *("competition", "section_steps"),
}


def of_players_alone(given: Mapping[str, Any], selects_first: bool = False) -> list[str]:
    """Lists the given settings that only trained players use. An empty string counts as not given."""
    known = _COMMON | _OF_SELECTING if selects_first else _COMMON
    return sorted(name for name in given.keys() - known if given[name] != "")


def usual_method(given: Mapping[str, Any], from_lists: bool = False, of_source: str = "") -> str:
    """Returns "agent" or "agr". `of_source` is the method of the run that --agent_from names."""
    if "finetune" in given or given.get("corrections_file") or of_source == DEFAULT_METHOD:
        return DEFAULT_METHOD
    is_own_data = (from_lists or given.get("train_file")) and not given.get("dataset")
    has_other_encoder = not given.get("encoder", "hf:").startswith("hf:")
    # The default model may take no step of descent at all, and an optimizer would then be passed over.
    for_players = has_other_encoder or given.get("optimizer") or given.get("agent_from")
    for_players = for_players or of_players_alone(given)
    return DEFAULT_METHOD if is_own_data and not for_players else "agr"
