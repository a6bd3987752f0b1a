"""A run with a folder: it opens at the latest checkpoint, and evaluates and saves whenever it records."""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.core.wording import printable
from agr_jax.encoders import skips_padding
from agr_jax.evaluation import degeneration, shortfalls, validation
from agr_jax.inference.fitting import Dev, fitted
from agr_jax.methods import agent
from agr_jax.methods.framework.method import Method
from agr_jax.scorers.networks import Network
from agr_jax.scorers.trained import FixedParts, dev_arrays, judge_config
from agr_jax.store import tensorboard, upgrade
from agr_jax.store.checkpoints import Checkpoint, checkpoint_name, flattened
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import Snapshot, read_snapshot
from agr_jax.text.texts import bucket_widths
from agr_jax.training import devices
from agr_jax.training.dataset import Dataset
from agr_jax.training.progress import working
from agr_jax.training.run import Run, compiled_begin
from agr_jax.training.step import TrainState

log = logging.getLogger("agr_jax")

_ANNOUNCED = (
    *("loss", "reward", "dev_loss", "dev_accuracy", "dev_baseline_accuracy", "dev_label_f1"),
    *("dev_baseline_label_f1", "judge_rationale", "judge_random"),
)


class SavedRun(Run):
    """The caller holds the folder's lock."""

    def __init__(self, folder: RunFolder, config: Config, method: Method, data: Dataset) -> None:
        super().__init__(config, method, data)
        self.folder = folder
        arrays = {"encoder": data.start.arrays()} if data.start else {}
        self.parts = FixedParts(self.fixed_config, method, data.facts, data.vocabulary, arrays)
        self.dev = Dev.of(data.dev_examples, data.facts.targets, bool(config.class_weight), data.max_length)
        self.label = ""  # put before its log lines, where several runs share a log
        self._notes: dict[str, Any] = {"best": None, "best_dev_loss": None}
        self._dev_arrays: dict[str, Any] = {}
        if latest := folder.checkpoints.latest():
            self._restore(latest[1])
            if devices.is_writer():
                folder.checkpoints.set_aside_after(latest[0])
        if devices.is_writer():
            folder.remove_unfinished()
            folder.write_metrics(self.lines)

    def __str__(self) -> str:
        return str(self.folder.path)

    def _restore(self, saved: Checkpoint) -> None:
        notes = self._notes = saved.notes
        self.stage_index = notes["stage_index"]
        self.sums, self.summed_steps = notes["sums"], notes["summed_steps"]
        self.lines = self.folder.read_metrics()[: notes["metrics_lines"]]
        self._dev_arrays = upgrade.dev_arrays(saved.nested(), len(self.data.facts.targets)) or {}
        begin = compiled_begin(self.method, self.data.facts.sizes, self.stage_index)
        try:
            self.state = saved.shaped_like(begin.eval_shape(self.fixed_config, None))
        except LookupError as error:
            raise AgrError(
                f"{self} was trained with other networks or stages than {self.method.name} has now "
                f"({error}). Restore the method, or choose another --workdir."
            ) from None

    def snapshot(self) -> Snapshot:
        """Of a run that has reached its last stage."""
        if not devices.is_writer():  # it has fitted nothing
            return read_snapshot(self.folder, own=self.method)
        vocabulary, arrays = self.data.vocabulary.arguments(), dict(self.parts.arrays)
        trained = vocabulary, self.weights() or {}, self._dev_arrays, arrays
        return Snapshot(str(self), self.folder.description().as_json(), self.lines, self._notes, *trained)

    def record(self, state: TrainState, logged: Sequence[Mapping[str, Any]], evaluate: bool) -> None:
        super().record(state, logged, evaluate)
        if not devices.is_writer():
            return
        name = checkpoint_name(self.stage_index, self.stages[self.stage_index].name, self.step)
        notes, best_before = dict(self._notes), self._notes["best"]
        with working("Evaluating on the dev texts", announced=False):
            scores, notes["neglected"] = self._evaluated(evaluate)
        if evaluate:
            self.lines[-1] |= scores | {"time": time.time()}
        if "dev_sparsity" in scores and (not best_before or scores["dev_loss"] < notes["best_dev_loss"]):
            notes |= {"best": name, "best_dev_loss": scores["dev_loss"]}
        notes |= {"stage_index": self.stage_index, "step": self.step, "metrics_lines": len(self.lines)}
        self._notes = notes | {"sums": self.sums, "summed_steps": self.summed_steps}
        saved = Checkpoint(flattened(state) | flattened({"dev": self._dev_arrays}), self._notes)
        with self.folder.writing():
            # The line goes first: resuming cuts off one that has no checkpoint, but could not make one up.
            self.folder.write_metrics(self.lines)
            # The checkpoint to fall back on names a best one too.
            kept = {notes["best"], best_before}
            self.folder.checkpoints.save(name, saved, kept, frozen_apart=bool(self.data.start))
            if evaluate:
                self._announce(self.lines[-1])

    def _widths(self, config: Config) -> Sequence[int]:
        return bucket_widths(self.data.train.extents, self.config.batch_size, skips_padding(config))

    def _evaluated(self, with_scores: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """The scores to log, and the neglected classes. In the last stage it also fits on the dev texts."""
        weights, widths = self.weights() or {}, self._widths(self.config)
        if self.in_last_stage and "judge" in self.parts.arrays:
            found = fitted(self.parts.explainer(weights, widths), self.dev)
            self._dev_arrays = dev_arrays(found.explainer)
            scores = with_scores and validation.of_explainer(found, self._judge, self.dev, self._references)
            return scores or {}, validation.neglected_classes(found, self.dev)
        if with_scores and self.stages[self.stage_index].classifier:
            runner = self.parts.runner(agent.JUDGE, {group: weights[group] for group in agent.GROUPS}, widths)
            return validation.of_classifier(Network(runner), self.dev, self.parts.targets), {}
        return {}, {}

    @cached_property
    def _judge(self) -> Network:
        return self.parts.judge(self._widths(judge_config(self.config)))

    @cached_property
    def _references(self) -> list[dict[str, float]]:
        given = self.dev, self.parts.targets, self.data.facts.multi_label
        return validation.of_references(self._judge, self.parts.baseline(), *given)

    def _announce(self, line: Mapping[str, Any]) -> None:
        figures = ", ".join(f"{key} {line[key]:.3f}" for key in _ANNOUNCED if key in line)
        log.info("%s step %d: %s", f"{self.label} {line['stage']}".lstrip(), line["step"], figures)
        if self.config.tensorboard:
            tensorboard.write(self.folder.path, line)
        if self.finished and "judge" in self.parts.arrays:
            self._warn(line)

    def _warn(self, line: Mapping[str, Any]) -> None:
        """Says what `agr evaluate` would of the dev texts."""
        explainer = self.snapshot().explainer(self.method)
        cut = any(document.is_cut for document in self.dev.documents)
        for name, own in line.get("targets", {"": line}).items():
            subject = f"{self}, for {printable(name)}" if name else str(self)
            target = explainer.target_names.index(name) if name else explainer.only_target
            if symptoms := degeneration.health(explainer, target)["degeneration"]["symptoms"]:
                log.warning("%s", degeneration.verdict(subject, symptoms))
            scores = {key.removeprefix("dev_"): value for key, value in own.items()} | {"cut": cut}
            for warning in shortfalls.of_scores(explainer, target, scores):
                log.warning("%s, on the dev texts: %s", subject, printable(warning))
