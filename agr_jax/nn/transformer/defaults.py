"""The settings of a Config that follow from a pretrained encoder."""

import math
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.nn.transformer.architecture import Architecture, read_architecture

_LONGEST_WINDOW = 512  # attention costs its square, so a model that allows more gets more only by --window
_SMALL_MODEL, _SMALL_RATE, _LARGE_RATE = 512, 2e-4, 4e-5  # the first is a width
_LONG_TEXT = 100  # tokens
_TOKENS_A_BATCH = 768
_DEV_TOKENS = {"share": 100_000, "sufficient": 40_000}  # the second reads each text many times
_AGENT_EPOCHS, _AGENT_TOKENS = 3, 600_000
_JOINT_EPOCHS, _JOINT_SHARE = 1, 0.05  # the share is of the method's budget for the GRU
_PAIRS_FACTOR = 4  # their agent reads only the sentences nearest the query
_FEWEST_STEPS = 100


def of_model(config: Any) -> Any:
    """With the model's architecture, unless the run has it already."""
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
    """A pass or two over texts of these lengths, within a budget that keeps a small model to an hour."""
    length = float(lengths.mean())
    batch_size = config.batch_size or int(np.clip(2 ** round(math.log2(_TOKENS_A_BATCH / length)), 16, 64))

    def steps_within(epochs: int, tokens: float) -> int:
        wanted = max(_FEWEST_STEPS, min(epochs * len(lengths), tokens / length) / batch_size)
        return 50 * math.ceil(wanted / 50)

    frozen = (1 if paired else 2) * config.architecture["layers"] // 3
    is_plmr = config.method == "plmr" and config.preset  # whose generator is the lower layers, and must train
    found = {
        "frozen_layers": frozen if length > _LONG_TEXT and not is_plmr else 0,
        "batch_size": batch_size,
        "agent_steps": steps_within(_AGENT_EPOCHS, _AGENT_TOKENS * (_PAIRS_FACTOR if paired else 1)),
    }
    if not config.epochs:
        found["steps"] = steps_within(_JOINT_EPOCHS, _JOINT_SHARE * token_budget)
    dev_examples = min(config.dev_examples, math.ceil(_DEV_TOKENS[config.decode] / length))
    return config.filled(found).with_defaults({"dev_examples": dev_examples})
