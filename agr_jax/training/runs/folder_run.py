"""A run with a folder: it opens at the latest checkpoint, and saves one whenever it records."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.methods.framework.method import Method
from agr_jax.store import upgrade
from agr_jax.store.checkpoints import Checkpoint, checkpoint_name, flattened
from agr_jax.store.folder import RunFolder
from agr_jax.training import devices
from agr_jax.training.run import Run, TrainingData, compiled_begin
from agr_jax.training.step import TrainState

_ANNOUNCED = (
    *("loss", "reward", "dev_loss", "dev_accuracy", "dev_baseline_accuracy", "dev_label_f1"),
    *("dev_baseline_label_f1", "judge_rationale", "judge_random"),
)


class FolderRun(Run):
    """The caller holds the folder's lock."""

    def __init__(self, folder: RunFolder, config: Config, method: Method, data: TrainingData) -> None:
        super().__init__(config, method, data)
        self.folder = folder
        self.label = ""  # put before its log lines, where several runs share a log
        self._notes: dict[str, Any] = {"best": None, "best_dev_loss": None}
        self._dev_arrays: dict[str, Any] = {}
        if latest := folder.checkpoints.latest():
            self._restore(latest[1])
            if devices.is_writer():
                folder.checkpoints.set_aside_after(latest[0])
        elif (file := folder.arrays(upgrade.TUNING_ARRAYS)).exists():
            stored = flattened(file.read())
            self._restore(Checkpoint(stored, upgrade.tuning_notes(stored, folder.read_metrics())))
        if devices.is_writer():
            folder.remove_unfinished()
            folder.write_metrics(self.lines)

    def __str__(self) -> str:
        return str(self.folder.path)

    def _restore(self, saved: Checkpoint) -> None:
        notes = self._notes = self._notes | saved.notes
        self.stage_index = notes["stage_index"]
        self.sums, self.summed_steps = notes["sums"], notes["summed_steps"]
        self.lines = self.folder.read_metrics()[: notes["metrics_lines"]]
        self._dev_arrays = upgrade.dev_arrays(saved.nested(), len(self.facts.targets))
        begin = compiled_begin(self.method, self.facts.sizes, self.stage_index)
        try:
            self.state = saved.shaped_like(begin.eval_shape(self.fixed_config, self.first_weights))
            if unknown := saved.weights().keys() - self.weights().keys():
                raise LookupError(f"the checkpoint also has {min(unknown)}")
            stored = sum(key.startswith("optimizers.") for key in saved.arrays)
            if self.config.optimizer and stored != len(jax.tree.leaves(self.state.optimizers)):
                raise LookupError("the checkpoint has more optimizer state")
        except LookupError as error:
            optimizer = "another optimizer, or " if self.config.optimizer else ""
            raise AgrError(
                f"{self} was trained with {optimizer}other networks or stages than {self.method.name} has "
                f"now ({error}). Restore the method, or choose another --workdir."
            ) from None

    def record(self, state: TrainState, logged: Sequence[Mapping[str, Any]], evaluate: bool) -> None:
        super().record(state, logged, evaluate)
        if not devices.is_writer():
            return
        name = checkpoint_name(self.stage_index, self.stages[self.stage_index].name, self.step)
        notes, best_before = dict(self._notes), self._notes["best"]
        scores, of_classes = self._evaluated(evaluate)
        notes |= of_classes
        if evaluate:
            self.lines[-1] |= scores | {"time": time.time()}
        if "dev_sparsity" in scores and (not best_before or scores["dev_loss"] < notes["best_dev_loss"]):
            notes |= {"best": name, "best_dev_loss": scores["dev_loss"]}
        notes |= {"stage_index": self.stage_index, "step": self.step, "metrics_lines": len(self.lines)}
        self._notes = notes | {"sums": self.sums, "summed_steps": self.summed_steps}
        saved = Checkpoint(flattened(state) | flattened({"dev": self._dev_arrays}), self._notes)
        with self.folder.writing():
            # The line is written first: resuming can drop a line with no checkpoint, but not restore one.
            self.folder.write_metrics(self.lines)
            # The previous best is kept too, since the fallback checkpoint names it.
            kept = {notes["best"], best_before}
            self.folder.checkpoints.save(name, saved, kept, frozen_apart=bool(self.config.pretrained_model))
            if evaluate:
                self._announce(self.lines[-1])

    def _evaluated(self, with_scores: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """The scores to log, and what the checkpoint notes of each class."""
        return {}, {}

    def _announce(self, line: Mapping[str, Any]) -> None:
        announce(self.folder, self.config, self.label, line, _ANNOUNCED)


def announce(
    folder: RunFolder, config: Config, label: str, line: Mapping[str, Any], keys: Sequence[str]
) -> None:
    """Logs those figures of a line of metrics."""
    figures = ", ".join(f"{key} {line[key]:.3f}" for key in keys if key in line)
    log.info("%s step %d: %s", f"{label} {line['stage']}".lstrip(), line["step"], figures)
    if config.tensorboard:
        folder.write_tensorboard(line)
