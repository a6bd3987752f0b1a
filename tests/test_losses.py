import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agr_jax import losses
from agr_jax.core import sampling

MASK = jnp.array([[1.0, 1, 0, 1], [0, 1, 1, 1]])
VALID = jnp.array([[1.0, 1, 1, 1], [1, 1, 0, 0]])


def test_omega_counts_real_tokens_only():
    assert losses.sparsity_penalty(MASK, VALID, 0.5) == pytest.approx(4 / 6 - 0.5)
    assert losses.sparsity_penalty(MASK, VALID, 0.9) == pytest.approx(0.9 - 4 / 6)
    assert losses.continuity_penalty(MASK, VALID) == pytest.approx(3 / 4)


@pytest.mark.parametrize("dtype", [bool, np.uint8, int])
def test_a_mask_of_booleans_or_whole_numbers_counts_as_one_of_floats(dtype):
    mask, valid = np.array(MASK, dtype), np.array(VALID, dtype)
    assert losses.continuity_penalty(mask, valid) == pytest.approx(3 / 4)
    assert losses.sparsity_penalty(mask, valid, 0.5) == pytest.approx(4 / 6 - 0.5)
    assert losses.reinforce_loss(-VALID, mask) == pytest.approx(4 / 8)
    np.testing.assert_allclose(losses.leave_one_out_advantage(mask[0]), [1 / 3, 1 / 3, -1, 1 / 3], 1e-6)


def test_equal_neighbours_are_not_pushed_apart():
    assert not jax.grad(losses.continuity_penalty)(jnp.ones(4), jnp.ones(4)).any()


def test_one_token_and_no_token():
    assert losses.continuity_penalty(jnp.ones(1), jnp.ones(1)) == 0
    assert losses.sparsity_penalty(jnp.ones(3), jnp.zeros(3), 0.25) == 0.25


def test_leave_one_out_advantage():
    np.testing.assert_allclose(losses.leave_one_out_advantage(jnp.array([1.0, 2, 6])), [-3, -1.5, 4.5])
    assert losses.leave_one_out_advantage(jnp.array([2.0])) == 2


def test_reinforce_by_hand_and_without_gradient_to_the_reward():
    arguments = jnp.array([-1.0, -2]), jnp.array([3.0, -1])
    assert losses.reinforce_loss(*arguments) == 0.5
    assert not jax.grad(losses.reinforce_loss, 1)(*arguments).any()


@pytest.mark.parametrize("baseline", [lambda reward: reward, losses.leave_one_out_advantage])
def test_the_expected_reinforce_gradient_is_the_exact_one(baseline):
    scores, reward = jnp.array([0.3, -1.0, 0.8]), jnp.array([2.0, -1.0, 0.5])
    exact = jax.grad(lambda scores: -jax.nn.softmax(scores) @ reward)(scores)

    def loss(scores, draws):
        return losses.reinforce_loss(jax.nn.log_softmax(scores)[draws], baseline(reward[draws]))

    pairs = jnp.array(list(itertools.product(range(3), repeat=2)))
    chances = jax.nn.softmax(scores)[pairs].prod(axis=1)
    np.testing.assert_allclose(chances @ jax.vmap(jax.grad(loss), (None, 0))(scores, pairs), exact, atol=1e-6)


def test_actions_follow_the_softmax_over_the_allowed_candidates():
    scores, allowed = jnp.log(jnp.array([[1.0, 100, 3]])), jnp.array([[1.0, 0, 1]])
    actions, log_policy = sampling.draw_actions(jax.random.key(0), scores, allowed, 20_000)
    np.testing.assert_allclose(np.bincount(actions[0]) / 20_000, [0.25, 0, 0.75], atol=0.015)
    np.testing.assert_allclose(np.exp(log_policy), np.where(actions == 0, 0.25, 0.75), atol=1e-6)
