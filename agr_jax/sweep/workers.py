"""Trains members in processes that are pinned to cores of their own: one run gains little from a second."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from agr_jax.sweep.members import Member
from agr_jax.sweep.stacks import Failures, Trainer
from agr_jax.training.signals import Interrupted, stop_requests

_SECONDS_BETWEEN_LOOKS = 0.2  # at the signals received


def shared_out(cores: Sequence[int], workers: int) -> list[Sequence[int]]:
    return [cores[worker % len(cores) :: workers] for worker in range(workers)]


def train_in_workers(
    trainer: Trainer, members: Sequence[Member], shares: Sequence[Sequence[int]], setup: Callable[[], None]
) -> Failures:
    """A worker for each share of the cores takes one member after another. It calls `setup` first."""
    waiting = deque(members)
    failures: Failures = {}
    workers = [_Worker(trainer, cores, setup) for cores in shares]
    with stop_requests() as signals:
        try:
            while not signals and (waiting or any(worker.member for worker in workers)):
                for worker in workers:
                    if waiting and not worker.member:
                        worker.give(waiting.popleft())
                busy = {worker.pipe: worker for worker in workers if worker.member}
                for pipe in wait(list(busy), _SECONDS_BETWEEN_LOOKS):
                    failures |= busy[pipe].result()
        finally:
            for worker in workers:
                worker.ask_to_stop()
            for worker in workers:
                worker.join()
    if signals:
        raise Interrupted(signals[0])
    return failures


class _Worker:
    """Its process starts with its first member, and again after one that killed it."""

    def __init__(self, trainer: Trainer, cores: Sequence[int], setup: Callable[[], None]) -> None:
        self._trainer, self._cores, self._setup = trainer, cores, setup
        self._process: Any = None
        self.pipe: Any = None
        self.member: Member | None = None

    def give(self, member: Member) -> None:
        if not (self._process and self._process.is_alive()):
            context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork
            self.pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._trainer, self._setup))
            with _pinned(self._cores), theirs:
                self._process.start()
        self.member = member
        with suppress(OSError):  # it has just died, which `result` reports
            self.pipe.send(member)

    def result(self) -> Failures:
        name, self.member = self.member.name if self.member else "", None
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self.join()
            return {
                name: f"Its worker ended with status {self._process.exitcode}. "
                "If memory ran out, give fewer --workers."
            }

    def ask_to_stop(self) -> None:
        """One that is training saves first."""
        if self._process:
            self._process.terminate()

    def join(self) -> None:
        if self._process:
            self.pipe.close()
            self._process.join()


@contextmanager
def _pinned(cores: Sequence[int]) -> Iterator[None]:
    """A child inherits this thread's cores, so it is pinned before any library sizes a thread pool."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _serve(pipe: Connection, trainer: Trainer, setup: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep passes Ctrl-C on as SIGTERM
    threading.Thread(target=_die_with_the_sweep, daemon=True).start()
    setup()
    with suppress(Interrupted, EOFError, BrokenPipeError):
        while True:
            pipe.send(trainer.train([pipe.recv()]))


def _die_with_the_sweep() -> None:
    """After a SIGKILL, an orphan would keep its member's lock from the sweep that resumes."""
    if sweep := multiprocessing.parent_process():
        sweep.join()
        os._exit(1)
