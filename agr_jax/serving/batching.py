"""One thread reads for all requests, and takes those that wait for the same thing together."""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from agr_jax.core.documents import Document

# In tokens to read. A text counts for a few more than it has, and an explanation for several readings.
MOST_WAITING, _A_BATCH, _A_TEXT = 1_000_000, 20_000, 20
_MOMENT = 0.02  # seconds

Work = Callable[[Sequence[Document]], list[Any]]


class Busy(Exception):
    """The queue is full."""


class _Request(NamedTuple):
    kind: Hashable  # equal for those that one call may serve
    work: Work
    documents: Sequence[Document]
    cost: int
    answer: asyncio.Future[list[Any]]


def _outcomes(batch: Sequence[_Request]) -> list[list[Any] | Exception]:
    try:
        found = iter(batch[0].work([document for each in batch for document in each.documents]))
        return [[next(found) for _ in each.documents] for each in batch]
    except Exception as error:  # one request's bad text must not fail its neighbours
        return [error] if len(batch) == 1 else [_outcomes([each])[0] for each in batch]


class Batcher:
    """A batch forms while the last is read, and for a moment after, since its clients often come back."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "model")
        self._waiting: list[_Request] = []
        self._cost = self._expected = 0
        self._are_back = asyncio.Event()
        self._working: asyncio.Task[None] | None = None

    async def answer(
        self, kind: Hashable, work: Work, documents: Sequence[Document], readings: int
    ) -> list[Any]:
        cost = readings * sum(len(each.tokens) + _A_TEXT for each in documents)
        if self._waiting and self._cost + cost > MOST_WAITING:
            raise Busy
        request = _Request(kind, work, documents, cost, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._cost += cost
        if len(self._waiting) >= self._expected:
            self._are_back.set()
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await request.answer

    def _next_batch(self) -> list[_Request]:
        first, *others = self._waiting
        batch, cost, self._waiting = [first], first.cost, []
        for each in others:
            fits = each.kind == first.kind and cost + each.cost <= _A_BATCH
            (batch if fits else self._waiting).append(each)
            cost += fits * each.cost
        self._cost -= cost
        return batch

    async def _work(self) -> None:
        while self._waiting:
            batch, start = self._next_batch(), time.monotonic()
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, _outcomes, batch)
            for (*_, answer), outcome in zip(batch, outcomes, strict=True):
                if answer.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    answer.set_exception(outcome)
                else:
                    answer.set_result(outcome)
            self._expected = len(self._waiting) + len(batch)
            self._are_back.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._are_back.wait(), min((time.monotonic() - start) / 2, _MOMENT))
