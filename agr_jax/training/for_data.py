"""The settings that follow from the training texts."""

import math
from collections.abc import Sequence

import numpy as np

from agr_jax.config import Config
from agr_jax.methods.agr import FULL_LENGTH, SPAN_LENGTH
from agr_jax.methods.framework.method import Method

_EPOCHS = 8  # passes over the training texts that a stage makes, if its budget of tokens allows
_FEWEST_STEPS = 300  # A small corpus gets more passes, to reach this many steps.
_ENOUGH_WITH_VECTORS = 4, 1200  # --decode=sufficient stops at the longer of these passes and these steps.
_ENOUGH_WITHOUT = 2, 700  # Without --vectors it stops sooner, because learned embeddings overfit.
_AGENT_TOKEN_BUDGET = 6_000_000  # the most tokens that a full-text classifier trains on by default
_TOKENS_A_BATCH = 4096  # The default batch size, a power of two from 16 to 64, aims at this many tokens.
_LONG_TEXT = 400  # tokens. Longer texts come few to a batch, so each token takes longer to train on.
_SWITCH_COST = 8.0  # κ, the decoder's cost of a span's edge, which makes it select whole phrases
_SWITCH_COST_OF_SECTIONS = 1.0  # κ where the logits come from sections, which are smooth already


def suited_batch_size(lengths: np.ndarray) -> int:
    return int(np.clip(2 ** round(math.log2(_TOKENS_A_BATCH / lengths.mean())), 16, 64))


def completed(
    config: Config, method: Method, lengths: np.ndarray, class_counts: Sequence[int] = ()
) -> Config:
    """Fills in the batch size, steps, κ and span length that suit training texts of these lengths."""
    length = float(lengths.mean())
    batch_size, scale = config.batch_size or suited_batch_size(lengths), min(1, length / FULL_LENGTH)

    def steps_within(tokens: int, batch_size: int) -> int:
        wanted = max(_FEWEST_STEPS, _EPOCHS * len(lengths) / batch_size)
        if config.decode == "sufficient":
            epochs, steps = _ENOUGH_WITH_VECTORS if config.vectors else _ENOUGH_WITHOUT
            wanted = min(wanted, max(steps, epochs * len(lengths) / batch_size))
            # The budget is cut, since each step costs more and the n-grams already know the words.
            tokens = tokens * (2 if length > _LONG_TEXT else 3) // 5
        return 50 * math.ceil(min(wanted, tokens / (length * batch_size)) / 50)

    epoch = len(class_counts) * min(class_counts) if config.balanced_epochs and class_counts else len(lengths)
    steps = config.steps or (
        math.ceil(config.epochs * epoch / batch_size)
        if config.epochs
        else steps_within(method.token_budget, batch_size)
    )
    # Under --decode=sufficient, token evidence is added to the sections, and the sum is not smooth.
    is_smooth = config.competition and not class_counts and config.decode == "share"
    found = {
        "batch_size": batch_size,
        "steps": steps,
        "schedule_steps": steps,
        "agent_steps": steps_within(_AGENT_TOKEN_BUDGET, suited_batch_size(lengths)),
        "switch_cost": round((_SWITCH_COST_OF_SECTIONS if is_smooth else _SWITCH_COST) * scale, 2),
        "span_length": math.ceil(SPAN_LENGTH * scale),
    }
    return config.filled(found)
