"""Asks a user's function about texts: in batches, each text once, and with its answers checked."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
from tqdm import tqdm

from agr_jax.core.errors import AgrError

_TEXTS_A_CALL = 1024  # the most texts that the function is given at once
_CHARACTERS_A_CALL = 2**21  # It is called sooner if the waiting texts reach this length in all.
_REMEMBERED_BYTES = 2**25  # the size to which the cache of answers is cut back
_BYTES_AN_ANSWER = 250  # what an entry of that cache is taken to cost, beside its numbers

Asked = str | tuple[str, str]  # a text, or a text and its query
Check = Callable[[list[str], Any], np.ndarray]  # from texts and a model's answer to a row for each text


def _key(asked: Asked) -> bytes:
    joined = asked if isinstance(asked, str) else f"{len(asked[0])} {asked[0]}{asked[1]}"
    return hashlib.blake2b(joined.encode(errors="surrogatepass"), digest_size=16).digest()


class Answers:
    """A user's function with a cache."""

    def __init__(self, function: Callable[[list[Any]], Any], check: Check) -> None:
        self._function, self._check = function, check
        self._known: dict[bytes, np.ndarray] = {}  # by `_key`, least recently used first
        self._shape: tuple[int, ...] = ()  # of the first answer's row
        self._bar: Any = None

    def __call__(self, texts: Iterable[Asked]) -> np.ndarray:
        keys, size = [], 0
        new: dict[bytes, Asked] = {}
        for text in texts:
            keys.append(key := _key(text))
            if key in self._known:
                self._known[key] = self._known.pop(key)
            elif key not in new:
                new[key] = text
                size += len(text) if isinstance(text, str) else sum(map(len, text))
                if len(new) >= _TEXTS_A_CALL or size >= _CHARACTERS_A_CALL:
                    self._ask(new)
                    new, size = {}, 0
        if new:
            self._ask(new)
        return np.array([self._known[key] for key in keys])

    def _ask(self, new: dict[bytes, Asked]) -> None:
        self.remember([*new.values()], self._function([*new.values()]))
        if self._bar is not None:
            self._bar.update(len(new))

    def remember(self, asked: list[Asked], answer: Any) -> np.ndarray:
        """Checks and keeps what the function returned, and gives its rows."""
        rows = self._check([each if isinstance(each, str) else each[0] for each in asked], answer)
        self._shape = self._shape or rows.shape[1:]
        if rows.shape[1:] != self._shape:
            raise AgrError(
                f"The model's number of classes changed from {self._shape[0]} to {rows.shape[1]}. "
                "It must return a column for every class, in the same order each time."
            )
        self._known.update(zip(map(_key, asked), map(np.array, rows), strict=True))
        return rows

    def forget_oldest(self) -> None:
        """Trims the cache. Call it only between searches, since a search needs its earlier answers."""
        each = _BYTES_AN_ANSWER + sum(answer.nbytes for answer in islice(self._known.values(), 1))
        for key in [*islice(self._known, max(0, len(self._known) - _REMEMBERED_BYTES // each))]:
            del self._known[key]

    @contextmanager
    def showing_progress(self, most: int | None = None) -> Iterator[None]:
        """Shows a progress bar after two seconds. In a log file, it is updated only every ten seconds."""
        seconds = 0.5 if sys.stderr.isatty() else 10
        self._bar = tqdm(None, "Asking the model", most, False, unit=" texts", delay=2, mininterval=seconds)
        try:
            yield
        finally:
            self._bar.close()
            self._bar = None
