"""Trains and scores the runs of docs/results.md.

Runs on one task and seed share a process, which reads the data once. They also share an agent.
"""

import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from agr_jax.cli.main import show_logs
from agr_jax.config import Config
from agr_jax.core.documents import Document
from agr_jax.evaluation import bootstrap, comparison, scores, test_sets
from agr_jax.inference.explainer import Explainer
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import read_snapshot
from agr_jax.training import runtime
from agr_jax.training.loop import train_together
from agr_jax.training.runs.launch import opened
from agr_jax.training.runs.loader import Loader
from agr_jax.training.runs.saved_run import SavedRun
from experiments.common import tallies
from experiments.common.experiment import Experiment, Job
from experiments.common.results import Figures
from experiments.paper import plans, published, sharp_logits, summaries

_AGENT_SETTINGS = (
    *("agent_steps", "agent_learning_rate", "agent_hiding", "batch_size", "hidden_size", "max_length"),
    *("averaging", "dropout", "dtype", "encoder", "unit"),
)
_LOGGED = ("continuity_loss", "selected", "dev_accuracy", "dev_balanced_accuracy")
_OF_HONESTY = ("balanced_accuracy", "closed_balanced_accuracy", "mask_probe", "length_probe")
_KEPT = (
    *("sparsity", "spans_per_text", "precision", "recall", "f1", "f1_low", "f1_high", "f1_ceiling"),
    *("f1_random", "f1_first_k", "accuracy", "baseline_accuracy", "degeneration"),
)


class Trainer:
    """Reads the data once, and trains an agent only if no earlier job of the series has had the same."""

    def __init__(self) -> None:
        self._loader = Loader()
        self.dev: Sequence[Document] = ()  # of the last job
        self._agents: dict[tuple[Any, ...], tuple[Path, float]] = {}  # a folder, and the agent's seconds

    def train(self, job: Job) -> dict[str, Any]:
        """The seconds of the steps and evaluations, a borrowed agent's too. None for a resumed run."""
        config, resumed = Config(**plans.settings_of(job)), RunFolder(job.folder).exists()
        agent = tuple(getattr(config, name) for name in _AGENT_SETTINGS)
        lender, agent_seconds = self._agents.get(agent, (None, 0.0))
        if lender and not resumed:
            config = config.replace(agent_from=lender)
        with opened(job.folder, config, sharp_logits.METHODS.get(config.method), self._loader) as run:
            assert isinstance(run, SavedRun)
            start, self.dev = time.time(), [*run.dev.documents]
            train_together([run])
            if run.error:
                raise run.error
        seconds = time.time() - start
        if ends := [line["time"] for line in run.folder.read_metrics() if line["stage"] == "agent"]:
            self._agents |= {} if resumed else {agent: (job.folder, ends[-1] - start)}
        elif run.stages[0].name == "agent":
            seconds += agent_seconds
        return {"device": jax.devices()[0].device_kind, "seconds": None if resumed else round(seconds)}


def _kept(evaluation: dict[str, Any]) -> dict[str, Any]:
    found = {key: evaluation[key] for key in _KEPT if key in evaluation}
    each = {name: _kept(own) for name, own in evaluation.get("targets", {}).items()}
    return found | ({"targets": each} if each else {})


def _scores(aspect: str, folder: RunFolder, explainer: Explainer) -> dict[str, Any]:
    """`evaluation` is from `agr evaluate --calibrate=input`, and `tally` from `agr compare`."""
    examples, task = test_sets.load_examples(explainer), published.TASKS[aspect]
    ways = [explainer.with_options(calibrate=way) for way in ("input", "dev")]
    results = [scores.read(each, examples) for each in ways]
    on_input, on_dev = (each.tallies for each in map(comparison.scored, ways, results))
    numbers = [int(str(each.id)) if task.corpus == "beer" else row for row, each in enumerate(examples, 1)]
    tuning, tally = np.array(numbers) <= task.tuning_rows, on_input[task.measure]
    last = folder.read_metrics()[-1]
    return {
        "evaluation": _kept(scores.summary(ways[0], results[0])),
        "tuning_rows": float(bootstrap.resampled(tally, tuning[None])[0]) if tuning.any() else None,
        "other_rows": float(bootstrap.resampled(tally, ~tuning[None])[0]),
        "calibrated_on_dev": {name: bootstrap.value(on_dev[name]) for name in (task.measure, "sparsity")},
        "last_logged": {name: last[name] for name in _LOGGED if name in last},
        "tally": tallies.packed(tally),
    }


def _honesty(explainer: Explainer, dev: Sequence[Document]) -> dict[str, float]:
    """On dev rows, since Beer's test set has hardly any negative review."""
    found = scores.summary(explainer, scores.read(explainer, dev))
    return {key: found[key] for key in _OF_HONESTY if key in found}


@cache
def _trainer() -> Trainer:
    show_logs()
    runtime.configure()
    return Trainer()


def _measure(job: Job) -> Figures:
    trainer = _trainer()
    task, variant = plans.task_and_variant(job)
    timing = trainer.train(job)
    folder, own = RunFolder(job.folder), sharp_logits.METHODS.get(variant)
    explainer = read_snapshot(folder, own=own).explainer(own)
    settings = {
        name: Path(value).name if name in plans.PATHS else value
        for name, value in folder.description().config.as_dict().items()
        if value not in ("", {}, (), None) and name != "data_dir"
    }
    figures = {
        "task": task,
        "variant": variant,
        **timing,
        **_scores(task, folder, explainer),
        "honesty": _honesty(explainer, trainer.dev),
        "settings": settings,
    }
    jax.clear_caches()  # Otherwise every method's programs would stay in memory.
    return figures


def _series(job: Job) -> tuple[str, int]:
    return job.case.rpartition("/")[0], job.seed


EXPERIMENT = Experiment(plans.every_case(), _measure, summaries.FOR_THE_DOCS, series=_series, pinned=True)
