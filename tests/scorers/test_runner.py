import pytest

from agr_jax.scorers.runner import batch_sizes


@pytest.mark.parametrize(
    ("texts", "sizes"), [(1, [1]), (2, [2]), (3, [16]), (100, [128]), (1024, [1024]), (2050, [1024, 1024, 2])]
)
def test_on_an_accelerator_few_texts_get_a_small_batch(texts, sizes):
    assert [*batch_sizes(texts, 64, on_cpu=False, skips=True)] == sizes


def test_a_cpu_has_one_size_for_each_width():
    assert [*batch_sizes(65, 64, on_cpu=True, skips=False)] == [64, 64]
