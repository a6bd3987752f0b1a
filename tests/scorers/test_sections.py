from itertools import pairwise, product

import numpy as np
import pytest

from agr_jax.scorers.sections import _marginals


def test_the_marginals_are_those_of_every_path_summed():
    random = np.random.default_rng(0)
    claims, entering, order = random.normal(size=(6, 3)), random.random((6, 3)), random.random((3, 3))
    expected = np.zeros((6, 3))
    for path in product(range(3), repeat=4):  # the last two tokens are padding
        switches = [order[i, j] * entering[t, j] for t, (i, j) in enumerate(pairwise(path), 1) if i != j]
        expected[range(4), path] += np.exp(claims[range(4), path].sum()) * np.prod(switches)
    entering[0] = 0  # or the state before the text would count too
    found = _marginals(claims[None], entering[None], order, np.float32([[1, 1, 1, 1, 0, 0]]))
    assert found[0] == pytest.approx(expected / expected[0].sum(), abs=1e-5)
