"""Turns Ctrl-C and SIGTERM into an exception that lets files be tidied, or a request to save and stop."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# These signals end a process at once. SIGHUP comes when its terminal closes, and Windows has none.
_ENDING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
# A swallowed signal is sent again after this long, once the callback has ended.
_SECONDS_TO_SEND_AGAIN = 0.05


class Interrupted(KeyboardInterrupt):
    """The work stopped on a signal. The default message is for training, which has saved."""

    def __init__(self, number: int, remedy: str = " Run the same command to resume.") -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.{remedy}")
        self.number = number


@contextmanager
def _handled(numbers: Iterable[int], handle: Callable[[int, Any], None]) -> Iterator[None]:
    numbers = numbers if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def raising_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP raise as Ctrl-C does, so that each `finally` removes what is half written."""

    def handle(number: int, frame: Any) -> None:
        raise Interrupted(number, remedy="")

    def send_again(lost: Any) -> None:
        """Sends a swallowed signal again. JAX's garbage collection callback can swallow its exception."""
        if not isinstance(lost.exc_value, KeyboardInterrupt):
            before(lost)
        elif threading.current_thread() is threading.main_thread():
            number = getattr(lost.exc_value, "number", signal.SIGINT)
            threading.Timer(_SECONDS_TO_SEND_AGAIN, os.kill, (os.getpid(), number)).start()

    before, sys.unraisablehook = sys.unraisablehook, send_again
    try:
        with _handled([each for each in _ENDING if signal.getsignal(each) == signal.SIG_DFL], handle):
            yield
    finally:
        if sys.unraisablehook is send_again:  # A hook that the command has set since must stay.
            sys.unraisablehook = before


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yields a list that gains the number of each signal. A second Ctrl-C stops at once, without saving."""
    received: list[int] = []

    def handle(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise Interrupted(number)
        received.append(number)

    with _handled((signal.SIGINT, signal.SIGTERM), handle):
        yield received
