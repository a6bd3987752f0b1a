"""What makes AGR itself: that the causal reward guides the generator, and what each term may move."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agr_jax import rewards
from agr_jax.core import sampling, spans
from agr_jax.core.spans import span_means
from agr_jax.methods import agent, agr, backbone
from agr_jax.methods.framework.policy import Policy, SizedPolicy

GENERATOR, PREDICTOR = {"encoder", "selector"}, {"encoder", "head"}


def gradients(run, *terms):
    def total(params):
        found = agr.loss(run.model(params=params)).terms
        return sum(found[term] for term in terms or found)

    return jax.grad(total)({group: run.start.params[group] for group in run.stages[-1].phases[0].updates})


def reached(run, term):
    return {group for group, tree in gradients(run, term).items() if any(map(np.any, jax.tree.leaves(tree)))}


@pytest.fixture(scope="module")
def default(specimen):
    return specimen("agr", span_length=3)


@pytest.mark.parametrize(
    ("term", "groups"),
    [
        ("task_loss", GENERATOR | PREDICTOR),
        ("sparsity_loss", GENERATOR),
        ("continuity_loss", GENERATOR),
        ("agent_loss", GENERATOR),
        ("teaching_loss", GENERATOR),
        ("policy_loss", {"policy"}),
    ],
)
def test_the_groups_that_each_term_reaches(default, term, groups):
    assert reached(default, term) == groups


def test_the_agent_never_moves_after_pretraining(default):
    assert default.start.frozen.keys() == set(agent.GROUPS)
    jax.tree.map(np.testing.assert_array_equal, default.after(2)[0].frozen, default.start.frozen)


def test_the_step_logs_the_sum_of_eq_14(default):
    logged = jax.device_get(default.after(1)[1])
    assert logged["loss"] == pytest.approx(sum(v for k, v in logged.items() if k.endswith("_loss")), abs=1e-5)
    assert np.isfinite(logged["reward"])


def test_the_causal_attribution_changes_the_generators_gradient(default, specimen):
    without = specimen("agr", span_length=3, ablation="causal")
    ours, theirs = (gradients(run)["selector"]["output"]["kernel"] for run in (default, without))
    assert np.abs(ours - theirs).max() > 1e-4


def test_a_span_that_hurts_the_agent_is_never_taught():
    """The three spans of one text: helps and leads, hurts but leads, helps but trails."""
    drawn, helped = jnp.repeat(jnp.eye(3), 2, axis=1)[None], jnp.array([[True, False, True]])
    guidance = agr.Guidance(drawn, None, None, None, helped=helped)
    value, gradient = jax.value_and_grad(agr.teaching_loss)(
        jnp.zeros((1, 6)), guidance, jnp.array([[0.6, 2.0, -1.0]])
    )
    assert value == pytest.approx(0.6 * np.log(2) / 3)
    np.testing.assert_allclose(gradient, [[-0.05, -0.05, 0, 0, 0, 0]], atol=1e-7)


def taught(run, reward):
    """The guidance from a fixed Z, and whether the teaching term raises the logits of each [B, K] span."""
    model, valid = run.model(), run.batch.valid
    guidance = agr.trace(model, jnp.asarray(valid * (np.arange(12) % 4 == 1)), reward)

    def teaching(logits):
        return agr.guidance_terms(agr.AgrSettings.of(run.config), logits, guidance)["teaching_loss"]

    raised = jax.grad(teaching)(jnp.zeros_like(valid)) < 0
    return guidance, np.all(raised[:, None] | (guidance.spans == 0), axis=-1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("offset", [0, 5])
def test_a_custom_reward_alone_decides_which_spans_are_taught(default, sign, offset):
    guidance, found = taught(default, lambda *logits: offset + sign * rewards.causal_attribution(*logits))
    gain = sign * guidance.attribution
    leads, trails = gain > gain[:, ::-1], gain < gain[:, ::-1]
    assert (leads & (gain > 0)).any()
    np.testing.assert_array_equal(found[leads], gain[leads] > 0)
    assert not found[trails].any()


def test_a_custom_reward_need_not_be_defined_for_adding_nothing(default):
    def sign_of_harm(*logits):
        attribution = rewards.causal_attribution(*logits)
        return -attribution / jnp.abs(attribution)

    guidance, _ = taught(default, sign_of_harm)
    assert guidance.helped.all()


def test_a_pickled_agr_keeps_the_built_in_reward(specimen):
    run = specimen("agr", span_length=3, ablation="causal")
    guidance = pickle.loads(pickle.dumps(agr.make_agr("copy"))).trace(run.model(), 0 * run.batch.valid)
    assert np.isin(guidance.reward, [-1, 1]).all()


def test_actions_lie_outside_z_and_the_agent_rewards_them(default):
    model, valid = default.model(), default.batch.valid
    mask = valid * (np.arange(12) % 4 == 1)
    guidance, full = agr.trace(model, jnp.asarray(mask)), agent.predict(model)
    assert guidance.spans.any(axis=-1).all()
    assert not (guidance.spans * (1 - valid + mask)[:, None]).any()
    before, after = agent.predict(model, mask), agent.predict(model, mask + guidance.spans[:, 1])
    expected = rewards.causal_reward(full, before, after, full.argmax(axis=-1))
    np.testing.assert_allclose(guidance.reward[:, 1], expected, atol=1e-6)
    np.testing.assert_array_equal(guidance.helped, guidance.attribution > 0)


def test_each_action_in_a_row_starts_from_the_last_ones_state(specimen):
    run = specimen("agr", span_length=2, actions=3)
    model, mask = run.model(), jnp.zeros_like(run.batch.valid)
    _, features = agr.generate(model, model.read("encoder"))
    full, start = agent.predict(model), (mask, model.pool("encoder", mask), agent.predict(model, mask))
    rounds = agr.episode(model, features, *start, rewards.causal_reward)
    assert len(rounds) == 3 and rounds[2].spans.any()
    for each in rounds:
        assert not (each.spans * mask[:, None]).any()
        before, after = agent.predict(model, mask), agent.predict(model, mask := mask + each.spans[:, 0])
        expected = rewards.causal_reward(full, before, after, full.argmax(axis=-1))
        np.testing.assert_allclose(each.reward[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("control_draw", [True, False])
def test_the_control_draw_is_uniform_however_sure_the_policy(specimen, control_draw):
    model = specimen("agr", control_draw=control_draw).model()
    scores, allowed = (
        jnp.tile(jnp.array([50.0, 0, 0, 0]), (3000, 1)),
        jnp.tile(jnp.array([1, 1, 0, 1]), (3000, 1)),
    )
    actions, log_policy = agr.draw(model, scores, allowed)
    assert not actions[:, 0].any()
    expected = [1 / 3, 1 / 3, 0, 1 / 3] if control_draw else [1, 0, 0, 0]
    np.testing.assert_allclose(np.bincount(actions[:, 1], minlength=4) / 3000, expected, atol=0.03)
    np.testing.assert_allclose(np.exp(log_policy[:, 1]), expected[0], atol=1e-6)


@pytest.mark.parametrize(("logit", "share"), [(-1e4, 0), (1e4, 1)])
def test_an_empty_or_a_full_rationale_gives_no_nan(default, logit, share):
    """The batch has a one-token text too."""
    selector = {"output": default.start.params["selector"]["output"] | {"bias": jnp.array([logit])}}
    state, logged = default.step(default.start._replace(params=default.start.params | {"selector": selector}))
    assert logged["selected"] == share
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, logged)))


def test_in_the_paper_preset_the_policy_reaches_the_generator_through_the_guided_state(specimen):
    paper = specimen("agr", preset="paper")
    assert reached(paper, "policy_loss") == {"policy", "policy_encoder"}
    unguided = specimen("agr", preset="paper", predict_from_guided=False)
    ours, theirs = (gradients(run, "task_loss")["selector"]["output"]["kernel"] for run in (paper, unguided))
    assert np.abs(ours - theirs).max() > 1e-5


@pytest.mark.parametrize(("ablation", "groups"), [("embedding", {"policy"}), ("both", set())])
def test_the_ablations_without_an_agent(specimen, ablation, groups):
    run = specimen("agr", ablation=ablation)
    assert [stage.name for stage in run.stages] == ["joint"]
    assert run.start.params.keys() == GENERATOR | PREDICTOR | groups
    assert np.isfinite(run.after(1)[1]["loss"])


def test_an_isolated_sentence_is_read_alone(specimen):
    run = specimen("agr", isolation=0.999, word_dropout=0.0)
    batch = run.batch._replace(breaks=run.batch.valid * (np.arange(12) == 4))
    other = batch._replace(vectors=batch.vectors * np.where(np.arange(12) > 4, -1, 1)[:, None].astype("f"))
    ours, theirs = (agr.disturbed_reading(run.model(each))[0] for each in (batch, other))
    np.testing.assert_array_equal(ours[:5], theirs[:5])
    assert np.abs(ours[5:] - theirs[5:]).max() > 0.1


def test_omega_in_its_three_forms(specimen):
    mask = np.zeros((6, 12), np.float32)
    mask[0, 3:9] = 1  # half of the first text, with 2 switches; the texts have 37 tokens and 31 pairs
    by_text = (0.3 + 5 * 0.2) / 6
    expected = {"batch": (0.2 - 6 / 37, 2 / 31), "text": (by_text, 2 / 11 / 6), "printed": (by_text, 2 / 6)}
    for form, (sparsity, continuity) in expected.items():
        model = specimen("agr", omega=form, lambda_sparsity=2.0, lambda_continuity=3.0).model()
        terms = backbone.omega(model, mask)
        assert [*terms.values()] == pytest.approx([2 * sparsity, 3 * continuity], abs=1e-6)


def test_cross_entropy_by_hand():
    logits = jnp.log(jnp.array([[0.25, 0.75], [0.5, 0.5]]))
    assert backbone.cross_entropy(logits, jnp.array([1, 0])) == pytest.approx(-np.log(0.375) / 2, abs=1e-6)


def test_the_policys_score_by_hand():
    features, starts, ends = jnp.array([[[1.0], [3], [-8]]]), jnp.array([[0, 0, 2]]), jnp.array([[2, 2, 3]])
    assert span_means(features, starts, ends).ravel().tolist() == [2, 2, -8]
    policy = SizedPolicy(Policy(), 1, 1)
    ones = jax.tree.map(jnp.ones_like, policy.initial(jax.random.key(0)))
    scores = policy.apply({"params": ones}, features, jnp.array([[0.5]]), starts, ends, jnp.ones((1, 3)))
    assert scores.tolist() == [[32 * (2 + 1 + 0.5), 32 * (2 + 1 + 0.5), 0]]


def test_a_shift_of_every_span_gives_the_policy_no_gradient_not_even_rounding_error():
    policy, starts = SizedPolicy(Policy(), 1, 1), jnp.arange(7)[None]
    features = jnp.array([0.11, 0.13, 0.17, 0.19, 0.23, 0.29, -8]).reshape(1, 7, 1)
    params = jax.tree.map(lambda weights: jnp.full_like(weights, 0.1), policy.initial(jax.random.key(0)))

    def shift_gradient(allowed):
        def log_policy(params):
            scores = policy.apply({"params": params}, features, jnp.ones((1, 1)), starts, starts + 1, allowed)
            return jax.nn.log_softmax(scores, where=allowed > 0)[0]

        gradient = jax.grad(lambda params: log_policy(params)[0])(params)
        return gradient["context"]["bias"], jnp.exp(log_policy(params)[-1])

    assert not shift_gradient(1.0 * (starts < 6))[0].any()
    gradient, chance_of_the_last = shift_gradient(jnp.ones((1, 7)))  # whose units are off
    np.testing.assert_allclose(gradient, 0.1 * chance_of_the_last, rtol=1e-4)


def test_long_sentences_are_cut_evenly():
    valid, breaks = np.float32([[1] * 9 + [0]]), np.float32([[0, 1] + [0] * 8])
    starts, ends = spans.sentences(valid, breaks, 3)
    assert starts[0, :9].tolist() == [0, 0, 2, 2, 2, 5, 5, 5, 8]
    assert ends[0, :9].tolist() == [2, 2, 5, 5, 5, 8, 8, 8, 9]
    assert spans.windows(valid, 3)[1][0, 5:9].tolist() == [8, 9, 9, 9]


def test_shared_noise_ties_a_span_and_keeps_each_tokens_chance():
    logits, starts = jnp.full((20_000, 3), np.log(0.25)), jnp.broadcast_to(jnp.array([0, 0, 2]), (20_000, 3))
    mask = sampling.correlated_mask(jax.random.key(0), logits, jnp.ones_like(logits), starts, 0.5)
    np.testing.assert_allclose(mask.mean(axis=0), 0.2, atol=0.01)
    correlation = np.corrcoef(mask.T)[0]
    assert correlation[1] > 0.25
    assert abs(correlation[2]) < 0.03
