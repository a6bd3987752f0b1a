"""What every method in the table must do."""

import chex
import jax
import numpy as np
import pytest

from agr_jax.config import Config
from agr_jax.methods import METHODS, agent
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.objective import common_terms
from agr_jax.store.checkpoints import Checkpoint, Checkpoints, checkpoint_name, flattened
from agr_jax.training.step import begin_stage, train_step

pytestmark = pytest.mark.parametrize("name", METHODS)

GENERATOR, PREDICTOR = {"generator", "selector"}, {"encoder", "head"}
BOTH = GENERATOR | PREDICTOR
# The groups that each phase of the joint stage trains, in order.
PLAYERS = {
    "agr": [PREDICTOR | {"selector", "policy"}],
    "rnp": [BOTH],
    "hardkuma": [BOTH],
    "ib": [BOTH],
    "invrat": [PREDICTOR | {"aware_encoder", "aware_head"}, GENERATOR],
    "dare": [{"critic"}, BOTH],
    "fr": [PREDICTOR | {"selector"}],
    "inter_rat": [BOTH | {"confounder"}],
    "mgr": [PREDICTOR | {f"{group}_{i}" for group in GENERATOR for i in (1, 2, 3)}],
    "car": [PREDICTOR, GENERATOR],
    "dmr": [PREDICTOR, GENERATOR],
    "a2r": [BOTH | {"soft_head"}],
    "dr": [BOTH],
    "mcd": [PREDICTOR, GENERATOR],
    "dar": [BOTH],
    "grat": [BOTH | {"guide_encoder", "guide_attention", "guide_head"}],
    "plmr": [BOTH],
    "mrd": [BOTH, GENERATOR],
    "n2r": [BOTH, GENERATOR],
    "a2i": [BOTH, {"attacker", "attack_scorer"}],
    "genspp": [PREDICTOR | {"selector", "population"}],
}


def same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_losses_and_weights_stay_finite(specimen, name):
    state, logged = specimen(name).after(2)
    chex.assert_tree_all_finite(jax.device_get((state, logged)))
    assert {"loss", "task_loss", "selected"} <= logged.keys()
    assert all(np.shape(value) == () for value in logged.values())


def test_the_players_move_and_nothing_else_does(specimen, name):
    subject = specimen(name)
    state = subject.after(2)[0]
    before, after = subject.weights, state.frozen | state.params
    assert state.params.keys() == state.average.keys() == set.union(*PLAYERS[name])
    assert [set(phase.updates) for phase in subject.stages[-1].phases] == PLAYERS[name]
    assert {group for group in before if not same(before[group], after[group])} == set.union(*PLAYERS[name])


def test_padding_changes_no_loss(specimen, name):
    subject = specimen(name)
    for phase in subject.stages[-1].phases:
        narrow, wide = (
            tuple(map(dict, phase.loss(subject.model(batch, learning=phase.updates))))
            for batch in (subject.batch, subject.wider_batch)
        )
        chex.assert_trees_all_close(*jax.device_get((narrow, wide)), rtol=1e-4, atol=1e-5)


def reading(subject, batch):
    """As at test time: with no key and no state."""
    model, real = subject.model(batch, random_key=None, state={}), batch.valid > 0
    logits = subject.method.score(model)
    mask = batch.valid * (batch.tokens % 2).astype(np.float32)
    return np.asarray(logits)[real], np.asarray(subject.method.predict(model, mask))


def test_padding_changes_no_reading(specimen, name):
    subject = specimen(name)
    logits, prediction = reading(subject, subject.batch)
    assert np.ptp(logits) > 0 and prediction.shape == (len(subject.batch.label), 3)
    chex.assert_trees_all_close((logits, prediction), reading(subject, subject.wider_batch), atol=1e-4)


def test_reading_uses_neither_label_nor_environment(specimen, name):
    subject = specimen(name)
    other = subject.batch._replace(
        label=(subject.batch.label + 1) % 3, environment=1 - subject.batch.environment
    )
    assert same(reading(subject, subject.batch), reading(subject, other))


def test_training_goes_on_from_a_checkpoint_as_if_unbroken(specimen, name, tmp_path_factory):
    subject, checkpoints = specimen(name), Checkpoints(tmp_path_factory.mktemp("checkpoints"))
    checkpoints.save(checkpoint_name(1, "joint", 1), Checkpoint(flattened(subject.after(1)[0]), {}))
    restored = checkpoints.latest()[1].shaped_like(subject.start)
    # Both steps are taken here, since another test may have compiled a cached one with other optimisations.
    assert same(subject.step(jax.device_put(restored)), subject.step(subject.after(1)[0]))


def test_the_warm_start_reaches_every_encoder_and_class_head(specimen, name):
    params = (specimen(name) if specimen(name).config.warm_start else specimen(name, warm_start=True)).weights
    source, encoders = params["agent_encoder"], 0
    for group in params.keys() - set(agent.GROUPS):
        weights = params[group]
        if "stacked" in weights:
            copies = [jax.tree.map(lambda x, c=c: x[..., c], weights["stacked"]) for c in range(3)]
        else:
            copies = [weights]
        for copy in copies:
            if "recurrent" in copy:
                encoders += 1
                assert same({key: copy[key] for key in source}, source), group
        if group.endswith("head") and name != "inter_rat":  # whose head is twice as wide
            assert same(weights, params["agent_head"]), group
    assert encoders


def test_the_paper_preset_has_no_warm_start_and_traces_with_learned_embeddings(specimen, name):
    subject, method = specimen(name), METHODS[name]
    config = Config(method=name, preset="paper", steps=1, schedule_steps=1, agent_steps=1, hidden_size=4)
    assert method.paper and not config.warm_start and not config.gold_label
    sizes, batch = subject.sizes._replace(learned_words=30), subject.batch._replace(vectors=None)
    last = len(method.stages(config)) - 1

    def first_step(config):
        state = begin_stage(method, sizes, last, config, None)
        return state, train_step(method, sizes, last, state, config, batch, None)[0]

    chex.assert_trees_all_equal_shapes_and_dtypes(*jax.eval_shape(first_step, config))


def test_whole_sentences_are_shown_in_training(specimen, name, monkeypatch):
    subject, masks, encoded = specimen(name, unit="sentence"), [], Model._encoded

    def spy(model, group, how, mask, tag, last, whole):
        if mask is not None and (how == "pool" or whole):  # AGR's generator has single words hidden
            jax.debug.callback(
                lambda each: masks.append(np.broadcast_to(each, subject.batch.valid.shape)), mask
            )
        return encoded(model, group, how, mask, tag, last, whole)

    monkeypatch.setattr(Model, "_encoded", spy)
    for phase in subject.stages[-1].phases:
        phase.loss(subject.model(learning=phase.updates))
    within = (subject.batch.breaks[:, :-1] == 0) & (subject.batch.valid[:, 1:] > 0)
    assert any(np.ptp(mask[subject.batch.valid > 0]) for mask in masks)
    assert not any(np.diff(mask)[within].any() for mask in masks)


def test_the_common_losses_reach_the_generator_and_the_predictor(specimen, name):
    subject = specimen(name, supervise=1.0, decode="sufficient")

    def moved(term):
        def loss(params):
            return common_terms(subject.method, subject.model(params=params))[term]

        gradients = jax.grad(loss)(subject.weights)
        return {group for group, each in gradients.items() if any(map(np.any, jax.tree.leaves(each)))}

    selectors = {group for group in subject.weights if group.startswith("selector")}
    assert selectors <= moved("supervision_loss") <= set.union(*PLAYERS[name]) - {"head"}
    assert PREDICTOR <= moved("any_size_loss") <= PREDICTOR | {"confounder"}
