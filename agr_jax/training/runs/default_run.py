"""A run of the default model in its folder. Only its fine-tuning has checkpoints."""

import shutil
import time
from dataclasses import replace
from typing import Any

from agr_jax.config import Config
from agr_jax.core import program_cache
from agr_jax.core.arrays import Params
from agr_jax.core.facts import DataFacts
from agr_jax.core.log import log
from agr_jax.core.progress import working
from agr_jax.core.wording import printable
from agr_jax.evaluation import shortfalls, validation
from agr_jax.inference.fitting import Fitted
from agr_jax.methods import default_model
from agr_jax.models.default.fitting.corrections import corrected
from agr_jax.models.default.fitting.rankers import with_ranker
from agr_jax.models.default.fitting.recipe import Fit, Recipe, Trial
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.fitting.tuning import TUNING, Tuning
from agr_jax.models.default.head import KernelHead
from agr_jax.models.players.trained import dev_arrays
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import Snapshot, default_arrays, read_snapshot
from agr_jax.training.loop import train_together
from agr_jax.training.runs.folder_run import FolderRun, announce

_ANNOUNCED = ("dev_accuracy", "dev_baseline_accuracy", "dev_label_f1", "dev_baseline_label_f1")


class DefaultRun:
    """The caller holds the folder's lock. `start` are the encoder's arrays, unless the run is finished."""

    method = default_model.METHOD

    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        facts: DataFacts,
        rows: Rows,
        start: dict[str, Any] | None,
        inherited: KernelHead | None,
    ) -> None:
        self.folder, self.config, self.facts, self._rows, self._start = folder, config, facts, rows, start
        self.label, self.error, self._inherited = "", None, inherited
        self._snapshot: Snapshot | None = None
        self._lines: list[dict[str, Any]] = []

    def __str__(self) -> str:
        return str(self.folder.path)

    @property
    def finished(self) -> bool:
        return self._start is None

    def snapshot(self) -> Snapshot:
        return self._snapshot or read_snapshot(self.folder)

    def fitted_agent(self) -> tuple[Recipe, Trial]:
        """The first and longest part of training, which is the same for every way to a rationale."""
        assert self._start is not None
        recipe = Recipe(self.config, self.facts, self._rows, self._start, working, self._inherited)
        return recipe, recipe.chosen(self._tuned)

    @program_cache.borrowed()
    def train(self) -> None:
        if self.finished:
            return
        folder, (recipe, trial) = self.folder, self.fitted_agent()
        fit = corrected(recipe, with_ranker(recipe, trial))
        step = self._lines[-1]["step"] if trial.is_tuned else 0
        found = Fitted(fit.explainer, fit.logits, [])
        scores = validation.of_default_model(found, fit.held_out, fit.baseline)
        self._lines.append({"stage": "held_out", "step": step, **scores, "time": time.time()})
        notes = {"step": step, **validation.notes(found, fit.held_out)}
        notes["fingerprint"], dev = self.facts.fingerprint, dev_arrays(fit.explainer)
        with folder.writing():
            folder.remove_unfinished()
            folder.write_metrics(self._lines)
            folder.arrays("agent").write(default_arrays(fit.parts.arrays, dev, notes))
            folder.arrays("tuning").path.unlink(missing_ok=True)
            shutil.rmtree(folder.checkpoints.directory, ignore_errors=True)
        about = str(self), folder.description().as_json(), self._lines, notes
        self._snapshot, self._start = Snapshot(*about, {}, {}, dev, dict(fit.parts.arrays)), None
        self._announce(fit, self._lines[-1])

    def _tuned(self, tuning: Tuning) -> Params:
        with self.folder.writing():
            run = FolderRun(self.folder, tuning.step_config, TUNING, tuning)
        run.label = self.label
        if run.step:
            log.info("%s resumes at fine-tuning step %d.", self, run.step)
        train_together([run])
        if run.error:
            raise run.error
        self._lines = run.lines
        return run.weights() or {}

    def _announce(self, fit: Fit, line: dict[str, Any]) -> None:
        """Logs the held-out scores, and warns as `agr evaluate` would."""
        announce(
            self.folder, self.config, self.label, line, _ANNOUNCED[: None if self.facts.multi_label else 2]
        )
        explainer = replace(fit.explainer, history=self.snapshot().history(self.config, self.facts, dict))
        scores = {key.removeprefix("dev_"): value for key, value in line.items() if key != "targets"}
        for warning in shortfalls.of_scores(explainer, explainer.only_target, scores):
            log.warning("%s, on the held-out texts: %s", self, printable(warning))
