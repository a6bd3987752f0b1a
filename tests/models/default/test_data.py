"""The kinds of data that the agent takes."""

import random
from itertools import product

import jax
import numpy as np
import pytest

import agr_jax
from agr_jax import rewards
from agr_jax.core.facts import log_frequencies
from agr_jax.models.default.fitting import ridge
from tests.training.runs import several


def test_two_classes_with_two_rows_each(tiny_model):
    texts = ["the head is golden", "golden and thick", "the body is murky", "murky and dull"]
    classifier = agr_jax.RationaleClassifier(encoder=tiny_model).fit(texts, [1, 1, 0, 0])
    assert classifier.predict(texts).tolist() == [1, 1, 0, 0]
    (record,) = classifier.explain(["very golden"], label=0)
    assert (record.label, record.predicted, record.runner_up["label"]) == (0, 1, 1)


@pytest.mark.slow
def test_a_thousand_classes(fit):
    codes = ["".join(each) for each in product("abcdefghij", repeat=3)]
    model = fit(
        [f"{filler} {code}" for code in codes for filler in ("the", "is", "and")], np.repeat(codes, 3)
    )
    assert np.mean(np.array(model.predict([f"very {code}" for code in codes])) == codes) > 0.9
    assert model.explain(["very abc"])[0].spans[0]["text"] == "abc"


def test_label_columns_with_blanks(fit):
    draw, words = random.Random(0), {"look": ("golden", "murky", "dull"), "body": ("thick", "thin")}
    columns = {name: draw.choices(own, k=120) for name, own in words.items()}
    texts = [
        f"the head is {look} and the body is {body}" for look, body in zip(*columns.values(), strict=True)
    ]
    model = fit(texts, columns | {"body": [*columns["body"][:40], *[None] * 80]})
    (record,) = model.explain(["the body is thin and the head is golden"])
    for name, word in (("look", "golden"), ("body", "thin")):
        own = record.targets[name]
        assert (
            own.label == word == record.tokens[np.argmax(own.evidence)] and own.mask[np.argmax(own.evidence)]
        )
    assert model.predict_proba(texts[:2])["body"].shape == (2, 2) and "abstain" in record
    assert model.evaluate(texts, columns)["accuracy"] == 1
    with pytest.raises(agr_jax.AgrError, match="--target"):
        model.explain(texts, label="thin")


def test_multi_label_data(agr, tiny_model, tmp_path):
    file = several.written(tmp_path / "tags.csv", several.tickets(500))
    trained = agr("train", f"--workdir={tmp_path / 'run'}", f"--train_file={file}", f"--encoder={tiny_model}")
    assert trained.code == 0, trained.err
    model = agr_jax.load(tmp_path / "run")
    found = model.evaluate()
    assert found["label_f1"] > 0.85 and found["baseline_label_f1"] > 0.85
    text = next(several.tickets(1, seed=5))["text"]
    for name in model.targets:
        (record,) = model.explain([text], label=name)
        assert record.label == "yes" and (record.predicted == "yes") == (name in model.predict([text])[0])
    assert model.predict([""]) == [[]] and agr("report", f"--workdir={tmp_path / 'run'}").code == 0


def test_of_a_pair_the_encoder_reads_the_sentences_nearest_to_the_query(fit):
    texts = ["the head is golden .", "the head is murky ."] * 10
    model = fit(texts, ["yes", "no"] * 10, queries=[f"head {n}" for n in range(20)], window=16)
    head = model._explainer.scorer.parts["head"]
    page = "the body is thin . " * 20 + "the head is golden . " + "and very dull . " * 20
    documents = model._documents([page], ["golden head"])
    (passage,) = head.encoder.passages(head.encoder.tokenizer(documents))
    assert passage.size == 16 and {*range(100, 105)} <= {*passage.places.tolist()}
    assert model.explain([page], queries="golden head")[0].label == "yes"
    assert "query_only_accuracy" in model.evaluate(texts, ["yes", "no"] * 10, queries="head")
    batch = model.batch(texts[:2], queries="head")
    assert jax.nn.softmax(model.agent(batch)) == pytest.approx(
        model.predict_proba(texts[:2], queries="head"), abs=1e-5
    )


def test_a_long_text_is_read_to_its_end(model):
    text = "Hello there. " * 3000 + "The parcel never arrived. Courier lost it."
    first, last = model.explain([text], label="Shipping")[0], model.predict_proba([text, text[:-43]])
    assert last[0, model.classes.index("Shipping")] > last[1, model.classes.index("Shipping")]
    assert np.argmax(first.evidence) >= 9000 and len(first.evidence) == len(first.tokens)


def test_the_ngrams_carry_a_script_that_the_encoder_lacks(fit, caplog):
    draw, cues = random.Random(0), {"billing": "账单错误", "login": "密码无效", "parcel": "包裹丢失"}
    labels = draw.choices([*cues], k=90)
    texts = [
        cues[label].join("".join(draw.choices("你好我的请帮忙", k=draw.randint(1, 6))) for _ in "ab")
        for label in labels
    ]
    model = fit(texts, labels)
    assert "paraphrase-multilingual" in caplog.text
    assert model.predict([f"请{cue}好" for cue in cues.values()]) == [*cues]
    assert model.explain(["你好你好密码无效你好"])[0].spans[0]["text"] in "密码无效"


def test_supervision_teaches_which_evidence_to_show(fit):
    draw = random.Random(0)
    cues = [(draw.choice(("golden", "murky")), " and" * draw.randint(2, 6)) for _ in range(80)]
    texts = [f"the body{filler} very {cue}{filler} the head" for cue, filler in cues]
    labels, marks = [cue for cue, _ in cues], [["the head"]] * 80
    plain, taught = (fit(texts, labels, rationales=marks, supervise=weight) for weight in (0, 1))
    assert (
        taught.evaluate(texts, labels, marks)["recall"]
        > 0.9
        > 0.5
        > plain.evaluate(texts, labels, marks)["recall"]
    )
    assert taught.evaluate(texts, labels)["supervised"] and all(
        each.alone > 0.5 for each in taught.explain(texts)
    )


def test_weights_move_the_verdict(fit):
    """The texts say nothing of the labels."""
    texts, labels = (
        [f"the head {n}" for n in range(300)],
        np.random.default_rng(0).choice(2, 200, p=[0.9, 0.1]),
    )
    ways = {}, {"class_weight": "balanced"}, {"sample_weight": 1 + 80 * labels}
    plain, balanced, weighted = (
        fit(texts[:200], labels, **how).predict_proba(texts[200:])[:, 1].mean() for how in ways
    )
    assert plain < 0.2 < 0.3 < balanced < weighted


def test_many_rows_are_fitted_in_blocks(fit, tickets, monkeypatch):
    texts, labels = tickets
    whole = fit(texts, labels)._explainer.scorer.parts["head"]
    monkeypatch.setattr(ridge, "_BLOCK", 110)
    blocks = fit(texts, labels)._explainer.scorer.parts["head"]
    one, other = (each.head.weights.ravel() for each in (whole, blocks))
    assert 0.6 < np.corrcoef(one, other)[0, 1] < 0.999


def test_the_agent_is_a_pure_function_for_the_rewards(model, tickets):
    texts, explainer = [*tickets[0][:3], "Hello there. " * 9 + "Dark mode?", ""], model._explainer
    batch, agent = model.batch(texts), model.agent
    priors = explainer.scorer.weights["frequencies"][0, 0] * log_frequencies(explainer.targets)[0]
    assert jax.nn.softmax(agent(batch) + priors)[:4] == pytest.approx(
        model.predict_proba(texts)[:4], abs=1e-5
    )
    hidden = np.random.default_rng(0).random(batch.valid.shape) < 0.4
    masks = [~own[: int(length)] for own, length in zip(hidden, batch.valid.sum(axis=1), strict=True)]
    assert jax.nn.softmax(agent(batch, 1.0 - hidden) + priors)[:4] == pytest.approx(
        model.predict_proba(texts, masks)[:4], abs=1e-5
    )
    halves = (
        np.stack([np.arange(batch.valid.shape[1]) < 6, np.arange(batch.valid.shape[1]) >= 6])[:, None]
        * batch.valid
    )
    after, full = jax.vmap(agent.apply, (None, None, 0))(agent.params, batch, halves), agent(batch)
    effects = rewards.causal_attribution(full, agent(batch, 0 * batch.valid), after, full.argmax(axis=1))
    assert effects.shape == (2, 5) and effects[1, 3] > effects[0, 3]
