"""How the default model's encoder groups its work. None of it may change a text's vector."""

from dataclasses import replace

import numpy as np
import pytest

from agr_jax.core.packing import batched
from agr_jax.models.default import encoder
from agr_jax.models.default.passages import Passage
from agr_jax.models.default.pieces import Encoded


def batches_of(sizes):
    passages = [Passage(row, np.arange(size), np.ones(size, int), (), ()) for row, size in enumerate(sizes)]
    return [*encoder._batches(passages, encoder.batch_shapes(256))]


def test_long_passages_waste_few_slots_and_never_overlap():
    sizes = np.random.default_rng(0).integers(129, 257, 200)
    batches = batches_of(sizes)
    assert sorted(each.row for batch in batches for each in batch.passages) == [*range(200)]
    assert sizes.sum() / sum(np.prod(batch.shape) for batch in batches) > 0.9
    for passages, starts, (count, width) in batches:
        assert len({*starts // width}) == len(passages) <= count
        assert all(start % width + each.size <= width for each, start in zip(passages, starts, strict=True))


@pytest.mark.parametrize(("rows", "counts"), [(1, [1]), (5, [4, 1]), (12, [12]), (33, [16, 16, 1])])
def test_the_last_rows_get_a_small_batch(rows, counts):
    assert [batch.shape for batch in batches_of([60] * rows)] == [(count, 64) for count in counts]


@pytest.mark.parametrize("window", [16, 64, 128, 256, 512])
def test_texts_that_fill_a_shape_get_it_so_that_a_server_can_compile_each_ahead(window):
    shapes = encoder.batch_shapes(window)
    assert max(shape.width for shape in shapes) == max(window, 64)
    for shape in shapes:
        (chosen, _), *more = batched(np.full(shape.lanes, shape.width), shapes, gap=0)
        assert (chosen, more) == (shape, [])


def test_a_word_is_read_once_and_keeps_its_vector(model, monkeypatch):
    reader = replace(model._explainer.scorer.parts["head"].encoder)
    texts = Encoded([np.array(ids, np.int32) for ids in ([7], [7, 8, 9, 10], [], [8, 9])], None)
    first, read, laid = reader.sums(texts), [], encoder.laid
    expected = first.copy()
    first[:] = 0
    monkeypatch.setattr(
        encoder, "laid", lambda passages, *rest: read.extend(passages) or laid(passages, *rest)
    )
    np.testing.assert_allclose(reader.sums(texts), expected, atol=1e-5)
    assert [each.ids.tolist() for each in read] == [[7, 8, 9, 10]]
