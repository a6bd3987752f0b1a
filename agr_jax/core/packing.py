"""Lays texts end to end in lanes of one width, so that an encoder reads almost no padding."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

GAP = 1  # slots between the texts of a Batch's lane. A GRU forgets the text before at such a slot.

Lanes = Sequence[Sequence[int]]  # for each lane, the texts that lie in it, in order


def packed(sizes: np.ndarray, width: int, gap: int, most: int | None = None) -> list[list[int]]:
    """Fills one lane after another, always with the largest text that still fits.

    Neighbours have `gap` empty slots between them, and a lane has `most` texts at most.
    """
    waiting = defaultdict(list)
    for text, size in reversed([*enumerate(sizes.tolist())]):
        waiting[size].append(text)
    left, lanes = sorted(waiting), []
    if left and left[-1] > width:
        raise ValueError(f"A text of {left[-1]} does not fit in a lane of {width}.")
    while left:
        lane: list[int] = []
        room = width
        while len(lane) != most and (fitting := bisect_right(left, room)):
            size = left[fitting - 1]
            lane.append(waiting[size].pop())
            room -= size + gap
            if not waiting[size]:
                del left[fitting - 1]
        lanes.append(lane)
    return lanes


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
