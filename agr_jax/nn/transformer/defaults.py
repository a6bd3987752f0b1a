"""The settings of a Config that follow from a pretrained encoder."""

import math
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.nn.transformer.architecture import Architecture, read_architecture

_LONGEST_WINDOW = 512  # Attention is quadratic in the window, so a longer one must be asked for by --window.
_SMALL_MODEL = 512  # A model up to this width counts as small.
_SMALL_RATE = 2e-4  # This is a small model's default learning rate.
_LARGE_RATE = 4e-5  # This is a wider model's.
_LONG_TEXT = 100  # If the mean text has more tokens, the lower layers are frozen by default.
_TOKENS_A_BATCH = 768  # The default batch size is chosen to hold about this many tokens.
# Dev tokens are capped. `sufficient` gets fewer, since it reads each text many times.
_DEV_TOKENS = {"share": 100_000, "sufficient": 40_000}
_AGENT_EPOCHS = 3  # The agent trains for at most this many epochs.
_AGENT_TOKENS = 600_000  # It also stops after this many tokens.
_JOINT_EPOCHS = 1  # Joint training takes at most this many epochs.
_JOINT_SHARE = 0.05  # It also stops at this share of the method's token budget for the GRU.
_PAIRS_FACTOR = 4  # For pairs the agent's budget is this much larger, as it mostly reads a few sentences.
_FEWEST_STEPS = 100  # Each stage takes at least this many steps.


def of_model(config: Any) -> Any:
    """The config with the model's architecture, and the defaults that follow from it."""
    given = config.architecture or read_architecture(config.pretrained_model)._asdict()
    try:
        shape = Architecture(**given)
    except TypeError as error:
        raise AgrError(f"The run's architecture is damaged ({error}). Restore its config.json.") from None
    for name, most in (("frozen_layers", shape.layers), ("window", shape.window)):
        if (value := getattr(config, name)) and value > most:
            raise AgrError(f"--{name}={value} is more than {config.encoder} has. Give {most} or less.")
    rate = _SMALL_RATE if shape.width <= _SMALL_MODEL else _LARGE_RATE
    found = {"window": min(shape.window, _LONGEST_WINDOW), "encoder_learning_rate": rate}
    return config.replace(architecture=given).with_defaults({"dtype": "auto"}).filled(found)


def of_data(config: Any, token_budget: int, lengths: np.ndarray, paired: bool) -> Any:
    """The config with a batch size and steps for such texts, which keep a small model to an hour."""
    length = float(lengths.mean())
    batch_size = config.batch_size or int(np.clip(2 ** round(math.log2(_TOKENS_A_BATCH / length)), 16, 64))

    def steps_within(epochs: int, tokens: float) -> int:
        wanted = max(_FEWEST_STEPS, min(epochs * len(lengths), tokens / length) / batch_size)
        return 50 * math.ceil(wanted / 50)

    frozen = (1 if paired else 2) * config.architecture["layers"] // 3
    # PLMR's generator is the lower layers, so they must not be frozen.
    is_plmr = config.method == "plmr" and config.preset
    found = {
        "frozen_layers": frozen if length > _LONG_TEXT and not is_plmr else 0,
        "batch_size": batch_size,
        "agent_steps": steps_within(_AGENT_EPOCHS, _AGENT_TOKENS * (_PAIRS_FACTOR if paired else 1)),
    }
    if not config.epochs:
        found["steps"] = steps_within(_JOINT_EPOCHS, _JOINT_SHARE * token_budget)
    dev_examples = min(config.dev_examples, math.ceil(_DEV_TOKENS[config.decode] / length))
    return config.filled(found).with_defaults({"dev_examples": dev_examples})
