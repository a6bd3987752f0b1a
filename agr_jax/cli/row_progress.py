"""Shows how many texts a command has answered: a bar on a terminal, and a line now and then in a log."""

import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import Any

from tqdm import tqdm

from agr_jax.core import progress
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import Source
from agr_jax.data.formats.tables import Notes


def shown(
    rows: Iterable[Any], total: int | None = None, source: Source | None = None
) -> Generator[Any, None, None]:
    """Yields the rows. If no `total` is given, the bar finds it by counting the source's."""
    if sys.stderr.isatty():
        # Answers come in bursts, so the rate is the mean since the start.
        bar = tqdm(rows, total=total, unit=" texts", mininterval=1, miniters=1, smoothing=0)
        with bar, _counting(source, bar):
            yield from bar
        return
    progress.restart_clock()
    for done, row in enumerate(rows, 1):
        progress._show_if_due(f"Texts so far: {done:,}" + (f" of {total:,}" if total else ""))
        yield row


@contextmanager
def _counting(source: Source | None, bar: Any) -> Iterator[None]:
    """Counts the rows on a thread, so that the first answers of a huge file do not wait for that."""
    ended = threading.Event()

    def count() -> None:
        if source and source.table:
            with suppress(AgrError):  # The command's own pass over the file reports the error.
                rows = source.table.read(Notes(source.path), ())
                bar.total = sum(1 for _ in takewhile(lambda _: not ended.is_set(), rows))

    thread = threading.Thread(target=count, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
