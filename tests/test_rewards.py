"""Eq. 5 and 7 against numbers worked out by hand."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agr_jax import AgrError, rewards

FULL, BEFORE = jnp.log(jnp.array([0.2, 0.8])), jnp.log(jnp.array([0.5, 0.5]))


@pytest.mark.parametrize(
    ("after", "target", "attribution", "bonus"),
    [
        ([0.25, 0.75], 1, 0.8 * math.log(1.5), 1),
        ([0.75, 0.25], 1, 0.8 * math.log(0.5), -1),
        ([0.75, 0.25], 0, 0.2 * math.log(1.5), 1),
    ],
)
def test_attribution_and_reward(after, target, attribution, bonus):
    arguments = FULL + 3, BEFORE - 7, jnp.log(jnp.array(after)), target
    assert rewards.causal_attribution(*arguments) == pytest.approx(attribution, abs=1e-6)
    assert rewards.causal_reward(*arguments) == pytest.approx(attribution + bonus, abs=1e-6)


def test_leading_axes_broadcast_and_equal_vmap():
    full, before, after = np.random.default_rng(0).normal(size=(3, 4, 5, 3)).astype(np.float32)
    target = full.argmax(-1)
    direct = rewards.causal_reward(full, before, after, target)
    mapped = jax.vmap(jax.vmap(rewards.causal_reward))(full, before, after, target)
    np.testing.assert_allclose(direct, mapped, atol=1e-6)
    shared = rewards.causal_reward(full[:, :1], before[:, :1], after, target[:, :1])
    np.testing.assert_allclose(shared[:, 0], direct[:, 0], atol=1e-6)
    assert shared.shape == (4, 5)


def test_the_gradient_is_the_weight_times_one_hot_less_softmax():
    gradient = jax.grad(rewards.causal_reward, 2)(FULL, BEFORE, jnp.log(jnp.array([0.25, 0.75])), 1)
    np.testing.assert_allclose(gradient, [-0.2, 0.2], atol=1e-6)


def test_huge_logits_stay_finite():
    sure = jnp.array([-1e4, 1e4])
    value, gradients = jax.value_and_grad(rewards.causal_attribution, (0, 1, 2))(sure, -sure, sure, 1)
    assert value == 2e4
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("target", [-1, 2])
def test_a_target_out_of_range_is_nan_not_another_class(target):
    assert np.isnan(rewards.causal_reward(FULL, BEFORE, FULL, target))


def test_bfloat16_logits_give_float32_rewards():
    logits = FULL.astype(jnp.bfloat16)
    assert rewards.causal_reward(logits, logits, logits, 1).dtype == jnp.float32


@pytest.mark.parametrize("function", [rewards.causal_attribution, rewards.causal_reward])
@pytest.mark.parametrize("shape", [(3, 1), (1,), ()])
def test_logits_of_a_single_class_are_refused_with_the_remedy(function, shape):
    logits = jnp.ones(shape)
    with pytest.raises(AgrError, match=r"single class.*concatenate"):
        function(logits, logits, logits, 0)


def test_a_boolean_target_is_class_0_or_1():
    logits = [jnp.eye(2)] * 3
    assert rewards.causal_reward(*logits, jnp.array([False, False])).tolist() == [1, -1]
