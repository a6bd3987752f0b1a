"""How requests share a model. Each waits in a lane for its size, whose thread reads like ones together."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.protocol import Documents, Masks, Scorer

# Costs are in bytes to read. Tokens would not do, since one long word can be thousands of a model's pieces.
MOST_WAITING = 5_000_000  # A lane holds this much at most, about half a minute's work on two cores.
_A_BATCH = 100_000  # A larger batch would be no faster, and its first request would wait longer.
_A_TEXT = 100  # Even an empty text costs this much.
_FIRST_LANE = 10_000  # The first lane takes requests up to this cost: a paragraph to explain, or 100 texts.
_MOMENT = 0.02  # After a batch, a lane waits at most this many seconds for its clients to ask again.
_CHARACTERS_A_TURN = 50_000  # A turn holds hundreds of short texts, and still ends soon.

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


class _Lane:
    """A queue with a thread. A batch forms while the last one runs, and for a moment after it."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "model")
        self._waiting: list[_Request] = []
        self._cost = self._expected = 0
        self._are_back = asyncio.Event()
        self._working: asyncio.Task[None] | None = None

    @property
    def is_working(self) -> bool:
        return not (self._working is None or self._working.done())

    async def answer(self, kind: Hashable, work: Work, documents: Sequence[Document], cost: int) -> list[Any]:
        if self._waiting and self._cost + cost > MOST_WAITING:
            raise Busy
        request = _Request(kind, work, documents, cost, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._cost += cost
        if len(self._waiting) >= self._expected:
            self._are_back.set()
        if not self.is_working:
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


class Lanes:
    """Lanes whose limits on cost rise tenfold, so that no request waits behind a far larger one."""

    def __init__(self) -> None:
        self._lanes: dict[int, _Lane] = defaultdict(_Lane)

    @property
    def is_working(self) -> bool:
        return any(lane.is_working for lane in self._lanes.values())

    async def answer(
        self, kind: Hashable, work: Work, documents: Sequence[Document], readings: int
    ) -> list[Any]:
        """`readings` is about how often the work reads each text."""
        texts = (each.text + (each.query or "") for each in documents)
        cost = readings * sum(len(text.encode(errors="surrogatepass")) + _A_TEXT for text in texts)
        lane = math.ceil(math.log10(max(cost / _FIRST_LANE, 1)))
        return await self._lanes[lane].answer(kind, work, documents, cost)


class InTurns:
    """A scorer that asks another from one thread, since users' code need not be safe on several.

    A large call is cut into turns, so that the calls of other requests come between them.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._thread = scorer, ThreadPoolExecutor(1, "classifier")

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        turns = np.cumsum([len(each.text) for each in documents]) // _CHARACTERS_A_TURN
        found = []
        for rows in np.split(np.arange(len(turns)), np.flatnonzero(np.diff(turns)) + 1):
            asked = documents.take(rows), [masks[row] for row in rows]
            found.append(self._thread.submit(self._scorer, *asked).result())
        return np.concatenate(found)
