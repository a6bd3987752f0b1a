"""A scorer of a few lines of NumPy gets all that a trained run does."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from agr_jax.api.model import Rationalizer
from agr_jax.core.documents import Document
from agr_jax.core.facts import Target
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.web.report.page import Request
from agr_jax.web.report.run_page import run_page
from tests.inference.stand_ins import POLARITY, word_scorer

FOOD, STAFF = {"tasty": 3, "cold": -2}, {"kind": 2, "rude": -3}
TEXTS = ["The soup was Tasty,  and the waiter rude.", "Cold soup.\nKind staff.", "So tasty and kind"]
LABELS = ["positive", "negative", "negative"]


def spans(record):
    return [span["text"] for span in record["spans"]]


@pytest.fixture
def explainer():
    return Explainer.of(word_scorer(FOOD), [POLARITY])


@pytest.fixture
def columns():
    return Explainer.of(
        word_scorer(FOOD, STAFF), [POLARITY._replace(name=name) for name in ("food", "staff")]
    )


def test_it_gets_records(explainer):
    *found, empty = Rationalizer(explainer).explain([*TEXTS, ""])
    assert [(each.label, spans(each)) for each in found] == [
        ("positive", ["was Tasty,"]),
        ("negative", ["Cold soup"]),
        ("positive", ["tasty"]),
    ]
    assert found[0].probability == pytest.approx(1 / (1 + np.exp(-3)), abs=1e-6)
    assert (found[0].text, empty.mask) == (TEXTS[0], [])
    assert spans(Rationalizer(explainer).explain(TEXTS, unit="sentence")[1]) == ["Cold soup."]


def test_it_gets_scores(explainer):
    found = Rationalizer(explainer).evaluate(TEXTS, LABELS, ["Tasty", "Cold soup", None])
    assert (found["accuracy"], found["precision"], found["recall"]) == pytest.approx((2 / 3, 3 / 5, 1))
    assert found["sufficiency"] == pytest.approx(0) and found["comprehensiveness"] > 0.3
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_it_gets_a_report(explainer, tmp_path):
    examples = [replace(Document.of(text), label=label) for text, label in zip(TEXTS, LABELS, strict=True)]
    page = run_page(explainer, Request(), examples)
    assert re.search(r"Accuracy</th><td>66\.7", page) and page.count("✗ wrong") == 1
    Rationalizer(explainer).report(tmp_path / "page.html", TEXTS)
    assert "The soup <mark>was Tasty,</mark>  and" in (tmp_path / "page.html").read_text("utf-8")


def test_a_share_is_found_on_the_input(explainer):
    found = Rationalizer(explainer).explain(TEXTS, sparsity=0.15)
    assert [spans(each) for each in found] == [["Tasty"], ["Cold"], ["tasty"]]


def test_each_column_reads_as_a_model_of_that_one(explainer, columns, tmp_path):
    model, alone = Rationalizer(columns), Rationalizer(explainer)
    assert model.explain(TEXTS, target="Food") == alone.explain(TEXTS)
    assert [spans(each.targets["staff"]) for each in model.explain(TEXTS)] == [
        ["waiter rude."],
        ["Kind staff"],
        ["kind"],
    ]
    assert model.predict(TEXTS)[0] == {"food": "positive", "staff": "negative"}
    found = model.evaluate(TEXTS, {"food": LABELS, "staff": ["negative", "positive", None]})
    assert [own["accuracy"] for own in found["targets"].values()] == pytest.approx([2 / 3, 1])
    model.report(tmp_path / "page.html", TEXTS)
    assert 'data-target="1">waiter rude.</mark>' in (tmp_path / "page.html").read_text("utf-8")


def test_targets_may_have_fewer_classes_than_others():
    def scorer(documents, masks):
        return np.tile([0.0, 1.0, 9.0], (len(documents), 2, 1))

    model = Rationalizer(Explainer.of(scorer, [Target("two", ["a", "b"]), Target("three", ["a", "b", "c"])]))
    assert model.predict(["text"]) == [{"two": "b", "three": "c"}]
    assert model.predict_proba(["text"])["two"].sum() == pytest.approx(1)


def test_predict_reads_each_text_once_and_ranks_nothing(columns):
    asked = []

    def scorer(documents, masks):
        asked.extend(masks)
        return columns.scorer(documents, masks)

    labels = Rationalizer(replace(columns, scorer=scorer, ranker=None)).predict(TEXTS)
    assert labels == [
        {name: own.label for name, own in e.targets.items()} for e in Rationalizer(columns).explain(TEXTS)
    ]
    assert [mask.all() for mask in asked] == [True] * len(TEXTS)


def test_documents_are_prepared_once_for_any_rows():
    calls, documents = [], Documents([*map(Document.of, TEXTS)])

    def lengths(whole):
        calls.append(len(whole))
        return np.array([len(each.tokens) for each in whole])

    taken = documents.take(np.array([2, 0, 2])).take(np.array([1, 2]))
    assert taken.prepared(lengths)[taken.rows].tolist() == [len(each.tokens) for each in taken] == [10, 4]
    assert len(documents.prepared(lengths)) == 3 and calls == [3]
