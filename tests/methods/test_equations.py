"""What makes each method that method."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

from agr_jax.methods import (
    METHODS,
    a2r,
    agent,
    backbone,
    car,
    dare,
    dmr,
    grat,
    hardkuma,
    ib,
    inter_rat,
    invrat,
    mcd,
    mgr,
    mrd,
    n2r,
)
from agr_jax.methods.framework.task import Task
from agr_jax.methods.hardkuma import Gates


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x)))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def first_move(subject, group):
    """Adam's first step moves a weight by the rate, whatever its gradient. In units of --learning_rate."""
    before, after = (state.params[group] for state in (subject.start, subject.after(1)[0]))
    moves = jax.tree.leaves(jax.tree.map(lambda old, new: np.abs(np.subtract(new, old)).max(), before, after))
    return max(moves) / subject.config.learning_rate


def drawn_mask(model):
    return backbone.sample(model, backbone.score(model))


def test_rnp_has_two_encoders_and_fr_one(specimen):
    for name, selects_with_predictors_encoder in (("rnp", False), ("fr", True)):
        subject = specimen(name)
        trained = {"encoder": subject.after(1)[0].params["encoder"]}
        scores = [subject.method.score(subject.model(params=params)) for params in ({}, trained)]
        assert np.array_equal(*scores) != selects_with_predictors_encoder


@pytest.mark.parametrize("a, b", [(0.3, 0.6), (1.0, 1.0), (2.0, 5.0)])
def test_kumaraswamy_samples_follow_the_cdf(a, b):
    gates = Gates(jnp.full((200, 200), a), jnp.full((200, 200), b))
    draws = np.asarray(gates.sample(jax.random.key(0)))
    for gate in (0, 0.25, 0.5, 0.999):
        assert np.mean(draws <= gate) == approx(1 - (1 - ((gate + 0.1) / 1.2) ** a) ** b, abs=0.01)
    assert gates.open_probability()[0, 0] == approx(np.mean(draws > 0), abs=0.01)
    assert sigmoid(gates.open_logit()[0, 0]) == approx(float(gates.open_probability()[0, 0]), abs=1e-5)


def test_kumaraswamy_gradients_are_finite_at_the_extremes():
    def total(outputs):
        gates = Gates.from_outputs(outputs)
        return jnp.sum(gates.sample(jax.random.key(0)) + gates.open_probability() + gates.open_logit())

    extremes = [-200.0, -13.0, 0.0, 30.0, 99.0, 200.0]
    outputs = np.tile(np.stack(np.meshgrid(extremes, extremes), axis=-1), (100, 1, 1))
    chex.assert_tree_all_finite(jax.jit(jax.value_and_grad(total))(outputs))


def test_hardkuma_constraints_count_open_gates_and_transitions(specimen):
    model = specimen("hardkuma").model()
    first_two = np.tile(np.float32([1, 1] + [0] * 10), (6, 1))
    found = hardkuma.constraints(model, first_two)
    assert found["sparsity"] == approx(11 / 37 - 0.2, abs=1e-6)  # the shortest text has one token
    assert found["continuity"] == approx(4 / 31 - 12 / 31, abs=1e-6)  # six texts may have two each
    assert hardkuma.constraints(model, first_two * 0 + 0.5)["continuity"] == approx(0.5 - 12 / 31)


@pytest.mark.parametrize("length, spare", [(11, 0), (101, 0), (201, 0.01)])
def test_hardkuma_allows_one_span_in_a_short_text_and_more_in_a_long_one(specimen, length, spare):
    subject, one_span = specimen("hardkuma"), np.float32([np.arange(length) == 5])
    model = subject.model(subject.batch._replace(valid=np.ones_like(one_span)))
    assert hardkuma.constraints(model, one_span)["continuity"] == approx(-spare, abs=1e-6)


@pytest.mark.parametrize("classes, weight", [(2, 1), (64, 6)])
def test_hardkuma_constraints_weigh_more_with_more_classes(specimen, classes, weight):
    model = specimen("hardkuma").model()
    model.sizes = model.sizes._replace(classes=classes)
    assert hardkuma.lagrangian(model, {"sparsity": 0.4})[0] == {"sparsity_loss": approx(weight * 0.4)}


@pytest.mark.parametrize(
    "multiplier, violation, then",
    [(1.0, 0.4, np.exp(0.05 * 0.2)), (1.0, -0.4, np.exp(-0.05 * 0.2)), (5.0, 0.4, 5)],
)
def test_hardkuma_multiplier_follows_its_constraint(specimen, multiplier, violation, then):
    model = specimen("hardkuma").model(state={"sparsity_multiplier": multiplier, "sparsity_mean": 0.0})
    terms, state = hardkuma.lagrangian(model, {"sparsity": violation})
    assert terms == {"sparsity_loss": approx(np.log2(3) * multiplier * violation)}
    assert state["sparsity_multiplier"] == approx(then)


def test_ib_kl_by_hand():
    logits = np.log([0.2 / 0.8, 1.0, 1e30])
    assert np.asarray(ib.bernoulli_kl(logits, 0.2)) == approx([0, np.log(1.25), np.log(5)], abs=1e-6)


def test_ib_takes_the_same_share_of_each_text(specimen):
    model = specimen("ib").model()
    chosen = (METHODS["ib"].decode(model, backbone.score(model)) > -0.21) * model.batch.valid
    assert chosen.sum(axis=1).tolist() == [3, 3, 2, 2, 1, 1]


@pytest.mark.parametrize("name", ["rnp", "ib", "a2r"])
def test_padding_changes_no_decoder(specimen, name):
    subject, scores = specimen(name), []
    for batch in (subject.batch, subject.wider_batch):
        logits = 3 * batch.vectors[..., 0] + 50 * (1 - batch.valid)
        scores.append(np.asarray(subject.method.decode(subject.model(batch), logits))[batch.valid > 0])
    assert scores[0] == approx(scores[1], abs=1e-3)
    assert {method.decode for method in METHODS.values()} == {METHODS[n].decode for n in ("rnp", "ib", "a2r")}


def test_invrat_tells_the_environment_to_one_predictor_only(specimen):
    subject = specimen("invrat")
    swapped = subject.batch._replace(environment=1 - subject.batch.environment)
    first, second = (invrat.risks(subject.model(batch), batch.valid) for batch in (subject.batch, swapped))
    assert first[0] == second[0] and first[1] != second[1]


@pytest.mark.parametrize("aware, gap", [(0.2, 0.5), (0.9, 0.0)])
def test_invrat_penalises_only_what_the_environment_adds(specimen, monkeypatch, aware, gap):
    monkeypatch.setattr(invrat, "risks", lambda model, mask: (0.7, aware))
    terms = invrat.generator_loss(specimen("invrat", method_weight=10.0).model()).terms
    assert terms["invariance_loss"] == approx(10 * gap)


def test_dare_weighs_its_constraints_against_the_task_as_hardkuma_does(specimen):
    assert METHODS["dare"].state == approx({name: 10 * first for name, first in hardkuma.STATE.items()})
    near_the_limit = METHODS["dare"].state | {"sparsity_multiplier": 49.9, "sparsity_mean": 1.0}
    assert dare.loss(specimen("dare").model(state=near_the_limit)).state["sparsity_multiplier"] == 50


def test_dare_bounds_by_hand():
    f = np.log([[4.0, 2.0], [1.0, 1.0]])
    assert dare.lower_bound(f) == approx(np.log(2) - np.log(3) / 2, abs=1e-6)
    assert dare.upper_bound(f) == approx(np.log(2) / 4, abs=1e-6)


def test_dare_pairs_each_rationale_with_the_rest_of_each_text(specimen):
    model = specimen("dare").model()
    mask = drawn_mask(model)
    _, f = dare.criticise(model, mask)
    pair = np.concatenate(
        [model.pool("encoder", mask)[3], model.pool("encoder", model.batch.valid - mask)[1]]
    )
    assert f[1, 3] == approx(np.logaddexp(0, model.apply("critic", pair[None])[0, 0]), abs=1e-5)


def test_inter_rat_adjustment_by_hand():
    vectors, keys = np.float32([[2, 0], [0, 4]]), np.float32([[np.log(3), 0], [0, 0]])
    found = inter_rat.adjusted(np.float32([[1, 5]]), keys, vectors)
    assert np.asarray(found[0]) == approx([1, 5, 0.5 * 0.75 * 2, 0.5 * 0.25 * 4])


def test_mgr_rates(specimen):
    rates = {
        "generator_1": 1,
        "generator_2": 2,
        "selector_2": 2,
        "generator_3": 3,
        "encoder": 1 / 3,
        "head": 1 / 3,
    }
    assert {group: first_move(specimen("mgr"), group) for group in rates} == approx(rates, rel=0.01)


def test_mgr_averages_probabilities(specimen):
    model = specimen("mgr").model()
    assert sigmoid(mgr.score(model)) == approx(sigmoid(mgr.each_score(model)).mean(axis=0), abs=1e-5)


@pytest.mark.parametrize("name", ["car", "dmr"])
def test_only_the_generator_in_turn_moves_despite_momentum(specimen, name):
    subject = specimen(name)
    for step in range(4):
        before, after = (subject.after(n)[0].params for n in (step, step + 1))
        for group in backbone.GENERATOR:
            changes = jax.tree.leaves(jax.tree.map(np.not_equal, before[group], after[group]))
            assert [c for c in range(3) if any(leaf[..., c].any() for leaf in changes)] == [step % 3]


def test_car_assumes_the_agents_label_unless_given_the_gold_one(specimen):
    subject = specimen("car")
    guess = np.asarray(agent.predict(subject.model()).argmax(axis=-1))
    gold = np.int32([*(guess[:5] + 1) % 3, -1])
    batch = subject.batch._replace(label=gold)
    assert car.assumed_label(subject.model(batch)).tolist() == guess.tolist()
    model = specimen("car", gold_label=True).model(batch)
    label = car.assumed_label(model)
    assert label.tolist() == [*gold[:5], guess[5]]
    for row, scores in enumerate(np.asarray(car.score(model))):
        assert scores == approx(np.asarray(car.argue(model, label[row], label))[row], abs=1e-5)


def test_cmd_by_hand():
    skewed, flat = np.float32([[0], [0], [3]]), np.zeros((3, 1), np.float32)
    moments = 1 + 2 + 2 + 6 + 10  # the mean, then those of (−1, −1, 2)
    assert dmr.central_moment_discrepancy(skewed, flat) == approx(moments)
    assert dmr.central_moment_discrepancy(np.tile(skewed, 4), np.tile(flat, 4)) == approx(2 * moments)
    assert not np.any(jax.grad(dmr.central_moment_discrepancy)(skewed, skewed))


def test_a2r_ranks_pairs_not_tokens(specimen):
    attention = np.float32([1, 9, 2, 1, 7, 6, 1, 1, 1, 1, 1, 1])
    scores = a2r.decode(specimen("a2r").model(), np.tile(np.log(attention), (6, 1)))
    assert np.argsort(-scores[0])[:4].tolist() == [4, 5, 1, 2]


def test_a2r_generator_learns_through_the_soft_head_alone(specimen):
    subject = specimen("a2r")
    gradients = jax.jacrev(lambda weights: dict(a2r.loss(subject.model(params={"selector": weights})).terms))
    sizes = {
        term: np.abs(gradient["output"]["kernel"]).max()
        for term, gradient in jax.jit(gradients)(subject.start.params["selector"]).items()
    }
    assert sizes["task_loss"] == 0 < min(sizes["soft_loss"], sizes["agreement_loss"])


def test_dr_slows_the_predictor_by_the_selected_share(specimen):
    subject = specimen("dr")
    share = float(subject.after(1)[1]["selected"])
    assert 0.05 < share < 0.95
    assert [first_move(subject, group) for group in ("generator", "encoder")] == approx([1, share], rel=0.01)
    never = {"output": subject.start.params["selector"]["output"] | {"bias": np.float32([-100])}}
    outcome = subject.stages[-1].phases[0].loss(subject.model(params={"selector": never}))
    assert outcome.rates == approx({"encoder": 0.05, "head": 0.05})


def test_mcd_generator_minimises_kl_from_the_full_text_and_ignores_the_label(specimen):
    subject = specimen("mcd")
    model = subject.model()
    full, part = (softmax(backbone.predict(model, mask)) for mask in (None, drawn_mask(model)))
    terms = mcd.generator_loss(subject.model(subject.batch._replace(label=None))).terms
    expected = subject.config.method_weight * np.sum(full * np.log(full / part), axis=1).mean()
    assert terms["discrepancy_loss"] == approx(expected, abs=1e-5)


def test_dar_adds_the_frozen_agents_loss_on_the_rationale(specimen):
    subject = specimen("dar")
    trained = {group: subject.after(2)[0].params[group] for group in backbone.PREDICTOR}
    model = subject.model(params=trained)
    chances = softmax(agent.predict(model, drawn_mask(model)))[np.arange(6), subject.batch.label]
    terms = subject.stages[-1].phases[0].loss(subject.model(params=trained)).terms
    assert terms["agent_loss"] == approx(-subject.config.method_weight * np.log(chances).mean(), abs=1e-5)


def test_plmr_splits_the_layers_and_pays_for_a_rationale_that_is_worse_than_the_text(specimen, tiny_model):
    subject = specimen("plmr", encoder=tiny_model, frozen_layers=0, method_weight=2.0)
    assert [len(subject.weights[group]["tuned"]["up"]["bias"]) for group in ("generator", "encoder")] == [
        2,
        1,
    ]
    # The predictor reads the embeddings: it is the same whatever the lower layers hold.
    layers = jax.tree.map(lambda x: np.concatenate([0 * x[:2], x[2:]]), subject.pretrained["layers"])
    model, other = subject.model(), subject.model()
    other.pretrained = subject.pretrained | {"layers": layers}
    chex.assert_trees_all_equal(backbone.predict(model, None), backbone.predict(other, None))
    assert not np.allclose(backbone.score(model), backbone.score(other))

    labels = [subject.batch._replace(label=(subject.batch.label + shift) % 3) for shift in range(3)]
    each = [subject.stages[-1].phases[0].loss(subject.model(batch)).terms for batch in labels]
    gaps = [float(terms["task_loss"] - terms["full_text_loss"]) for terms in each]
    assert min(gaps) < 0 < max(gaps)
    assert [terms["match_loss"] for terms in each] == approx([2 * max(gap, 0) for gap in gaps], abs=1e-6)


def test_grat_target_and_divergence_by_hand():
    target = grat.selection_target(np.float32([[0.7, 0.3, 0, 0]]), np.float32([[1, 1, 1, 0]]))
    assert np.asarray(target[0]) == approx([1, 0.3 * 12 / 7, 0, 0])
    assert grat.jensen_shannon(Task(2), np.float32([[50, 0]]), np.float32([[0, 50]])) == approx(np.log(2))


def test_grat_hands_over_from_imitation_to_agreement(specimen):
    start, end = (grat.loss(specimen("grat").model(progress=progress)).terms for progress in (0.0, 1.0))
    assert start["agreement_loss"] == end["imitation_loss"] == 0
    assert start["imitation_loss"] > 0 and end["agreement_loss"] > 0


def test_grat_pretrains_its_guide_and_the_warm_start_does_not_undo_that(specimen):
    assert [stage.name for stage in specimen("grat", warm_start=False).stages] == ["guide", "joint"]
    _, guide, joint = specimen("grat").stages
    assert guide.begin and not joint.begin
    assert set(guide.phases[0].updates) == {"guide_encoder", "guide_attention", "guide_head"}


def test_mrd_rewards_what_removing_the_rationale_changes(specimen):
    subject = specimen("mrd")
    model = subject.model()
    rest = model.batch.valid - drawn_mask(model)
    full, without = (softmax(np.asarray(backbone.predict(model, shown))) for shown in (None, rest))
    terms = mrd.generator_loss(subject.model(subject.batch._replace(label=None))).terms
    assert terms["removal_loss"] == approx(-np.sum(full * np.log(full / without), axis=1).mean(), rel=1e-3)
    on_rest = -np.log(without[np.arange(6), subject.batch.label]).mean()
    assert mrd.predictor_loss(subject.model()).terms["task_loss"] == approx(on_rest, rel=1e-4)


def test_n2r_rewards_the_norm_from_before_layer_norm(specimen):
    subject = specimen("n2r")
    model, encoder = subject.model(), subject.weights["encoder"]
    raw = np.asarray(model.raw_pool("encoder", drawn_mask(model)))
    assert 0 < np.abs(raw).max() < 1  # a GRU's states
    expected = approx(-np.log(np.linalg.norm(raw, axis=1)).mean(), rel=1e-4)
    scaled = subject.model(params={"encoder": encoder | {"scale": 5 * encoder["scale"]}})
    assert n2r.norm_loss(scaled).terms["norm_loss"] == expected
