import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agr_jax.core.packing import BatchShape, batch_size_for, batched, packed, token_slots


def test_the_largest_text_that_fits_comes_next():
    sizes = np.array([2, 5, 3, 4, 1])
    assert packed(sizes, 7, gap=0) == [[1, 0], [3, 2], [4]]
    assert packed(sizes, 7, gap=1) == [[1, 4], [3, 0], [2]]
    ((_, lanes),) = batched(sizes, [BatchShape(lanes=2, width=99, most=3)], gap=0)
    assert lanes == [[1, 3, 2], [0, 4]]
    with pytest.raises(ValueError, match="A text of 5 does not fit"):
        packed(sizes, 4, gap=0)


@given(st.lists(st.integers(0, 9), max_size=30), st.integers(0, 1))
def test_each_text_lies_in_one_lane_that_has_room(sizes, gap):
    lanes = packed(np.array(sizes, int), 9, gap)
    assert sorted(text for lane in lanes for text in lane) == [*range(len(sizes))]
    assert all(sum(sizes[text] + gap for text in lane) - gap <= 9 for lane in lanes)


def test_a_batch_has_the_cheapest_shape_that_takes_its_longest_text():
    wide, narrow = BatchShape(2, 8, 8, cost=20), BatchShape(2, 4, 4, cost=8)
    sizes = np.array([7, 4, 4, 4, 4, 1, 4, 4])
    assert [*batched(sizes, [wide, narrow], gap=0)] == [
        (wide, [[0, 5], [1, 2]]),
        (narrow, [[3], [4]]),
        (narrow, [[6], [7]]),
    ]
    # The narrow shape saves 4 here, which is too little to pay for compiling it.
    assert [shape for shape, _ in batched(sizes, [wide, narrow._replace(first_cost=5)], gap=0)] == [
        wide,
        wide,
    ]


def test_slots_name_their_tokens_and_leave_a_gap():
    slots = token_slots([[2, 0], [1]], np.array([1, 4, 2]), 3, 4)
    assert slots.tolist() == [[8, 9, -1, 0], [4, 5, 6, 7], [-1] * 4]


def test_a_few_lanes_get_a_small_batch():
    assert [batch_size_for(count, [1, 4, 16]) for count in (1, 2, 3, 8, 9, 900)] == [1, 1, 4, 4, 16, 16]
