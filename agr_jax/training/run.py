"""One run in progress: where it stands, and what it writes at each evaluation."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from agr_jax import degeneration
from agr_jax.config import SETTINGS, Config
from agr_jax.data.batching import bucket_widths
from agr_jax.errors import AgrError
from agr_jax.methods import agent
from agr_jax.methods.base import Method
from agr_jax.reading import Reader
from agr_jax.store import tensorboard
from agr_jax.store.checkpoints import Checkpoint, checkpoint_name, flattened
from agr_jax.store.folder import RunFolder
from agr_jax.training import devices, validation
from agr_jax.training.dataset import Dataset
from agr_jax.training.step import TrainState, begin_stage
from agr_jax.types import Params, Sizes

log = logging.getLogger("agr_jax")


@cache
def _compiled_begin(method: Method, sizes: Sizes, index: int) -> Any:
    return jax.jit(partial(begin_stage, method, sizes, index))


class Run:
    """Opens at the folder's latest whole checkpoint. The caller holds the folder's lock."""

    def __init__(self, folder: RunFolder, config: Config, method: Method, data: Dataset) -> None:
        self.folder, self.config, self.method, self.data = folder, config, method, data
        self.stages = method.stages(config)
        # What compiled code is given. A setting that may change on resuming can then alter no step.
        changing = {name: None for name, setting in SETTINGS.items() if setting.may_change}
        self.fixed_config = config.replace(**changing | {"steps": config.schedule_steps})
        self.judge: Reader | None = None
        self.first_params: Params | None = None  # groups that come from another run
        self.error: AgrError | None = None
        self.label = ""  # put before its log lines, where several runs share a log
        self.stage_index = self.step = 0
        self._saved: Checkpoint | None = None
        self._lines: list[dict[str, Any]] = []
        # `sums` and `summed_steps` hold what was logged since the last evaluation, across a stop.
        self._notes: dict[str, Any] = {"sums": {}, "summed_steps": 0, "best": None, "best_dev_loss": None}
        if latest := folder.checkpoints.latest():
            name, self._saved = latest
            self._notes = dict(self._saved.notes)
            self.stage_index, self.step = self._notes["stage_index"], self._notes["step"]
            self._lines = folder.read_metrics()[: self._notes["metrics_lines"]]
            if devices.is_writer():
                folder.checkpoints.set_aside_after(name)
        if devices.is_writer():
            folder.remove_unfinished()
            folder.write_metrics(self._lines)

    @property
    def finished(self) -> bool:
        return self.stage_index == len(self.stages) - 1 and self.step >= self.stages[-1].steps

    @property
    def position(self) -> tuple[int, int]:
        """The stage and the step that are trained next."""
        if self.step < self.stages[self.stage_index].steps:
            return self.stage_index, self.step
        return self.stage_index + 1, 0

    def model(self) -> Params | None:
        """The weights as last saved."""
        return self._saved.tree("average") if self._saved else self.first_params

    def state_for(self, index: int) -> TrainState:
        """The saved state if that is in this stage, else the stage's first."""
        begin = _compiled_begin(self.method, self.data.facts.sizes, index)
        if self._saved and self.stage_index == index:
            return self._saved.shaped_like(begin.eval_shape(self.fixed_config, None))
        self.stage_index, self.step = index, 0
        return jax.device_get(begin(self.fixed_config, self.model()))

    def reader(self, method: Method, config: Config, params: Params) -> Reader:
        widths = bucket_widths(self.data.train.lengths, self.config.batch_size)
        return Reader(method, config, self.data.facts.sizes, params, self.data.vocabulary.vectors, widths)

    def record(self, state: TrainState, logged: Sequence[Mapping[str, Any]], evaluate: bool) -> None:
        """Saves the state, after an evaluation unless a signal cut the interval short."""
        stage, self.step = self.stages[self.stage_index], int(state.step)
        name = checkpoint_name(self.stage_index, stage.name, self.step)
        arrays, notes, best_before = flattened(state), self._notes, self._notes["best"]
        for values in logged:
            notes["sums"] = {key: notes["sums"].get(key, 0.0) + float(value) for key, value in values.items()}
        notes["summed_steps"] += len(logged)
        if not math.isfinite(notes["sums"]["loss"]) or not all(np.isfinite(a).all() for a in arrays.values()):
            raise AgrError(
                f"The loss became non-finite (NaN or infinity) by {stage.name} step {self.step} in "
                f"{self.folder.path}. The earlier checkpoints are whole. Train in a new folder with a lower "
                f"--{'' if self.stage_index == len(self.stages) - 1 else 'agent_'}learning_rate."
            )
        scores: dict[str, float] = {}
        if devices.is_writer():
            scores = self._dev_scores(state.average, arrays, evaluate)
        if evaluate:
            means = {key: total / notes["summed_steps"] for key, total in sorted(notes["sums"].items())}
            self._lines.append(
                {"stage": stage.name, "step": self.step, **means, **scores, "time": time.time()}
            )
            notes.update(sums={}, summed_steps=0)
        if "dev_sparsity" in scores and (not notes["best"] or scores["dev_loss"] < notes["best_dev_loss"]):
            notes.update(best=name, best_dev_loss=scores["dev_loss"])
        notes.update(stage_index=self.stage_index, step=self.step, metrics_lines=len(self._lines))
        self._saved = Checkpoint(arrays, dict(notes))
        if devices.is_writer():
            # The line goes first: resuming cuts off one that has no checkpoint, but could not make one up.
            self.folder.write_metrics(self._lines)
            # The checkpoint to fall back on names a best one too.
            self.folder.checkpoints.save(name, self._saved, keep={notes["best"], best_before})
            if evaluate:
                self._announce(self._lines[-1])

    def _dev_scores(self, params: Params, arrays: dict[str, np.ndarray], evaluate: bool) -> dict[str, float]:
        """Adds the calibration to `arrays` in the last stage, whose checkpoints are the ones that explain."""
        dev, counts = self.data.dev, self.data.facts.class_counts
        if self.judge and self.stage_index == len(self.stages) - 1:
            reader = self.reader(self.method, self.fixed_config, params)
            calibration, masks = validation.calibrate(reader, dev)
            arrays |= flattened({"calibration": calibration})
            return validation.rationale_scores(reader, self.judge, dev, masks, counts) if evaluate else {}
        if evaluate and self.stages[self.stage_index].phases[0].loss is agent.loss:
            weights = {group: params[group] for group in agent.GROUPS}
            logits = self.reader(agent.JUDGE, self.fixed_config, weights).predict(dev)
            return validation.classification_scores(logits, dev.labels, counts)
        return {}

    def _announce(self, line: Mapping[str, Any]) -> None:
        shown = ("loss", "reward", "dev_loss", "dev_accuracy", "judge_rationale", "judge_random")
        figures = ", ".join(f"{key} {line[key]:.3f}" for key in shown if key in line)
        log.info("%s step %d: %s", f"{self.label} {line['stage']}".lstrip(), line["step"], figures)
        if self.config.tensorboard:
            tensorboard.write(self.folder.path, line)
        if self.finished and self.judge and (found := degeneration.symptoms(line, self.config.sparsity)):
            log.warning("%s", degeneration.verdict(self.folder.path, found))
