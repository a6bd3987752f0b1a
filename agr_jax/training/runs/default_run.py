"""A run of the default model in its folder. Only its fine-tuning has checkpoints."""

import time
from dataclasses import replace
from typing import Any

from agr_jax.config import Config
from agr_jax.core import program_cache
from agr_jax.core.arrays import Params
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.progress import working
from agr_jax.core.text.hub import Unreachable
from agr_jax.core.wording import printable
from agr_jax.data.corpus import Corpus, facts_of
from agr_jax.evaluation import shortfalls, validation
from agr_jax.inference.fitting import Fitted
from agr_jax.methods import default_model
from agr_jax.models.default.fitting.corrections import corrected
from agr_jax.models.default.fitting.marks import taught_by_marks
from agr_jax.models.default.fitting.rankers import with_ranker
from agr_jax.models.default.fitting.recipe import Fit, Recipe, Trial
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.fitting.start import for_texts, with_model
from agr_jax.models.default.fitting.tuning import TUNING, Tuning
from agr_jax.models.players.trained import dev_arrays
from agr_jax.nn.transformer.encoder import Transformer
from agr_jax.nn.transformer.pretrained import Pretrained
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import Snapshot, read_snapshot, write_default_model
from agr_jax.training import dataset
from agr_jax.training.for_data import settled_for_default_model, with_sparsities
from agr_jax.training.loop import train_together
from agr_jax.training.runs.agent_from import source_of_default
from agr_jax.training.runs.folder_run import FolderRun, announce
from agr_jax.training.runs.loader import require_same_data, require_same_marks

_ANNOUNCED = ("dev_accuracy", "dev_baseline_accuracy", "dev_label_f1", "dev_baseline_label_f1")
# With at most this many training rows, the final fit also takes dev rows that we split off.
_MOST_REFITTED = 30_000


class DefaultRun:
    """It is checked against its folder, and ready to fit. The caller holds the folder's lock."""

    method = default_model.METHOD

    def __init__(self, folder: RunFolder, config: Config, corpus: Corpus) -> None:
        config = settled_for_default_model(config, corpus)
        marks_hash = dataset.marks_digest(corpus) if config.supervise else ""
        self.facts = with_sparsities(config, facts_of(corpus, marks_hash=marks_hash))
        require_same_data(self.facts.fingerprint, "", folder)
        require_same_marks(self.facts, folder)
        self.folder, self.label, self.error = folder, "", None
        self.finished = folder.exists() and folder.arrays("agent").exists()
        self._snapshot: Snapshot | None = None
        self._lines: list[dict[str, Any]] = []
        source, self._inherited = None, None
        if config.agent_from and not self.finished:
            config, source, self._inherited = source_of_default(config, self.facts)
        try:
            self.config = config = with_model(config, corpus)
            if self.finished:
                return
            given = Pretrained(**source.arrays["encoder"]) if source else Transformer.fetch(config)
        except Unreachable as error:
            raise AgrError(
                f"{error} To train offline, with no pretrained model, give --method=agr."
            ) from None
        self._start = for_texts(given, config, corpus.train)
        dev, targets = dataset.some_dev(corpus, config.dev_examples), self.facts.weighed(config.class_weight)
        refits = corpus.dev_is_spare and len(corpus.train) <= _MOST_REFITTED
        rows = Rows.of(corpus.train, dev, targets, bool(config.class_weight), refits)
        self._rows = taught_by_marks(rows) if config.supervise else rows

    def __str__(self) -> str:
        return str(self.folder.path)

    def snapshot(self) -> Snapshot:
        return self._snapshot or read_snapshot(self.folder)

    def fitted_agent(self) -> tuple[Recipe, Trial]:
        """The first and longest part of training, which is the same for every way to a rationale."""
        recipe = Recipe(self.config, self.facts, self._rows, self._start, working, self._inherited)
        return recipe, recipe.chosen(self._tuned)

    @program_cache.borrowed()
    def train(self) -> None:
        recipe, trial = self.fitted_agent()
        fit = corrected(recipe, with_ranker(recipe, trial))
        step = self._lines[-1]["step"] if trial.is_tuned else 0
        found = Fitted(fit.explainer, fit.logits, [])
        scores = validation.of_default_model(found, fit.held_out, fit.baseline)
        self._lines.append({"stage": "held_out", "step": step, **scores, "time": time.time()})
        notes = {"step": step, **validation.notes(found, fit.held_out), "fingerprint": self.facts.fingerprint}
        about = str(self), self.folder.description().as_json(), self._lines, notes
        self._snapshot = Snapshot(*about, {}, {}, dev_arrays(fit.explainer), dict(fit.parts.arrays))
        write_default_model(self.folder, self._snapshot)
        self.finished = True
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
        return run.weights()

    def _announce(self, fit: Fit, line: dict[str, Any]) -> None:
        """Logs the held-out scores, and warns as `agr evaluate` would."""
        keys = _ANNOUNCED if self.facts.multi_label else _ANNOUNCED[:2]
        announce(self.folder, self.config, self.label, line, keys)
        explainer = replace(fit.explainer, history=self.snapshot().history(self.config, self.facts, dict))
        scores = {key.removeprefix("dev_"): value for key, value in line.items() if key != "targets"}
        for warning in shortfalls.of_scores(explainer, explainer.only_target, scores):
            log.warning("%s, on the held-out texts: %s", self, printable(warning))
