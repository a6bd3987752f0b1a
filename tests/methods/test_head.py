import jax
import numpy as np
import pytest

from agr_jax.methods.framework.head import Head


def test_dropout_has_its_rate_and_keeps_the_mean():
    kept = Head(7, 1, dropout=0.2)._kept(jax.random.key(0), (10_000, 7))
    assert np.mean(kept == 0) == pytest.approx(0.2, abs=0.01)
    assert np.mean(kept) == pytest.approx(1, abs=0.01)


def test_dropout_treats_features_and_tokens_independently():
    kept = Head(50, 1, dropout=0.2)._kept(jax.random.key(0), (2000, 10, 50))
    between_features = np.corrcoef(kept.reshape(-1, 50).T)[np.triu_indices(50, 1)]
    between_tokens = np.corrcoef(kept.swapaxes(0, 1).reshape(10, -1))[np.triu_indices(10, 1)]
    assert np.abs(between_features).mean() < 0.01
    assert np.abs(between_tokens).max() < 0.02
