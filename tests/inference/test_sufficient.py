"""The stopping rule on a predictor that adds up given numbers, and then on a trained one."""

import json
import shutil

import numpy as np
import pytest

import agr_jax
from agr_jax.core.documents import Document
from agr_jax.inference import sufficient
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.inquiry import Inquiry
from agr_jax.inference.protocol import Documents
from agr_jax.inference.spans import Shape
from agr_jax.store.folder import RunFolder
from tests.inference.stand_ins import POLARITY

TEXTS = [
    "Hello there. The parcel never arrived. Any news?",
    "Hi team, I was charged twice?! Thanks in advance!",
    "... !!! password ???",
    "?!",
    "",
]


def inquiry_of(evidence, counts=(1, 1), asked=None):
    """Each token is a number, which it adds to the log-odds of the second class."""

    def scorer(documents, masks):
        totals = [np.array(x.tokens, float)[mask].sum() for x, mask in zip(documents, masks, strict=True)]
        return (np.outer(totals, [0, 1]) + np.log(counts))[:, None]

    explainer = Explainer.of(scorer, [POLARITY._replace(counts=counts)])
    documents = Documents([Document.of(map(str, each)) for each in evidence])
    return Inquiry(
        explainer, documents, np.zeros(len(evidence), int), explainer.logits(documents)[:, 0], asked
    )


def grown(evidence, **how):
    """The tokens of each rationale. It starts from the first, and they are tried from left to right."""
    inquiry, priorities = inquiry_of(evidence, **how), [-np.arange(len(each)) for each in evidence]
    firsts, orders = [own == 0 for own in priorities], [sufficient.Order(own, own <= 0) for own in priorities]
    draft = sufficient.Draft(inquiry, orders, firsts)
    draft.grow()
    assert draft.logits == pytest.approx(inquiry.logits(inquiry.rows, draft.masks))
    return [np.flatnonzero(mask).tolist() for mask in draft.masks]


@pytest.mark.parametrize("copies", [1, 100])
def test_it_grows_by_the_span_of_the_highest_reward_until_it_has_the_class(copies):
    evidence = [[3, 0, 0, 0], [-1, 1.5, 3, 0], [2, -1, -1.5, 0], [-1, 0, 0, 0, 2], []]
    found = grown(evidence * copies)
    assert found == found[:5] * copies and found[:3] == [[0], [0, 2], [0, 1, 2]]
    assert len(found[3]) == 3 and found[3][-1] == 4 and not found[4]


def test_a_common_class_needs_evidence_too_unless_the_text_has_none():
    assert grown([[0, 0, 2, 0], [0, -1, 0, 0], [-1, -4, -3, 0]], counts=(1, 100)) == [[0, 2], [0], [0, 1]]


def test_it_does_not_grow_for_a_class_that_the_text_does_not_get():
    assert grown([[1, -1, 3, 0]], asked=0) == [[0]]


def test_a_long_text_tries_few_sizes():
    (found,) = grown([[-1, *[0] * 9998, 2]])
    assert found[-1] == 9999


def test_the_first_size_goes_by_the_length_alone():
    orders = (sufficient.Order(-np.arange(n), np.ones(n, bool)) for n in (0, 1, 12, 25, 150, 800))
    sizes = [order.first_mask().sum() for order in orders]
    assert sizes == [0, 1, 3, 5, 17, 62]


@pytest.fixture(scope="module")
def model(ticket_run):
    return agr_jax.load(ticket_run)


def test_the_label_is_the_whole_texts_from_a_few_words(model):
    found = model.explain(TEXTS)
    whole = model.predict_proba(TEXTS, [[1] * len(each.tokens) for each in found])
    assert (
        model.predict(TEXTS) == [each.label for each in found] == [model.classes[k] for k in whole.argmax(1)]
    )
    assert [each.label for each in found[:3]] == ["Shipping", "Billing", "Login"]
    assert all(1 <= sum(each.mask) <= 5 for each in found[:3])


@pytest.mark.parametrize(
    "how", [{}, {"sparsity": 0.01}, {"unit": "sentence"}, {"unit": "sentence", "sparsity": 0.3}]
)
def test_what_is_said_of_the_rationale_is_from_it_alone(model, how):
    found = model.explain(TEXTS, **how)
    masks = [each.mask for each in found]
    others = [[t if m else "crashes" for t, m in zip(e.tokens, e.mask, strict=True)] for e in found]
    for texts in (TEXTS, others):
        assert model.predict_proba(texts, masks).max(axis=1) == pytest.approx(
            [e.get("alone", e.probability) for e in found], abs=1e-5
        )
    assert all(any(map(str.isalnum, "".join(span["text"] for span in e.spans))) for e in found[:3])


def test_a_text_does_not_depend_on_the_others(model):
    alone = [model.explain([text])[0].mask for text in TEXTS]
    assert [each.mask for each in model.explain(TEXTS * 10)] == alone * 10
    assert model.predict_proba([]).shape == model.predict_proba([], []).shape == (0, len(model.classes))


def test_sentences_are_whole(agr, ticket_run):
    texts = [f"--text={text}" for text in TEXTS[:2]]
    lines = agr("explain", f"--workdir={ticket_run}", "--unit=sentence", "--format=jsonl", *texts).out
    assert [[span["text"] for span in json.loads(line)["spans"]] for line in lines.splitlines()] == [
        ["The parcel never arrived."],
        ["Hi team, I was charged twice?!"],
    ]


def test_a_share_is_still_met_when_one_is_asked_for(model):
    assert model.evaluate()["decode"] == "sufficient"
    for how in (
        {"sparsity": 0.5},
        {"sparsity": 0.5, "unit": "sentence"},
        {"decode": "share"},
        {"calibrate": "input"},
    ):
        found = model.evaluate(**how)
        assert found["decode"] == "share"
        assert found["sparsity"] == pytest.approx(how.get("sparsity", 0.2), abs=0.02)
    with pytest.raises(agr_jax.AgrError, match="--decode=share"):
        model.explain(TEXTS, sparsity=0.5, decode="sufficient")


def test_a_run_that_was_trained_for_a_share_decodes_so_too(agr, demo_run):
    found = json.loads(agr("evaluate", f"--workdir={demo_run}", "--decode=sufficient").out)
    assert found["decode"] == "sufficient" and found["accuracy"] > 0.9 and found["sparsity"] < 0.4


@pytest.mark.parametrize("masks", [[[1]], [[1, 0, 2]], [None], [], "101", [["a", "b", "c"]]])
def test_a_mask_that_does_not_fit_is_refused(model, masks):
    with pytest.raises(agr_jax.AgrError, match="masks"):
        model.predict_proba(["one two three"], masks)


def test_the_ngrams_of_another_run_are_refused(ticket_run, tmp_path):
    file = RunFolder(shutil.copytree(ticket_run, tmp_path / "run")).arrays("ngrams")
    file.write(file.read() | {"bias": file.read()["bias"] + 1})
    with pytest.raises(agr_jax.AgrError, match=r"ngrams\.npz does not belong"):
        agr_jax.load(tmp_path / "run")


def test_a_best_sentence_that_was_passed_over_is_shown_only_if_its_class_needs_it():
    best, order = np.array([True, False]), sufficient.Order(np.array([0, 1]), np.array([False, True]))
    # Without it, the first text's class falls from 2 to 1, and the second's rises to 3.
    needed, harmful = sufficient.confirmed(inquiry_of([[1, 1], [-1, 3]]), [order] * 2, [best] * 2)
    assert needed.may_show.all() and needed.ranks.argmax() == 0
    assert harmful is order


def test_only_the_best_sentences_may_answer_a_query_and_the_others_follow_by_priority():
    shape, evidence = Shape(np.arange(4), np.ones(4, bool), np.arange(4)), np.array([1.0, -1, 1, 1])
    every, best = (sufficient.Order.of(-np.arange(4), evidence, shape, True, most) for most in (0, 3))
    assert np.argsort(-every.ranks).tolist() == [0, 2, 3, 1] and every.may_show.sum() == 3
    assert best.may_show.tolist() == [True, False, True, False]
    assert np.argsort(-best.ranks).tolist() == [0, 2, 1, 3]


def test_a_best_sentence_that_another_backs_up_is_shown():
    def either(documents, masks):
        return np.multiply.outer([3 * mask.any() - 0.1 * mask.all() for mask in masks], [[0.0, 1.0]])

    reader, documents = Explainer.of(either, [POLARITY]), Documents([Document(("late", "lost"))])
    inquiry = Inquiry(reader, documents, np.zeros(1, int), reader.logits(documents)[:, 0], None)
    order = sufficient.Order(np.array([0, 1]), np.array([False, True]))
    assert sufficient.confirmed(inquiry, [order], [np.array([True, False])])[0].may_show.all()
