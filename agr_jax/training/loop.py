"""The training loop, for one run or for several that share data and static settings."""

import signal
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import jax

from agr_jax.core import program_cache
from agr_jax.core.errors import AgrError
from agr_jax.core.progress import progress
from agr_jax.nn import devices_for
from agr_jax.training import devices
from agr_jax.training.run import Run
from agr_jax.training.signals import Interrupted, stop_requests

_SECONDS_A_CALL = 2.0  # A compiled call should take about this long at most, so that Ctrl-C is heard soon.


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
    program_cache.make_room()
    first, data = runs[0], runs[0].data
    stage, config = first.stages[index], first.config
    placement = devices.Placement(len(runs), config.batch_size, devices_for(config, jax.devices()))
    state = placement.each([run.state_for(index) for run in runs])
    configs = placement.each([run.fixed_config for run in runs])
    shared, is_last = placement.shared(data.constants), index == len(first.stages) - 1
    samplers = [data.batches(run.config, stage, is_last, placement.shares) for run in runs]
    batches: list[Any] = []
    logged: list[Any] = []
    counts: list[int] = []
    pace = _Pace()
    with closing(progress(steps, stage.name, stage.steps)) as bar:
        for step in bar:
            batches.append([batch(step) for batch in samplers])
            due = (step + 1) % config.eval_every == 0 or step + 1 == stage.steps
            # Hosts must stop at the same step, and they talk at evaluations only.
            records = due or step + 1 == steps.stop or bool(signals and jax.process_count() == 1)
            if records or len(batches) >= pace.steps:
                jax.block_until_ready(logged[-1:])  # These batches were drawn while the last call ran.
                pace.begin(len(batches))
                state, values = placement.steps(
                    first.method, data.facts.sizes, index, state, configs, batches, *shared
                )
                logged, counts, batches = [*logged, values], [*counts, len(batches)], []
            if records:
                _record(runs, placement.fetch((state, logged)), counts, evaluate=due)
                logged, counts = [], []
                _stop_if_asked(signals)
                if all(run.error for run in runs):
                    return


class _Pace:
    """How many steps a call may take, so that a signal is still heard soon. Hosts must agree on it."""

    def __init__(self) -> None:
        self.steps = 1 if jax.process_count() == 1 else devices.STEPS_A_CALL
        self._running, self._since = 0, 0.0

    def begin(self, steps: int) -> None:
        """Notes that the last call has just ended, and that one of `steps` steps begins."""
        if self._running and jax.process_count() == 1:
            affordable = self._running * _SECONDS_A_CALL / max(time.monotonic() - self._since, 1e-6)
            self.steps = max(1, min(int(affordable), devices.STEPS_A_CALL))
        self._running, self._since = steps, time.monotonic()


def _stop_if_asked(signals: list[int]) -> None:
    if devices.on_any_host(bool(signals)):
        raise Interrupted(signals[0] if signals else signal.SIGTERM)


def _record(runs: Sequence[Run], fetched: Sequence[Any], counts: Sequence[int], evaluate: bool) -> None:
    for run, (state, calls) in zip(runs, fetched, strict=True):
        if run.error:
            continue
        each = zip(calls, counts, strict=True)
        logged = [{name: own[n] for name, own in call.items()} for call, count in each for n in range(count)]
        try:
            with devices.all_hosts_or_none():
                run.record(state, logged, evaluate)
        except AgrError as error:
            run.error = error
