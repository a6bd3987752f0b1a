"""Lets a model work on one chunk while the next is read and the last is written."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def overlapped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, on a thread that works on one item while this one makes the next and uses the last."""
    with ThreadPoolExecutor(1) as thread:
        pending = []
        for item in items:
            pending.append(thread.submit(function, item))
            if len(pending) > 1:
                yield pending.pop(0).result()
        yield from (last.result() for last in pending)
