"""Probabilities that mean what they say, and rare classes that are found. The real rows need AGR_DATA_DIR."""

import os
import random

import numpy as np
import pytest

import agr_jax
from agr_jax.data.spec import data_folder
from experiments.common.samples import columns, tweet_rows

real = pytest.mark.skipif(not os.environ.get("AGR_DATA_DIR"), reason="AGR_DATA_DIR is unset")


@pytest.fixture(scope="module")
def tweets():
    return [(row["text"], row["sentiment"]) for row in tweet_rows()[5000:8000] if row["text"].strip()]


def fitted(rows, **settings):
    return agr_jax.RationaleClassifier(**settings).fit(*zip(*rows, strict=True))


def accuracy_and_confidence(model, rows):
    texts, labels = zip(*rows, strict=True)
    found = model.predict_proba(texts)
    return np.mean(model.classes_[found.argmax(axis=1)] == labels), found.max(axis=1).mean()


def test_a_model_that_only_guesses_says_so(fit, model, tickets, caplog, tmp_path):
    guessing = fit(tickets[0], random.Random(0).sample(tickets[1], 300))
    said = "no better than always giving the commonest class"
    assert said in caplog.text
    for own, is_said in ((guessing, True), (model, False)):
        own.save(tmp_path / "model")
        own.report(tmp_path / "report.html", tickets[0][:3])
        card = (tmp_path / "model/README.md").read_text()
        assert [said in card, said in (tmp_path / "report.html").read_text()] == [is_said] * 2
        assert "TF-IDF" not in card and "its n-grams alone" in card


@real
@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_a_few_rows_give_no_false_confidence(tweets, count):
    for seed in range(10):
        rows = random.Random(seed).sample(tweets[:1000], 200)
        few = [
            x
            for name in ("negative", "neutral", "positive")
            for x in [r for r in rows if r[1] == name][:count]
        ]
        accuracy, confidence = accuracy_and_confidence(fitted(few), tweets[-200:])
        assert abs(confidence - accuracy) < 0.25


@real
@pytest.mark.slow
def test_near_copies_give_no_false_confidence(tweets):
    draw = random.Random(0)
    model = fitted(
        [(f"{x} (ref {draw.randrange(10**4, 10**5)})", y) for x, y in tweets[:300] for _ in range(5)]
    )
    accuracy, confidence = accuracy_and_confidence(model, tweets[-600:])
    assert abs(confidence - accuracy) < 0.07
    assert model.model_.evaluate(*zip(*tweets[-200:], strict=True))["coverage"] > 0.9


@real
@pytest.mark.slow
@pytest.mark.parametrize("finetune", ["no", "yes"])
def test_a_rare_distinct_class_is_found(tweets, finetune):
    queries = [
        x
        for x in zip(*columns(data_folder() / "banking77/train.csv.gz"), strict=True)
        if x[1] == "pin_blocked"
    ]
    model = fitted(tweets[:2000] + queries[:5], finetune=finetune)
    assert accuracy_and_confidence(model, queries[5:65])[0] >= 0.8
    assert np.sum(model.predict([text for text, _ in tweets[-600:]]) == "pin_blocked") <= 1


def test_the_ngrams_tell_strange_texts_where_the_encoder_knows_no_word(model, tickets):
    draw = random.Random(0)
    gibberish = [" ".join("".join(draw.choices("bcdfgkqxz", k=6)) for _ in range(5)) for _ in range(20)]
    shuffled = [" ".join(draw.sample(text.split(), len(text.split()))) for text in tickets[0][:20]]
    left = [
        np.mean([x.abstain for x in model.explain(each)]) for each in (gibberish, shuffled, tickets[0][:80])
    ]
    assert left[0] == 1 and left[1] >= 0.9 and left[2] <= 0.15
