"""The settings that follow from the training texts."""

import math
from collections.abc import Sequence

import numpy as np

from agr_jax.config.flat import Config
from agr_jax.methods.framework.method import Method

_EPOCHS = 8
_FEWEST_STEPS = 300
# Under --decode=sufficient, passes and steps that are enough, whichever is more. Learned embeddings overfit.
_ENOUGH_WITH_VECTORS, _ENOUGH_WITHOUT = (4, 1200), (2, 700)
_AGENT_TOKEN_BUDGET = 6_000_000
_TOKENS_A_BATCH = 4096
_LONG_TEXT = 400  # tokens: such texts come few to a batch, so each token takes longer
# Both shrink in step with texts shorter than _FULL_LENGTH, or selections would be all or nothing.
_SWITCH_COST, _SPAN_LENGTH, _FULL_LENGTH = 8.0, 24, 100
_SWITCH_COST_OF_SECTIONS = 1.0


def suited_batch_size(lengths: np.ndarray) -> int:
    return int(np.clip(2 ** round(math.log2(_TOKENS_A_BATCH / lengths.mean())), 16, 64))


def completed(
    config: Config, method: Method, lengths: np.ndarray, class_counts: Sequence[int] = ()
) -> Config:
    """A few passes over texts of these lengths, within a budget of tokens that keeps a run to minutes."""
    length = float(lengths.mean())
    batch_size, scale = config.batch_size or suited_batch_size(lengths), min(1, length / _FULL_LENGTH)

    def steps_within(tokens: int, batch_size: int) -> int:
        wanted = max(_FEWEST_STEPS, _EPOCHS * len(lengths) / batch_size)
        if config.decode == "sufficient":
            epochs, steps = _ENOUGH_WITH_VECTORS if config.vectors else _ENOUGH_WITHOUT
            wanted = min(wanted, max(steps, epochs * len(lengths) / batch_size))
            # A step costs more, and the n-grams have learned the words already.
            tokens = tokens * (2 if length > _LONG_TEXT else 3) // 5
        return 50 * math.ceil(min(wanted, tokens / (length * batch_size)) / 50)

    epoch = len(class_counts) * min(class_counts) if config.balanced_epochs and class_counts else len(lengths)
    steps = config.steps or (
        math.ceil(config.epochs * epoch / batch_size)
        if config.epochs
        else steps_within(method.token_budget, batch_size)
    )
    # The sections of label columns are smooth already, unless evidence is added to them.
    is_smooth = config.competition and not class_counts and config.decode == "share"
    found = {
        "batch_size": batch_size,
        "steps": steps,
        "schedule_steps": steps,
        "agent_steps": steps_within(_AGENT_TOKEN_BUDGET, suited_batch_size(lengths)),
        "switch_cost": round((_SWITCH_COST_OF_SECTIONS if is_smooth else _SWITCH_COST) * scale, 2),
        "span_length": math.ceil(_SPAN_LENGTH * scale),
    }
    return config.filled(found)
