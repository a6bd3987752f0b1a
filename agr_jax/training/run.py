"""One run in progress, in memory. runs/ puts a folder and a judge around it."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Protocol

import jax
import numpy as np

from agr_jax.config import Config
from agr_jax.core.arrays import Params, Sizes
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import DataFacts
from agr_jax.methods.framework.method import Method, Stage
from agr_jax.methods.framework.skew import stages_of
from agr_jax.training.step import TrainState, begin_stage


class TrainingData(Protocol):
    """What the loop needs of the texts that it trains on."""

    @property
    def facts(self) -> DataFacts: ...

    @property
    def constants(self) -> tuple[Any, Any]:
        """What no step changes: the word vectors, and a pretrained model's weights. Either may be None."""

    @property
    def first_weights(self) -> Params | None:
        """The weights that the first stage starts from, or None for random ones."""

    def batches(self, config: Config, stage: Stage, is_last: bool, devices: int) -> Callable[[int], Any]:
        """From a step's number to its batch, which that many devices share."""


@cache
def compiled_begin(method: Method, sizes: Sizes, index: int) -> Any:
    return jax.jit(partial(begin_stage, method, sizes, index))


class Run:
    """The state of a run, which `loop.train_together` advances. Its config is fully resolved."""

    def __init__(self, config: Config, method: Method, data: TrainingData) -> None:
        self.config, self.method, self.data, self.facts = config, method, data, data.facts
        self.stages = stages_of(method, config)
        self.fixed_config = config.fixed()
        self.state: TrainState | None = None  # on the host, as last recorded
        self.stage_index = 0
        self.first_weights = data.first_weights  # --agent_from may put another run's here
        self.error: AgrError | None = None
        self.lines: list[dict[str, Any]] = []  # one for each evaluation
        self.sums: dict[str, float] = {}  # the sums of what was logged since the last line
        self.summed_steps = 0

    def __str__(self) -> str:
        return "this run"

    @property
    def step(self) -> int:
        return int(self.state.step) if self.state else 0

    @property
    def in_last_stage(self) -> bool:
        return self.stage_index == len(self.stages) - 1

    @property
    def finished(self) -> bool:
        return self.in_last_stage and self.step >= self.stages[-1].steps

    @property
    def position(self) -> tuple[int, int]:
        """The stage and the step that are trained next."""
        if self.step < self.stages[self.stage_index].steps:
            return self.stage_index, self.step
        return self.stage_index + 1, 0

    def weights(self) -> Params:
        """The weights to evaluate: the frozen ones, and the moving average of those that train."""
        return self.state.frozen | self.state.average if self.state else self.first_weights or {}

    def state_for(self, index: int) -> TrainState:
        """The last state if that is in this stage, else the stage's first."""
        if self.state is None or self.stage_index != index:
            begin = compiled_begin(self.method, self.facts.sizes, index)
            self.state, self.stage_index = jax.device_get(begin(self.fixed_config, self.weights())), index
        return self.state

    def record(self, state: TrainState, logged: Sequence[Mapping[str, Any]], evaluate: bool) -> None:
        """Takes the state, and what each step logged. `evaluate` is false where a signal cut the interval."""
        stage = self.stages[self.stage_index].name
        for values in logged:
            self.sums = {key: self.sums.get(key, 0.0) + float(value) for key, value in values.items()}
        self.summed_steps += len(logged)
        # A user's optimizer may hold an infinity on purpose, as its first best loss, so it is not checked.
        arrays = jax.tree.leaves(state._replace(optimizers=()) if self.config.optimizer else state)
        if not (math.isfinite(self.sums["loss"]) and all(np.isfinite(each).all() for each in arrays)):
            prefix = "encoder_" if stage == "tuning" else "" if self.in_last_stage else "agent_"
            rate = "rate in the optimizer" if self.config.optimizer else f"--{prefix}learning_rate"
            raise AgrError(
                f"The loss became non-finite (NaN or infinity) by {stage} step {state.step} in {self}. The "
                f"earlier checkpoints are whole. Train in a new folder with a lower {rate}."
            )
        self.state = state
        if evaluate:
            means = {key: total / self.summed_steps for key, total in sorted(self.sums.items())}
            self.lines.append({"stage": stage, "step": self.step, **means})
            self.sums, self.summed_steps = {}, 0
