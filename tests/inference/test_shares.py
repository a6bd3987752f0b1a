import numpy as np
import pytest

from agr_jax.core.levels import LEVELS
from agr_jax.inference.shares import ShareTable


@pytest.mark.parametrize(
    ("sparsity", "threshold"), [(0.01, LEVELS), (0.34, 9), (0.45, 9), (0.5, 5), (0.99, 1)]
)
def test_the_threshold_gives_the_nearest_reachable_share(sparsity, threshold):
    # The shares within reach are 0.2, 0.3, 0.65 and 1.
    levels = [np.array([LEVELS] * 4 + [9] * 2), np.array([5] * 7 + [1] * 7), np.zeros(0, int)]
    assert ShareTable.empty().with_more(levels[:1]).with_more(levels[1:]).threshold(sparsity) == threshold


def test_thinning_moves_no_share_by_more_than_a_twentieth_of_a_percent():
    levels = np.random.default_rng(0).integers(LEVELS, size=50_000)
    thinned = ShareTable.empty().with_more([levels]).thinned()
    assert len(thinned.shares) < 5000
    for sparsity in (0.0123, 0.2, 0.777):
        assert np.mean(levels >= thinned.threshold(sparsity)) == pytest.approx(sparsity, abs=5e-4)


def test_no_text_still_gives_a_threshold():
    assert ShareTable.empty().with_more([]).threshold(0.2) == LEVELS
