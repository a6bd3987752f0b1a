"""Trains members in processes that are pinned to their own cores, since one run gains little from two."""

import os
import re
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from typing import Any

import loky

from agr_jax.training.signals import Interrupted, raising_on_signals, stop_requests
from agr_jax.training.sweep.members import Failures, Member

_SECONDS_BETWEEN_LOOKS = 0.2  # how often the sweep and its workers check for a request to stop

Train = Callable[[Sequence[Member]], Failures]
_own_train: Train  # Each worker has one, which keeps the loaded data from one member to the next.


def shared_out(cores: Sequence[int], workers: int) -> list[Sequence[int]]:
    return [cores[worker % len(cores) :: workers] for worker in range(workers)]


def train_in_workers(
    train: Train, members: Sequence[Member], shares: Sequence[Sequence[int]], set_up: Callable[[], None]
) -> Failures:
    """A worker for each share of the cores takes one member after another. It calls `set_up` first.

    Each worker is a pool of its own, since a process that is killed breaks its whole pool.
    """
    waiting, stop = deque(members), loky.backend.get_context().Semaphore(0)
    failures: Failures = {}
    running: dict[Future[Failures], tuple[int, Member]] = {}

    def new_pool() -> Any:
        return loky.ProcessPoolExecutor(1, initializer=_begin, initargs=(train, set_up, stop, os.getpid()))

    pools, idle = [new_pool() for _ in shares], [*range(len(shares))]
    with stop_requests() as signals:
        try:
            while not signals and (waiting or running):
                while idle and waiting:
                    worker, member = idle.pop(0), waiting.popleft()
                    with _pinned(shares[worker]):
                        running[pools[worker].submit(_train, member)] = worker, member
                for done in wait(running, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED).done:
                    worker, member = running.pop(done)
                    idle.append(worker)
                    if error := done.exception():
                        failures[member.name], pools[worker] = _cause(error), new_pool()
                    else:
                        failures |= done.result()
        finally:
            for _ in pools if running else ():
                stop.release()
            for pool in pools:
                pool.shutdown()
    if signals:
        raise Interrupted(signals[0])
    return failures


def _cause(error: BaseException) -> str:
    status = re.search(r"\((-?\d+)\)\}", str(error))  # loky reports the exit status only in its message.
    ending = f"with status {status[1]}" if status else f"({error!r:.300})"
    return f"Its worker ended {ending}. If memory ran out, give fewer --workers."


@contextmanager
def _pinned(cores: Sequence[int]) -> Iterator[None]:
    """Pins this thread, so that a new child is pinned too before any library sizes its thread pool."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _begin(train: Train, set_up: Callable[[], None], stop: Any, sweep: int) -> None:
    def watch() -> None:
        while not stop.acquire(timeout=_SECONDS_BETWEEN_LOOKS):
            if os.getppid() != sweep:  # The sweep has died. Exiting frees the member's lock for the next one.
                os._exit(1)
        os.kill(os.getpid(), signal.SIGTERM)  # A member that is training saves before it stops.

    global _own_train
    _own_train = train
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The sweep handles Ctrl-C, and stops workers by `stop`.
    threading.Thread(target=watch, daemon=True).start()
    set_up()


def _train(member: Member) -> Failures:
    with suppress(Interrupted), raising_on_signals():
        return _own_train([member])
    return {member.name: "Its worker was stopped by a signal."}
