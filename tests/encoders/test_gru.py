"""Both kernels against linen's GRUCell."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agr_jax.encoders.gru import scan, states
from agr_jax.methods.framework.head import Head

B, T, D, H = 3, 6, 4, 5
LENGTHS = np.array([6, 1, 4])
VALID = (np.arange(T) < LENGTHS[:, None]).astype(np.float32)


@pytest.fixture(scope="module")
def inputs():
    random = np.random.default_rng(0)
    shapes = (2, 3, D, H), (2, 3, H, H), (2, 4, H), (B, T, D)
    return *(random.normal(0, 0.5, shape).astype(np.float32) for shape in shapes), random.random((B, T), "f")


def linen(kernel, recurrent, bias, words, mask):
    def cell(side):
        weights = {
            f"i{gate}": {"kernel": kernel[side, i], "bias": bias[side, i]} for i, gate in enumerate("rzn")
        }
        weights |= {f"h{gate}": {"kernel": recurrent[side, i]} for i, gate in enumerate("rzn")}
        weights["hn"]["bias"] = bias[side, 3]
        return {"cell": weights}

    both = nn.Bidirectional(nn.RNN(nn.GRUCell(H)), nn.RNN(nn.GRUCell(H)))
    params = {"params": {"forward_rnn": cell(0), "backward_rnn": cell(1)}}
    return both.apply(params, words * mask[..., None], seq_lengths=LENGTHS) * VALID[..., None]


def ours(kernel, recurrent, bias, words, mask, dtype=jnp.float32):
    weights = scan.Weights(kernel, recurrent, jnp.repeat(bias[:, :, None], B, axis=2))
    return jnp.concatenate(scan.bidirectional(weights, words, dtype)(mask, VALID), axis=-1).swapaxes(0, 1)


def with_gradients(function, inputs):
    def both(*inputs):
        output, backward = jax.vjp(function, *inputs)
        return output, *backward(jnp.cos(jnp.arange(output.size)).reshape(output.shape))

    with jax.default_matmul_precision("highest"):
        return jax.jit(both)(*inputs)


@pytest.mark.parametrize("cpu_kernel", [True, False])
def test_states_and_gradients_equal_linens(inputs, monkeypatch, cpu_kernel):
    monkeypatch.setattr(scan, "uses_cpu_kernel", lambda dtype: cpu_kernel)
    for found, expected in zip(with_gradients(ours, inputs), with_gradients(linen, inputs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_bfloat16_is_near_float32_and_returns_float32(inputs):
    rough = with_gradients(lambda *inputs: ours(*inputs, jnp.bfloat16), inputs)
    for found, expected in zip(rough, with_gradients(ours, inputs), strict=True):
        assert found.dtype == jnp.float32
        assert 0 < np.abs(found - expected).max() < 0.05


def test_layer_norm_equals_the_automatic_one(inputs):
    expected = with_gradients(lambda x: jax.nn.standardize(x, epsilon=1e-5), inputs[3:4])
    np.testing.assert_allclose(with_gradients(states._standardized, inputs[3:4]), expected, atol=1e-4)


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


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_pooling_equals_layer_norm_then_a_maximum(monkeypatch, backend):
    """Large enough for XLA to fuse the scaling into the maximum, where it may round otherwise."""
    random = np.random.default_rng(0)
    inputs = [random.normal(size=shape).astype(np.float32) for shape in ((2, 16, 64, 16), 32, 32)]
    valid = (np.arange(16) < np.arange(64)[:, None] % 17).astype(np.float32)  # some texts are empty

    def plain(sides, scale, shift):
        features = jax.nn.standardize(jnp.concatenate(sides, axis=-1), epsilon=1e-5) * scale + shift
        best = jnp.where(valid.T[..., None] > 0, features, -jnp.inf).argmax(axis=0, keepdims=True)
        return jnp.take_along_axis(features, best, axis=0)[0] * valid[:, :1]

    def fused(sides, scale, shift):
        return states.States(list(sides), scale, shift).pooled(valid)

    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    for found, expected in zip(with_gradients(fused, inputs), with_gradients(plain, inputs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
