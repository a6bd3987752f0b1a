"""The training loop, for one run or for several that share data and static settings."""

import signal
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import jax

from agr_jax.core import program_cache
from agr_jax.core.errors import AgrError
from agr_jax.core.sampling import name_code
from agr_jax.encoders import devices_for, skips_padding
from agr_jax.training import devices
from agr_jax.training.draws import TargetDraws
from agr_jax.training.progress import progress
from agr_jax.training.run import Run
from agr_jax.training.sampler import Sampler
from agr_jax.training.signals import Interrupted, stop_requests

_STEPS_IN_FLIGHT = 2  # enough to keep the devices busy, and few enough for a signal to be heard soon


@program_cache.borrowed()
def train_together(runs: Sequence[Run]) -> None:
    """Trains to the end. A run that fails keeps the cause in `error`, and the others go on.

    Runs that stand at the same step are one vmapped program. Those behind catch up first.
    """
    with stop_requests() as signals:
        while waiting := [run for run in runs if not (run.error or run.finished)]:
            (index, start), *ahead = sorted({run.position for run in waiting})
            behind = [run for run in waiting if run.position == (index, start)]
            stop = ahead[0][1] if ahead and ahead[0][0] == index else behind[0].stages[index].steps
            _train_steps(behind, index, range(start, stop), signals)
        _stop_if_asked(signals)


def _train_steps(runs: Sequence[Run], index: int, steps: range, signals: list[int]) -> None:
    first, data = runs[0], runs[0].data
    stage, config, vocabulary = first.stages[index], first.config, data.vocabulary
    placement = devices.Placement(len(runs), config.batch_size, devices_for(config, jax.devices()))
    state = placement.each([run.state_for(index) for run in runs])
    configs = placement.each([run.fixed_config for run in runs])
    vectors = None if vocabulary.vectors is None else vocabulary.vectors[: vocabulary.trained]
    shared = placement.shared((vectors, data.start and data.start.weights))
    weights = data.sampling_weights(supervised=bool(config.supervise) and index == len(first.stages) - 1)
    drawing = name_code(stage.name), skips_padding(config), TargetDraws(data.facts.targets)
    samplers = [Sampler(data.train, weights, config.batch_size, run.config.seed, *drawing) for run in runs]
    logged: list[Any] = []
    with closing(progress(steps, stage.name, stage.steps)) as bar:
        for step in bar:
            batches = placement.batches([sampler.batch(step) for sampler in samplers])
            state, values = placement.step(
                first.method, data.facts.sizes, index, state, configs, batches, *shared
            )
            logged.append(values)
            jax.block_until_ready(logged[-_STEPS_IN_FLIGHT:][0])
            due = (step + 1) % config.eval_every == 0 or step + 1 == stage.steps
            # Hosts must stop at the same step, and they talk at evaluations only.
            if due or step + 1 == steps.stop or (signals and jax.process_count() == 1):
                _record(runs, placement.fetch((state, logged)), evaluate=due)
                logged = []
                _stop_if_asked(signals)
                if all(run.error for run in runs):
                    return


def _stop_if_asked(signals: list[int]) -> None:
    if devices.on_any_host(bool(signals)):
        raise Interrupted(signals[0] if signals else signal.SIGTERM)


def _record(runs: Sequence[Run], fetched: Sequence[Any], evaluate: bool) -> None:
    for run, (state, logged) in zip(runs, fetched, strict=True):
        if run.error:
            continue
        try:
            with devices.all_hosts_or_none():
                run.record(state, logged, evaluate)
        except AgrError as error:
            run.error = error
