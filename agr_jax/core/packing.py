"""Lays texts end to end in lanes of one width, so that an encoder reads almost no padding."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

GAP = 1  # slots between the texts of a Batch's lane. A GRU forgets the text before at such a slot.

Lanes = Sequence[Sequence[int]]  # for each lane, the texts that lie in it, in order


class BatchShape(NamedTuple):
    lanes: int
    width: int
    most: int  # texts in a lane
    cost: float = 1.0  # of reading such a batch, counted in slots
    first_cost: float = 0.0  # of compiling it, likewise


def _filled(waiting: Counter[int], shape: BatchShape, gap: int) -> list[list[int]]:
    """The sizes in each lane. One lane after another takes the largest waiting size that still fits."""
    waiting, left = waiting.copy(), sorted(waiting)
    lanes: list[list[int]] = []
    while left and len(lanes) < shape.lanes:
        lanes.append([])
        room = shape.width
        while len(lanes[-1]) < shape.most and (fitting := bisect_right(left, room)):
            size = left[fitting - 1]
            lanes[-1].append(size)
            room -= size + gap
            waiting[size] -= 1
            if not waiting[size]:
                del left[fitting - 1]
    return lanes


def batched(sizes: np.ndarray, shapes: Iterable[BatchShape], gap: int) -> Iterator[tuple[BatchShape, Lanes]]:
    """Lays texts in batches, from the longest down. Each has the shape in which its tokens cost the least.

    Neighbours have `gap` empty slots between them.
    """
    texts = defaultdict(list)
    for text, size in reversed([*enumerate(sizes.tolist())]):
        texts[size].append(text)
    waiting, left, used = Counter(sizes.tolist()), int(np.sum(sizes + gap)), set()
    # The best shapes come first, so that a full batch soon rules out the others.
    shapes = sorted(shapes, key=lambda shape: shape.cost / (shape.lanes * shape.width))
    while waiting:
        least, chosen, longest = np.inf, None, max(waiting)
        for shape in shapes:
            first_use = shape.first_cost * (shape not in used)
            if_full = first_use + shape.cost * left / (shape.lanes * (shape.width + gap))
            if shape.width >= longest and if_full < least:
                lanes = _filled(waiting, shape, gap)
                taken = sum(sum(lane) + gap * len(lane) for lane in lanes)
                if (cost := first_use + shape.cost * left / max(taken, 1)) < least:
                    least, chosen = cost, (shape, lanes, taken)
        if chosen is None:
            raise ValueError(f"A text of {longest} does not fit in any lane.")
        shape, lanes, taken = chosen
        used.add(shape)
        waiting -= Counter(size for lane in lanes for size in lane)
        left -= taken
        yield shape, [[texts[size].pop() for size in lane] for lane in lanes]


def packed(sizes: np.ndarray, width: int, gap: int) -> Lanes:
    """All the texts in lanes of one width."""
    unlimited = BatchShape(len(sizes) + 1, width, len(sizes))
    return [lane for _, lanes in batched(sizes, [unlimited], gap) for lane in lanes]


def starts_of(lanes: Lanes, sizes: np.ndarray, width: int) -> np.ndarray:
    """The slot at which each text begins, counted through all lanes. The texts are taken lane by lane."""
    counts = [*map(len, lanes)]
    lane = np.repeat(np.arange(len(lanes)), counts)
    before = np.cumsum(sizes) - sizes
    return lane * width + before - before[np.searchsorted(lane, lane)]


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The numbers from each start on, as many as its size, end to end."""
    return np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)


def batch_size_for(count: int, sizes: Sequence[int]) -> int:
    """The least of the rising `sizes` that takes `count` rows in two batches, or else the largest."""
    return next((size for size in sizes if count <= 2 * size), sizes[-1])


def token_slots(lanes: Lanes, extents: np.ndarray, count: int, width: int, steps: int = 0) -> np.ndarray:
    """`Batch.lanes` for `count` lanes of `steps` slots, by default as many as the batch is wide.

    `lanes` name rows of the batch, and `extents` has the tokens of each row.
    """
    steps = steps or width
    rows = np.array([row for lane in lanes for row in lane], int)
    slots = np.full(count * steps, -1, np.int32)
    starts = starts_of(lanes, extents[rows] + GAP, steps)
    slots[ranges(starts, extents[rows])] = ranges(rows * width, extents[rows])
    return slots.reshape(count, steps)
