"""A run of trained players, which are evaluated on the dev texts at each checkpoint."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from agr_jax.config import Config
from agr_jax.core.log import log
from agr_jax.core.progress import working
from agr_jax.core.wording import printable
from agr_jax.evaluation import degeneration, shortfalls, validation
from agr_jax.inference.fitting import Dev, fitted
from agr_jax.methods import agent
from agr_jax.methods.framework.method import Method
from agr_jax.models.players.networks import NetworkScorer
from agr_jax.models.players.trained import FixedParts, dev_arrays
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import Snapshot, read_snapshot
from agr_jax.training import devices
from agr_jax.training.dataset import Dataset
from agr_jax.training.runs.folder_run import FolderRun


class SavedRun(FolderRun):
    data: Dataset

    def __init__(self, folder: RunFolder, config: Config, method: Method, data: Dataset) -> None:
        super().__init__(folder, config, method, data)
        arrays = {"encoder": data.start.arrays()} if data.start else {}
        self.parts = FixedParts(self.fixed_config, method, data.facts, data.vocabulary, arrays)
        self.dev = Dev.of(data.dev_examples, data.facts.targets, bool(config.class_weight), data.max_length)

    def snapshot(self) -> Snapshot:
        """The Snapshot of a run that has reached its last stage."""
        if not devices.is_writer():  # This host has fitted nothing, so it reads the folder.
            return read_snapshot(self.folder, own=self.method)
        vocabulary, arrays = self.data.vocabulary.arguments(), dict(self.parts.arrays)
        trained = vocabulary, self.weights(), self._dev_arrays, arrays
        return Snapshot(str(self), self.folder.description().as_json(), self.lines, self._notes, *trained)

    @working("Evaluating on the dev texts", announced=False)
    def _evaluated(self, with_scores: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """The dev scores and class notes. In the last stage it also calibrates on the dev texts."""
        weights = self.weights()
        if self.in_last_stage and "judge" in self.parts.arrays:
            found = fitted(self.parts.explainer(weights), self.dev)
            self._dev_arrays = dev_arrays(found.explainer)
            scores = with_scores and validation.of_explainer(found, self._judge, self.dev, self._references)
            return scores or {}, validation.notes(found, self.dev)
        if with_scores and self.stages[self.stage_index].classifier:
            runner = self.parts.runner(agent.JUDGE, {group: weights[group] for group in agent.GROUPS})
            return validation.of_classifier(NetworkScorer(runner), self.dev, self.parts.targets), {}
        return {}, {}

    @cached_property
    def _judge(self) -> NetworkScorer:
        return self.parts.judge()

    @cached_property
    def _references(self) -> list[dict[str, float]]:
        given = self.dev, self.parts.targets, self.facts.multi_label
        return validation.of_references(self._judge, self.parts.baseline(), *given)

    def _announce(self, line: Mapping[str, Any]) -> None:
        super()._announce(line)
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
