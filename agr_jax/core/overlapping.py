"""Threads that keep a model at work: on two batches at once, or while a command reads and writes."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

_SECONDS_BETWEEN_TRIES = 0.2  # An interrupt is repeated, since a garbage collector's callback may swallow it.


def overlapped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, on a thread that works on one item while this one makes the next and uses the last.

    If it is interrupted or closed, the item in hand is given up, since one may take minutes.
    """
    working, ended = threading.Lock(), threading.Event()

    def work(item: Any) -> Any:
        with working:
            return None if ended.is_set() else function(item)

    with ThreadPoolExecutor(1) as thread:
        worker, pending = thread.submit(threading.get_ident).result(), []
        try:
            for item in items:
                pending.append(thread.submit(work, item))
                if len(pending) > 1:
                    yield _awaited(pending.pop(0))
            yield from map(_awaited, pending)
        finally:
            ended.set()
            while not working.acquire(timeout=_SECONDS_BETWEEN_TRIES):
                _interrupt(worker)
            working.release()


def in_pairs(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map` for short calls, two at a time. One program of XLA leaves cores idle between its products."""
    if len(items) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(2) as threads:
        pending: list[Future[Any]] = []
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) > 2:
                yield _awaited(pending.pop(0))
        yield from map(_awaited, pending)


def _awaited(future: Future[Any]) -> Any:
    """The future's result. It waits in short turns, since a signal at the start of a wait is missed."""
    while not future.done():
        wait([future], _SECONDS_BETWEEN_TRIES)
    return future.result()


def _interrupt(thread: int) -> None:
    """Raises KeyboardInterrupt in another thread, by CPython's API. Signals reach only the main one."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))
