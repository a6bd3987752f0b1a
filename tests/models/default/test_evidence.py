"""A record's claims, checked by asking the model itself."""

import jax
import numpy as np
import pytest
from scipy.special import logit

import agr_jax
from agr_jax.api.model import Rationalizer
from agr_jax.inference import explainer
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.inquiry import read_ahead
from agr_jax.inference.protocol import Documents
from agr_jax.models.default import encoder
from agr_jax.models.default.ngrams import BUCKETS, Ngrams, NgramScorer
from agr_jax.models.default.pieces import of_tokens
from agr_jax.nn import precision
from tests.inference.stand_ins import POLARITY

QUERIES = {
    "card_arrival": "My card has not arrived|Where is the card you sent?|Still waiting for my new card|"
    "How long does card delivery take?",
    "lost_phone": "I lost my phone|Somebody stole my mobile|My phone is gone, block the app|"
    "I left my phone in a taxi",
    "exchange_rate": "What is your exchange rate?|How many dollars do I get for a euro?|"
    "The currency rate looks wrong|Which rate applies abroad?",
    "refund": "I want my money back|The shop owes me a refund|When will the refund show?|Return my payment",
}


def removals(model, record):
    """What hiding each token does to the label's log-odds."""
    count, place = len(record.tokens), model.classes.index(record.label)
    found = model.predict_proba([record.text] * (count + 1), 1 - np.eye(count + 1, count, -1, int))
    log_odds = np.log(found[:, place]) - np.log(np.delete(found, place, axis=1).sum(axis=1))
    return log_odds[0] - log_odds[1:]


def without(record, spans):
    kept, done = [], 0
    for span in spans:
        kept.append(record.text[done : span["start"]])
        done = span["end"]
    return " ".join([*kept, record.text[done:]])


def test_what_a_record_says_was_computed(model, tickets):
    records = model.explain(tickets[0][:40])
    places = np.arange(40), [model.classes.index(each.label) for each in records]
    read = {
        "probability": [each.text for each in records],
        "alone": [" ".join(span["text"] for span in each.spans) for each in records],
        "without": [without(each, each.spans) for each in records],
    }
    for key, texts in read.items():
        assert model.predict_proba(texts)[places] == pytest.approx([each[key] for each in records], abs=1e-5)
    assert model.predict(read["alone"]) == [each.label for each in records]
    flipped = [each for each in records if each.flip]
    assert len(flipped) > 20 and all(each.flip["label"] != each.label for each in flipped)
    assert model.predict([without(each, each.flip["spans"]) for each in flipped]) == [
        each.flip["label"] for each in flipped
    ]
    second = np.sort(model.predict_proba(read["probability"]))[:, -2]
    assert second == pytest.approx([each.runner_up["probability"] for each in records], abs=1e-5)


def test_a_record_does_not_depend_on_the_other_texts(model, tickets):
    together = model.explain(tickets[0][:50])
    for row in (0, 33, 49):
        (alone,) = model.explain(tickets[0][row : row + 1])
        assert alone.probability == pytest.approx(together[row].probability, abs=1e-5)
        assert alone.mask == together[row].mask and alone.flip == together[row].flip
        assert alone.evidence == pytest.approx(together[row].evidence, abs=2e-4)


def test_the_first_reading_gives_the_gradient_too(model, tickets, readings):
    model.explain([text[:20] for text in tickets[0][:40]])  # Each fits one window.
    assert readings[0].has_gradient and not any(each.has_gradient for each in readings[1:])


@pytest.mark.parametrize("how", [{}, {"label": 0}, {"versus": 1}], ids=str)
def test_reading_ahead_changes_no_evidence(model, tickets, how, monkeypatch):
    texts = [*tickets[0][:8], "", " ".join(tickets[0][:40])]  # The last needs several windows.
    options = {name: model.classes[place] for name, place in how.items()}
    ahead = model.explain(texts, **options)
    monkeypatch.setattr(explainer, "read_ahead", lambda *_: None)
    for ours, theirs in zip(ahead, model.explain(texts, **options), strict=True):
        assert ours.evidence == pytest.approx(theirs.evidence, abs=2e-4) and ours.mask == theirs.mask


def test_a_gradient_along_other_directions_is_not_reused(model, tickets):
    reader, first = model._explainer, np.zeros(5, int)

    def evidence(reads_ahead):
        documents = Documents(model._documents(tickets[0][:5], None))
        if reads_ahead:
            read_ahead(reader, documents, 0)
        ways = np.eye(len(model.classes))[first] - np.eye(len(model.classes))[first + 1]
        return np.concatenate(reader.scorer.parts["head"].evidence(documents, first, ways))

    assert evidence(True) == pytest.approx(evidence(False), rel=1e-3, abs=1e-6)


def test_the_ngrams_evidence_is_near_their_removals(model):
    """The length's effect is taken to the first order, so it is off by about a part in the length."""
    weights = np.random.default_rng(0).normal(size=(1, BUCKETS + 1, 1))
    tokenizer = model._explainer.scorer.parts["ngrams"].tokenizer
    ngrams = NgramScorer(
        Ngrams(np.arange(BUCKETS + 1), weights, np.zeros((1, 1)), 2), tokenizer, np.zeros((1, 1), int)
    )
    documents = Documents(model._documents(["the head is golden and very thick", "", "thin body"], None))
    first, empty, _ = ngrams.evidence(documents, np.zeros(3, int), np.ones((3, 1)))
    logits = ngrams(documents.take(np.zeros(8, int)), [*~np.eye(8, 7, -1, bool)])[:, 0, 0]
    assert first == pytest.approx(logits[0] - logits[1:], abs=np.abs(first).max() / 14) and not len(empty)


def test_tokens_that_have_no_piece_of_their_own_share_one():
    assert of_tokens(np.array([4.0, 1, 2]), np.array([1, 3, 3]), 4) == pytest.approx([4 / 3, 4 / 3, 4 / 3, 3])


def test_an_accelerators_batches_give_what_a_cpus_do(agent_run, model, tickets, monkeypatch):
    texts = [*tickets[0][:6], "a", ""]
    of_a_cpu = model.explain(texts)
    monkeypatch.setattr(encoder, "_SLOTS_ON_A_CPU", encoder._SLOTS_ELSEWHERE)
    for ours, theirs in zip(agr_jax.load(agent_run).explain(texts), of_a_cpu, strict=True):
        assert ours.probability == pytest.approx(theirs.probability, abs=1e-5)
        assert ours.evidence == pytest.approx(theirs.evidence, abs=2e-4)


@pytest.mark.slow
def test_with_the_default_encoder_and_four_rows_a_class():
    rows = [(text, label) for label, texts in QUERIES.items() for text in texts.split("|")]
    model = agr_jax.RationaleClassifier().fit(*zip(*rows, strict=True)).model_
    texts = [
        "The card hasn't come yet",
        "A thief took my smartphone",
        "Is the yen rate fair?",
        "Can I be reimbursed?",
    ]
    records = model.explain(texts)
    assert model.config.method == "agent" and [each.label for each in records] == [*QUERIES]
    real = np.concatenate([removals(model, each) for each in records])
    assert np.corrcoef(real, np.concatenate([each.evidence for each in records]))[0, 1] > 0.85
    (pizza,) = model.explain(["Bake the pizza with pepperoni and basil"], coverage=0.9)
    assert pizza.abstain and pizza.familiarity < min(each.familiarity for each in records)
    assert logit(pizza.probability) < min(logit(each.probability) for each in records)


@pytest.mark.slow
def test_bfloat16_moves_no_probability_by_a_hundredth_whatever_the_batch(monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: False)
    texts, labels = zip(*[(x, label) for label, own in QUERIES.items() for x in own.split("|")], strict=True)
    model, new = agr_jax.RationaleClassifier().fit(texts, labels), [f"Please: {x[:-3]}" for x in texts]
    exact = model.predict_proba(new)
    assert np.vstack([model.predict_proba([x]) for x in new]) == pytest.approx(exact, abs=1e-5)
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: True)
    rounded = model.predict_proba(new)
    assert 0 < np.abs(rounded - exact).max() < 0.01 or jax.default_backend() != "cpu"
    assert np.vstack([model.predict_proba([x]) for x in new]) == pytest.approx(rounded, abs=0.01)


def test_a_word_that_another_backs_up_keeps_a_part():
    def either(documents, masks):
        found = [
            np.isin(each.tokens, ["late", "lost"])[mask].any()
            for each, mask in zip(documents, masks, strict=True)
        ]
        return np.multiply.outer(found, [[0.0, 5.0]])

    def evidence(text, **more):
        return Rationalizer(Explainer.of(either, [POLARITY], **more)).explain([text])[0].evidence

    def no_shares(documents):
        return [np.zeros(len(each.tokens)) for each in documents]

    assert (
        evidence("late or lost") == [0, 0, 0] == evidence("late or lost" + " ." * 50, keywords=no_shares)[:3]
    )
    assert evidence("late or lost", keywords=no_shares) == [0.6, 0, 0.6]


def test_a_labels_evidence_in_a_short_text_is_of_the_size_of_its_log_odds(fit):
    pairs = [
        (one, other) for one in ("refund", "parcel", "login") for other in ("refund", "parcel", "login")
    ] * 20
    model = fit([f"{n} my {one} and my {other}" for n, (one, other) in enumerate(pairs)], [*map(list, pairs)])
    (record,) = model.explain(["my parcel and my login"])
    for label in ("parcel", "login"):
        evidence = np.array(record["targets"][label]["evidence"])
        assert record["tokens"][evidence.argmax()] == label and np.abs(evidence).max() < 50
