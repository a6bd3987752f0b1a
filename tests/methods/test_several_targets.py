"""Every method on a batch whose rows are for different targets."""

import jax
import numpy as np
import pytest

from agr_jax.core.arrays import BatchTargets
from agr_jax.core.errors import AgrError
from agr_jax.methods import METHODS, agent, agr, backbone
from tests.methods.specimens import Specimen

TARGET = np.int32([0, 0, 1, 1, 1, 0])
REFUSING = {"car", "dmr", "inter_rat", "genspp"}


class Several(Specimen):
    """No row is for the third target."""

    sizes = Specimen.sizes._replace(targets=(2, 3, 3), sparsities=(0.1, 0.0, 0.0))
    batch = Specimen.batch._replace(
        targets=BatchTargets(TARGET), sections=np.float32(Specimen.batch.tokens % 3 - 1)
    )


def several(name, **settings):
    return Several(name, competition=1.0, target_sparsity="a=0.1", **settings)


@pytest.mark.parametrize("name", sorted(METHODS.keys() - REFUSING))
def test_a_row_trains_the_heads_of_its_own_target(name):
    specimen = several(name)
    specimen.method.require_suited(specimen.config, specimen.sizes)
    state, logged = specimen.after(1)
    assert np.isfinite(logged["loss"])
    for group in ("head", "selector_1" if name == "mgr" else "selector"):
        before, after = (each[group]["output"]["kernel"] for each in (specimen.weights, state.params))
        moved = np.asarray(before != after).reshape(len(before), 3, -1).any(axis=(0, 2))
        assert moved.tolist() == [True, True, False]
    chances = jax.nn.softmax(specimen.method.predict(specimen.model(), specimen.batch.valid))
    assert (chances[:, 2] == 0).tolist() == (TARGET == 0).tolist()


@pytest.mark.parametrize("name", sorted(REFUSING))
def test_the_others_say_why_not(name):
    with pytest.raises(AgrError, match=f"{name} cannot train on several targets, since it"):
        METHODS[name].require_suited(Specimen(name).config, Several.sizes)


@pytest.mark.parametrize("omega", ["batch", "text"])
def test_each_target_is_held_to_its_own_share(omega):
    model = several("fr", omega=omega, lambda_sparsity=1.0, sparsity=0.5).model()
    shares = np.where(TARGET == 0, 0.1, 0.5)[:, None] * model.batch.valid
    assert backbone.omega(model, shares)["sparsity_loss"] == pytest.approx(0, abs=1e-6)
    assert backbone.omega(model, 0.6 * model.batch.valid - shares)["sparsity_loss"] == pytest.approx(0.4)


class Labelled(Several):
    labels = np.int32([[0, 0, 1], [1, 1, -1], [1, 2, 0], [0, 2, 2], [1, 1, 0], [0, -1, 1]])
    batch = Several.batch._replace(targets=BatchTargets(TARGET, labels))


def test_in_training_agrs_agent_knows_the_other_labels_and_never_its_own():
    specimen = Labelled("agr", competition=1.0, adjust=True)
    weights, own = specimen.after(1)[0].params, np.arange(3) == TARGET[:, None]

    def verdict(labels):
        return agr.verdict(
            specimen.model(specimen.batch._replace(targets=BatchTargets(TARGET, labels)), weights)
        )

    assert np.array_equal(agr.verdict(specimen.model()), agent.predict(specimen.model()))  # at the start
    assert np.array_equal(verdict(np.where(own, -1, Labelled.labels)), verdict(Labelled.labels))
    assert (verdict(np.where(own, Labelled.labels, -1)) != verdict(Labelled.labels)).any(axis=1).all()
    assert np.array_equal(verdict(None), agent.predict(specimen.model()))


def test_words_earn_nothing_where_another_label_has_told_the_class():
    specimen = Labelled("agr", competition=1.0, adjust=True)
    told = jax.tree.map(np.array, specimen.weights["adjustment"])
    kernel = told["DenseGeneral_0"]["kernel"]
    kernel[-9:, :, 0] = 5  # any other label makes the first class certain

    def attribution(weights):
        model = specimen.model(params={"adjustment": weights})
        return np.abs(agr.trace(model, 0 * specimen.batch.valid).attribution).max()

    assert attribution(told) < 1e-6 < 1e-2 < attribution(specimen.weights["adjustment"])
