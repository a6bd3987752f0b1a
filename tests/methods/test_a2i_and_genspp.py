"""The equations of the two methods that have an attacker and a population."""

import jax
import numpy as np
import pytest

from agr_jax.methods import a2i, backbone, genspp


@pytest.mark.slow
def test_a2i_aims_at_the_likeliest_wrong_class_and_is_resisted_only_to_even_odds(specimen, monkeypatch):
    subject, chances = specimen("a2i"), np.float32([0.6, 0.3, 0.1])
    monkeypatch.setattr(backbone, "predict", lambda model, mask: np.log(chances) + 0 * mask[:, :1])
    wrong = -np.log(np.where(subject.batch.label == 0, 0.3, 0.6))
    assert a2i.attacker_loss(subject.model()).terms["attack_loss"] == pytest.approx(0.9 * wrong.mean())
    defence = a2i.players_loss(subject.model()).terms["defence_loss"]
    assert wrong.max() > np.log(2) and defence == pytest.approx(-0.9 * np.minimum(wrong, np.log(2)).mean())


@pytest.mark.slow
def test_genspp_costs_and_breeds_as_published():
    np.testing.assert_allclose(
        genspp.costs(np.float32([0.19, 2]), np.float32([0.36, 0]), 2), [0.28, 1], atol=1e-6
    )
    genes, cost = np.arange(8.0)[:, None] + np.zeros(50), np.linspace(0.9, 0.1, 8)
    survivors, children = np.split(np.asarray(genspp.next_generation(jax.random.key(0), genes, cost, 0.0)), 2)
    assert survivors[:2, 0].tolist() == [7, 6] and len({*survivors[:, 0]}) == 4
    assert np.isin(children, survivors).all() and np.count_nonzero(np.diff(children), axis=1).max() == 1


def test_genspp_features_tell_each_word_and_nothing_of_its_neighbours(specimen):
    subject = specimen("genspp")
    real = subject.batch.valid > 0
    features, words = np.asarray(genspp.words_alone(subject.model()))[real], subject.batch.tokens[real]
    alike = np.abs(features[:, None] - features).max(axis=-1) < 1e-5
    assert len({*words}) < len(words)
    np.testing.assert_array_equal(alike, words[:, None] == words)


@pytest.mark.slow
@pytest.mark.parametrize("transformer", [False, True])
def test_genspp_members_learn_the_label_from_their_rationales(specimen, tiny_model, transformer):
    settings = {"encoder": tiny_model, "frozen_layers": 1, "encoder_learning_rate": 1e-6}
    subject = specimen("genspp", schedule_steps=1000, **settings if transformer else {})
    first, both = (subject.after(steps)[0].params["population"]["sums"][:, 0] for steps in (1, 2))
    np.testing.assert_allclose(first, np.log(3), rtol=1e-5)
    assert np.median(both - first) < 0.9 * np.log(3)
