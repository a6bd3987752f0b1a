"""What is fitted on dev, with scorers whose true probabilities are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from agr_jax.api.model import Rationalizer
from agr_jax.core.documents import NO, YES, Document, Present
from agr_jax.core.facts import Target
from agr_jax.evaluation import scores
from agr_jax.inference import estimates
from agr_jax.inference.blend import Blend
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.fitting import Dev, fitted
from tests.inference.stand_ins import POLARITY


def fit(explainer, documents, balanced=False):
    return fitted(explainer, Dev.of(documents, explainer.targets, balanced, 100)).explainer


def table_scorer(log_odds):
    """A text is the number of its row in the [N, A] table."""

    def scorer(documents, masks):
        rows = [int(each.tokens[0]) if each.tokens else 0 for each in documents]
        return log_odds[rows][..., None] * [0, 1]

    return scorer


def tagged(log_odds, present):
    """A multi-label explainer, and a document for each row."""
    targets = [Target(f"tag{place}", [NO, YES]) for place in range(log_odds.shape[1])]
    documents = [
        Document((str(row),), labels=Present.fromkeys((f"tag{a}" for a in np.flatnonzero(own)), YES))
        for row, own in enumerate(present)
    ]
    return Explainer.of(table_scorer(log_odds), targets, multi_label=True), documents


def test_the_weights_find_the_temperature_and_drop_noise():
    random = np.random.default_rng(0)
    logits, noise = random.normal(0, 2, (2, 20_000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    found = estimates.likeliest_weights(
        np.stack([3 * logits, noise]), labels, np.ones((1, 20_000)), np.ones(2)
    )
    assert found[0] == pytest.approx([1 / 3, 0], abs=0.05)


@pytest.mark.parametrize(
    ("log_odds", "labels", "shift"),
    [([-5, -4, -2, -1], [0, 0, 1, 1], 3), ([1, 1, 3, 3], [0, 0, 1, 1], -2), ([0, 0, 0, 0], [0, 0, 0, 0], 0)],
)
def test_a_shift_puts_the_threshold_between_the_classes(log_odds, labels, shift):
    found = estimates.best_shift(np.array(log_odds), np.array(labels), np.ones((1, 4)))
    assert found == pytest.approx([shift], abs=0.15)


def test_a_label_s_probability_is_true_and_its_threshold_is_apart():
    random = np.random.default_rng(0)
    truth = random.normal([-4, -3, -1], 1.5, (9000, 3))
    present = random.random(truth.shape) < expit(truth)
    explainer, documents = tagged(2 * truth + 5, present)
    model, texts = Rationalizer(fit(explainer, documents[:4000])), [*map(str, range(4000, 9000))]
    found, thresholds = model.predict_proba(texts), np.array([*model.thresholds.values()])
    assert np.abs(found - expit(truth[4000:])).mean() < 0.01
    assert found.sum(axis=0) == pytest.approx(present[4000:].sum(axis=0), rel=0.15)
    assert thresholds[0] < thresholds[2] < 0.5
    assert model.predict(texts) == [[f"tag{a}" for a in np.flatnonzero(row > thresholds)] for row in found]
    for record, row in zip(model.explain(texts[:50]), found, strict=False):
        for name, own in record.targets.items():
            assert own.threshold == model.thresholds[name] < own.probability
            assert own.probability == pytest.approx(row[model.targets.index(name)], abs=1e-6)


@pytest.mark.parametrize("decode", ["sufficient", "share"])
def test_an_empty_text_has_no_label(decode):
    explainer, documents = tagged(np.full((20, 2), 3.0), np.ones((20, 2)) * (np.arange(20)[:, None] > 1))
    model = Rationalizer(fit(replace(explainer, decode=decode), documents))
    assert model.predict(["3", "", " ", None]) == [["tag0", "tag1"], [], [], []]
    assert model.explain([""])[0].labels == [] and not model.predict_proba([""]).any()


def test_thresholds_that_fit_noise_do_not_flatter_the_dev_rows():
    random = np.random.default_rng(0)
    explainer, documents = tagged(random.normal(0, 3, (200, 60)), random.random((200, 60)) < 0.04)
    explainer = fit(explainer, documents[:100])
    as_if_new = replace(
        explainer, calibration=explainer.calibration._replace(dev_keys=np.zeros(0, np.uint64))
    )
    honest, flattered, fresh = (
        scores.summary(each, scores.read(each, rows))
        for each, rows in (
            (explainer, documents[:100]),
            (as_if_new, documents[:100]),
            (explainer, documents[100:]),
        )
    )
    assert honest["cross_fitted"] == 100 and "cross_fitted" not in fresh
    # Calling every label present has an F1 of 0.077, and noise can do no better.
    assert max(honest["label_f1"], fresh["label_f1"]) < 0.1 < flattered["label_f1"]


def test_a_dev_row_s_own_labels_have_no_say_in_its_thresholds():
    random = np.random.default_rng(0)
    log_odds, present, found = random.normal(0, 3, (30, 5)), random.random((30, 5)) < 0.2, []
    for present[0] in (False, True):
        explainer, documents = tagged(log_odds, present)
        explainer = fit(explainer, documents)
        found.append(explainer.thresholds[[scores.read(explainer, documents)[0].document.fold, 0]])
    scored, served = np.abs(found[0] - found[1]).max(axis=1)
    assert scored < 0.01 < served


def test_a_dev_row_s_own_label_has_no_say_in_its_probability():
    random = np.random.default_rng(0)
    parts = {name: table_scorer(random.normal(size=(40, 1))) for name in ("network", "agent")}
    documents = [Document((str(row),), POLARITY.classes[row % 2]) for row in range(40)]
    found = []
    for label in POLARITY.classes:
        documents[0] = replace(documents[0], label=label)
        explainer = fit(Explainer.of(Blend(parts), [POLARITY]), documents)
        found.append(
            (
                scores.read(explainer, documents)[0].probabilities[0, 0],
                Rationalizer(explainer).predict_proba(["0"]),
            )
        )
    scored, served = (abs(np.ravel(a - b)[0]) for a, b in zip(*found, strict=True))
    assert scored < served / 10 and served > 1e-3
