"""A bar on a terminal, and a line now and then in a log file or a notebook."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import Any

import jax
from tqdm import tqdm

from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import counted

_SECONDS_BETWEEN_LINES = 15  # A line of progress is printed at most this often.
_SECONDS_BETWEEN_LOOKS = 1  # `working` checks this often whether a line is due.
_last_line = time.monotonic()  # All work shares this clock, or many short stages would print nothing.


def restart_clock() -> None:
    global _last_line
    _last_line = time.monotonic()


def _show_if_due(line: str) -> None:
    if time.monotonic() - _last_line >= _SECONDS_BETWEEN_LINES:
        tqdm.write(line, file=sys.stderr)
        restart_clock()


def progress(steps: range, name: str, total: int) -> Generator[int, None, None]:
    # A sweep's workers share one terminal, where their bars would overwrite each other.
    if jax.process_index() or multiprocessing.current_process().name != "MainProcess":
        yield from steps
    elif sys.stderr.isatty():
        for step in tqdm(steps, name, total, initial=steps.start, unit="step", mininterval=1):
            restart_clock()
            yield step
    else:
        for step in steps:
            _show_if_due(f"{name}: {step:,} of {counted(total, 'step')}")
            yield step


def counting_texts(
    texts: Iterable[Any], total: int | None = None, rows: Callable[[], Iterable[Any]] | None = None
) -> Generator[Any, None, None]:
    """Yields the texts, and shows how many are done. Without a `total`, a bar counts the file's `rows`."""
    if not sys.stderr.isatty():
        restart_clock()
        for done, text in enumerate(texts, 1):
            _show_if_due(f"Texts so far: {done:,}" + (f" of {total:,}" if total else ""))
            yield text
        return
    ended = threading.Event()

    def count() -> None:
        if rows:
            with suppress(AgrError):  # The command's own pass over the file reports the error.
                bar.total = sum(1 for _ in takewhile(lambda _: not ended.is_set(), rows()))

    # Answers come in bursts, so the rate is the mean since the start.
    with tqdm(texts, total=total, unit=" texts", mininterval=1, miniters=1, smoothing=0) as bar:
        thread = threading.Thread(target=count, daemon=True)  # The first answers do not wait for the count.
        thread.start()
        try:
            yield from bar
        finally:
            ended.set()
            thread.join()


@contextmanager
def working(activity: str, announced: bool = True) -> Iterator[None]:
    """Shows progress around long work that has no steps to count, even where logs are hidden."""
    done, start = threading.Event(), time.monotonic()

    def show() -> None:
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            _show_if_due(f"{activity}: {time.monotonic() - start:.0f} s so far")

    if announced:
        log.info("%s.", activity)
    threading.Thread(target=show, daemon=True).start()
    try:
        yield
    finally:
        done.set()
