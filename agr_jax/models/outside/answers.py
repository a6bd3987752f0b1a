"""Asks a user's function about strings: in batches, each string once, and with its answers checked."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
from tqdm import tqdm

from agr_jax.core.errors import AgrError
from agr_jax.core.wording import counted

_TEXTS_A_CALL = 1024  # the most texts that the function is given at once
_CHARACTERS_A_CALL = 2**21  # It is called sooner if the waiting texts reach this length in all.
_REMEMBERED_BYTES = 2**25  # the size to which the cache of answers is cut back
_BYTES_AN_ANSWER = 250  # what an entry of that cache is taken to cost, beside its numbers
_LEAST_LOG = np.log(1e-9)  # Log-probabilities below this are compressed, so that 0 has a moderate one.
_LOWEST_LOG = -1e4  # A language model's log-probability is clipped here, so that it is finite.
_ROUNDING = 0.02  # A row of probabilities may miss a sum of 1 by this much.


class Answers:
    """A user's function with a cache. `check` turns the strings and its output into a row for each."""

    def __init__(
        self, function: Callable[[list[str]], Any], check: Callable[[list[str], Any], np.ndarray]
    ) -> None:
        self._function, self._check = function, check
        self._known: dict[bytes, np.ndarray] = {}  # by the string's hash, least recently used first
        self._bar: Any = None

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        keys, size = [], 0
        new: dict[bytes, str] = {}
        for text in texts:
            keys.append(key := hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest())
            if key in self._known:
                self._known[key] = self._known.pop(key)
            elif key not in new:
                new[key], size = text, size + len(text)
                if len(new) >= _TEXTS_A_CALL or size >= _CHARACTERS_A_CALL:
                    self._ask(new)
                    new, size = {}, 0
        if new:
            self._ask(new)
        return np.array([self._known[key] for key in keys])

    def _ask(self, new: dict[bytes, str]) -> None:
        found = self._function([*new.values()])
        self._known.update(zip(new, map(np.array, self._check([*new.values()], found)), strict=True))
        if self._bar is not None:
            self._bar.update(len(new))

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


def _numbers(texts: list[str], answer: Any, axes: int, remedy: str) -> np.ndarray:
    try:
        found = np.array(answer.tolist() if hasattr(answer, "detach") else answer, np.float64)
    except (TypeError, ValueError):
        found = None
    if found is None or answer is None:
        raise AgrError(f"The model returned {answer!r:.80}, which is not an array of numbers. {remedy}")
    if found.ndim != axes or len(found) != len(texts) or found.shape[1:] in ((0,), (1,)):
        asked = counted(len(texts), "text")
        raise AgrError(f"The model returned the shape {[*found.shape]} for {asked}. {remedy}")
    _refuse(texts, found, np.isnan(found), "NaN is no probability. Mend the model for such texts.")
    return found


def _refuse(texts: list[str], found: np.ndarray, is_bad: np.ndarray, cause: str) -> None:
    for row in np.nonzero(is_bad)[0][:1]:
        text = f"{texts[row]!r:.60}" if texts[row] else "the empty text, which a search asks about"
        raise AgrError(f"The model returned {found[row].round(3).tolist()!s:.80} for {text}. {cause}")


class Probabilities:
    """The `check` for a classifier. It validates the probabilities, and returns their logarithms."""

    def __init__(self) -> None:
        self._classes = 0

    def __call__(self, texts: list[str], answer: Any) -> np.ndarray:
        remedy = "It must return [N, C] probabilities, with a column for each of two or more classes."
        found = _numbers(texts, answer, 2, remedy)
        self._classes = self._classes or found.shape[1]
        if found.shape[1] != self._classes:
            raise AgrError(
                f"The model's number of classes changed from {self._classes} to {found.shape[1]}. "
                "It must return a column for every class, in the same order each time."
            )
        is_outside = (found < -1e-6) | (found > 1 + 1e-6)
        _refuse(texts, found, is_outside, "Those are not probabilities. If they are logits, apply a softmax.")
        cause = (
            "Those probabilities do not sum to 1. If they are logits, apply a softmax. "
            "For one label of multi-label data, return [1 - p, p]."
        )
        _refuse(texts, found, np.abs(found.sum(axis=1) - 1) > _ROUNDING, cause)
        logs = np.log(found.clip(np.finfo(float).tiny))
        return logs.clip(_LEAST_LOG) - np.log1p((_LEAST_LOG - logs).clip(0))  # type: ignore[no-any-return]


def log_probabilities(texts: list[str], answer: Any) -> np.ndarray:
    """The `check` for a language model, which must return one log-probability for each context."""
    found = _numbers(texts, answer, 1, "It must return the answer's log-probability under each context.")
    _refuse(texts, found, found > 1e-4, "A log-probability is never above 0. Take the log of a probability.")
    return found.clip(_LOWEST_LOG, 0)
