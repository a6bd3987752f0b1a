"""Which method runs where none is named."""

from collections.abc import Mapping
from typing import Any

from agr_jax.settings.groups import FileSettings

# The settings that the agent has. Giving one of them leaves it the method.
_COMMON = {*FileSettings.declared()} - {"environment_column"} | {
    *("method", "keep_overlap", "dev_examples", "seed", "class_weight", "tensorboard", "supervise"),
    *("encoder", "architecture", "window", "dtype", "precision", "decode", "unit", "coverage", "finetune"),
    *("epochs", "batch_size", "frozen_layers", "encoder_learning_rate", "eval_every"),
    *("agent_from", "ignore", "redact", "label_types"),
}
# An agent can be read by share too, but to train with a share is to ask for a model that selects first.
_OF_SHARES = {"sparsity", "target_sparsity"}


def of_players_alone(given: Mapping[str, Any]) -> list[str]:
    """The settings that the agent has no use for. An empty text is no setting."""
    return sorted(name for name in given.keys() - _COMMON - _OF_SHARES if given[name] != "")


def usual_method(given: Mapping[str, Any], from_lists: bool = False, of_source: str = "") -> str:
    """`of_source` is the method of --agent_from."""
    if "finetune" in given or of_source == "agent":
        return "agent"
    is_own_data = (from_lists or given.get("train_file")) and not given.get("dataset")
    selects_first = given.get("decode") == "share" or not given.get("encoder", "hf:").startswith("hf:")
    for_players = (
        selects_first or given.get("agent_from") or of_players_alone(given) or given.keys() & _OF_SHARES
    )
    return "agent" if is_own_data and not for_players else "agr"
