"""The training loop, for one run or for several that share shapes and stand at the same step."""

import signal
from collections.abc import Sequence
from typing import Any

import jax
from tqdm import tqdm

from agr_jax.data.batching import Sampler
from agr_jax.errors import AgrError
from agr_jax.methods.base import name_code
from agr_jax.training import devices
from agr_jax.training.run import Run
from agr_jax.training.signals import Interrupted, stop_requests
from agr_jax.types import Batch

_STEPS_IN_FLIGHT = 2  # enough to keep the devices busy, and few enough for a signal to be heard soon


def train_together(runs: Sequence[Run]) -> None:
    """Trains to the end. A run that fails keeps the cause in `error`, and the others go on."""
    first = runs[0]
    placement = devices.Placement(len(runs), first.config.batch_size)
    with stop_requests() as signals:
        for index in range(first.stage_index, len(first.stages)):
            if all(run.error for run in runs):
                return
            _train_stage(runs, index, placement, signals)


def _train_stage(runs: Sequence[Run], index: int, placement: devices.Placement, signals: list[int]) -> None:
    first, data = runs[0], runs[0].data
    stage, config, vocabulary = first.stages[index], first.config, data.vocabulary
    state = placement.each([run.state_for(index) for run in runs])
    configs = placement.each([run.config for run in runs])
    vectors = (
        None if vocabulary.vectors is None else placement.shared(vocabulary.vectors[: vocabulary.trained])
    )
    samplers = [
        Sampler(data.train, config.batch_size, run.config.seed, name_code(stage.name)) for run in runs
    ]
    start = next(run.step for run in runs if not run.error)
    logged: list[Any] = []
    steps = range(start, stage.steps)
    hidden = not steps or not devices.is_writer()
    with tqdm(
        steps, stage.name, stage.steps, initial=start, unit="step", disable=hidden, mininterval=1
    ) as bar:
        for step in bar:
            batches = placement.batches([Batch(*sampler.batch(step)) for sampler in samplers])
            state, values = placement.step(
                first.method, data.facts.sizes, index, state, configs, batches, vectors
            )
            logged.append(values)
            jax.block_until_ready(logged[-_STEPS_IN_FLIGHT:][0])
            due = (step + 1) % config.eval_every == 0 or step + 1 == stage.steps
            # Hosts must stop at the same step, and they talk at evaluations only.
            if not (due or (signals and jax.process_count() == 1)):
                continue
            _record(runs, placement.fetch((state, logged)), evaluate=due)
            logged = []
            if all(run.error for run in runs):
                return
            if devices.on_any_host(bool(signals)):
                raise Interrupted(signals[0] if signals else signal.SIGTERM)


def _record(runs: Sequence[Run], fetched: Sequence[Any], evaluate: bool) -> None:
    for run, (state, logged) in zip(runs, fetched, strict=True):
        if run.error:
            continue
        try:
            with run.folder.writing():
                run.record(state, logged, evaluate)
        except AgrError as error:
            run.error = error
        if devices.on_any_host(run.error is not None):
            run.error = run.error or AgrError("Another host could not go on. Its log has the cause.")
