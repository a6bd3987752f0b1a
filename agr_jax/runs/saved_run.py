"""A run with a folder: it opens at the latest checkpoint, and evaluates and saves whenever it records."""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.core.records import PRETRAINED, Params
from agr_jax.data.batching import bucket_widths
from agr_jax.data.notes import printable
from agr_jax.encoders import skips_padding
from agr_jax.evaluation import degeneration, shortfalls, validation
from agr_jax.inference import several
from agr_jax.inference.runner import Runner
from agr_jax.linear.ngrams import Ngrams
from agr_jax.linear.tfidf import Tfidf
from agr_jax.methods import agent
from agr_jax.methods.framework.method import Method
from agr_jax.store import tensorboard
from agr_jax.store.checkpoints import Checkpoint, checkpoint_name, flattened
from agr_jax.store.folder import RunFolder
from agr_jax.training import devices
from agr_jax.training.dataset import Dataset
from agr_jax.training.run import Run, compiled_begin
from agr_jax.training.step import TrainState

log = logging.getLogger("agr_jax")


class SavedRun(Run):
    """The caller holds the folder's lock."""

    def __init__(self, folder: RunFolder, config: Config, method: Method, data: Dataset) -> None:
        super().__init__(config, method, data)
        self.folder = folder
        self.judge: Runner | None = None
        self.ngrams: Ngrams | None = None
        self.label = ""  # put before its log lines, where several runs share a log
        self._best: dict[str, Any] = {"best": None, "best_dev_loss": None}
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
        notes = saved.notes
        self.stage_index, self.sums, self.summed_steps = (
            notes["stage_index"],
            notes["sums"],
            notes["summed_steps"],
        )
        self.lines = self.folder.read_metrics()[: notes["metrics_lines"]]
        self._best = {key: notes[key] for key in self._best}
        begin = compiled_begin(self.method, self.data.facts.sizes, self.stage_index)
        try:
            self.state = saved.shaped_like(begin.eval_shape(self.fixed_config, None))
        except LookupError as error:
            raise AgrError(
                f"{self} was trained with other networks or stages than {self.method.name} has now "
                f"({error}). Restore the method, or choose another --workdir."
            ) from None

    def runner(self, method: Method, config: Config, params: Params) -> Runner:
        widths = bucket_widths(self.data.train.extents, self.config.batch_size, skips_padding(config))
        if self.data.pretrained and config.pretrained_model:
            params = params | {PRETRAINED: self.data.pretrained.weights}
        return Runner(method, config, self.data.facts.sizes, params, self.data.vocabulary.vectors, widths)

    def record(self, state: TrainState, logged: Sequence[Mapping[str, Any]], evaluate: bool) -> None:
        super().record(state, logged, evaluate)
        if not devices.is_writer():
            return
        name = checkpoint_name(self.stage_index, self.stages[self.stage_index].name, self.step)
        (scores, fitted), best_before = self._dev_scores(state, evaluate), self._best["best"]
        if evaluate:
            self.lines[-1] |= scores | {"time": time.time()}
        if "dev_sparsity" in scores and (not best_before or scores["dev_loss"] < self._best["best_dev_loss"]):
            self._best = {"best": name, "best_dev_loss": scores["dev_loss"]}
        place = {"stage_index": self.stage_index, "step": self.step, "metrics_lines": len(self.lines)}
        notes = {"sums": self.sums, "summed_steps": self.summed_steps, **self._best, **place}
        saved = Checkpoint(flattened(state) | flattened(fitted), notes)
        with self.folder.writing():
            # The line goes first: resuming cuts off one that has no checkpoint, but could not make one up.
            self.folder.write_metrics(self.lines)
            # The checkpoint to fall back on names a best one too.
            self.folder.checkpoints.save(
                name, saved, keep={self._best["best"], best_before}, frozen_apart=bool(self.data.pretrained)
            )
            if evaluate:
                self._announce(self.lines[-1])

    def _dev_scores(self, state: TrainState, evaluate: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """Also what is fitted on dev in the last stage, whose checkpoints are the ones that explain."""
        weights = state.frozen | state.average
        if self.judge and self.in_last_stage:
            runner = self.runner(self.method, self.fixed_config, weights)
            predictors = several.predictors(runner, self.data.facts, self.ngrams)
            selectors, scores = validation.fitted_and_scored(
                predictors, self.judge, self.data, self._references
            )
            return scores() if evaluate else {}, several.saved(selectors)
        if evaluate and self.stages[self.stage_index].classifier:
            runner = self.runner(
                agent.JUDGE, self.fixed_config, {group: weights[group] for group in agent.GROUPS}
            )
            return validation.classification_scores(runner, self.data), {}
        return {}, {}

    def _announce(self, line: Mapping[str, Any]) -> None:
        shown = (
            "loss",
            "reward",
            "dev_loss",
            "dev_accuracy",
            "dev_baseline_accuracy",
            "dev_label_f1",
            "dev_baseline_label_f1",
            "judge_rationale",
            "judge_random",
        )
        figures = ", ".join(f"{key} {line[key]:.3f}" for key in shown if key in line)
        log.info("%s step %d: %s", f"{self.label} {line['stage']}".lstrip(), line["step"], figures)
        if self.config.tensorboard:
            tensorboard.write(self.folder.path, line)
        if self.finished and self.judge and "targets" in line:
            for (name, own), share in zip(
                line["targets"].items(), several.shares_of(self.data.facts), strict=True
            ):
                self._warn(f"{self}, for {printable(name)}", own, share or self.config.sparsity)
        elif self.finished and self.judge:
            self._warn(str(self), line, self.config.sparsity)

    def _warn(self, subject: str, line: Mapping[str, Any], sparsity: float) -> None:
        config, scores = self.config, {key.removeprefix("dev_"): value for key, value in line.items()}
        if found := degeneration.symptoms(line, sparsity, config.decode):
            log.warning("%s", degeneration.verdict(subject, found))
        cut = any(len(example.tokens) > config.max_length for example in self.data.dev_examples)
        measure = "label_f1" if self.data.facts.multi_label else "accuracy"
        for warning in shortfalls.of_accuracy(
            scores, config, config.decode, cut, measure
        ) + shortfalls.of_judge(line, config):
            log.warning("%s, on the dev texts: %s", subject, warning)

    @cached_property
    def _references(self) -> list[dict[str, float]]:
        assert self.judge
        return validation.references(self.judge, Tfidf(**self.folder.baseline.read()), self.data)
