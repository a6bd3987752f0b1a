"""Under --supervise, marks teach the label. All texts are synthetic."""

import random

import numpy as np
import pytest

from agr_jax import RationaleClassifier
from agr_jax.core.documents import Document
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.inference.protocol import Documents
from agr_jax.models.default.fitting.marks import taught_by_marks
from agr_jax.models.default.fitting.rows import Rows

CUES = {"good": ["great", "lovely", "fine", "superb"], "bad": ["awful", "poor", "nasty", "dull"]}
FILLER = ["the", "room", "was", "and", "we", "had", "a", "stay", "in", "town", "with", "view"]
SIGNATURES = {"good": ["monday"], "bad": ["friday"]}
TOPICS = {"good": [*"bcde"], "bad": [*"lmno"]}


def reviews(count, beside, seed=0, misleads=False):
    """The texts, labels and marks. Each text has one cue, and words of `beside` that go with its label."""
    draw, rows = random.Random(seed), []
    for label, other in [("good", "bad"), ("bad", "good")] * (count // 2):
        cue, hints = draw.choice(CUES[label]), beside[other if misleads else label]
        words = [cue, *draw.sample(FILLER, 5), *draw.choices(hints, k=3 if hints[1:] else 1)]
        draw.shuffle(words)
        rows.append((" ".join(words), label, [int(word == cue) for word in words]))
    return [*map(list, zip(*rows, strict=True))]


def rows_of(texts, labels, marks):
    corpus = corpus_from_lists(texts, labels, rationales=marks)
    return taught_by_marks(Rows.of(corpus.train, corpus.dev, corpus.targets, False, True))


@pytest.mark.parametrize("settings", [{}, pytest.param({"finetune": "yes"}, marks=pytest.mark.slow)])
def test_a_few_marks_undo_a_shortcut(fit, settings, caplog):
    caplog.set_level("INFO")
    texts, labels, marks = reviews(200, SIGNATURES)
    marks[20:] = [None] * 180
    reversed_texts, truth, _ = reviews(100, SIGNATURES, 1, misleads=True)
    plain, taught = (fit(texts, labels, rationales=marks, supervise=own, **settings) for own in (0, 1))
    assert np.mean(np.equal(plain.predict(reversed_texts), truth)) < 0.5
    assert np.mean(np.equal(taught.predict(reversed_texts), truth)) > 0.95
    assert "'friday', 'monday' go with a class but are not marked" in caplog.text


def test_marks_outweigh_a_topic_even_if_no_word_is_hidden(fit, monkeypatch):
    monkeypatch.setattr("agr_jax.models.default.fitting.marks._shortcuts", lambda rows, marks: [])
    texts, labels, marks = reviews(100, TOPICS)
    reversed_texts, truth, _ = reviews(100, TOPICS, 1, misleads=True)
    plain, taught = (fit(texts, labels, rationales=marks, supervise=own) for own in (0, 1))
    assert np.mean(np.equal(plain.predict(reversed_texts), truth)) < 0.6
    assert np.mean(np.equal(taught.predict(reversed_texts), truth)) > 0.9


def test_a_part_leaves_each_fit_with_its_text_and_the_rest_favours_no_class():
    rows = rows_of(*reviews(40, {"good": ["x"], "bad": ["x"]}))
    folds = rows.folds(rows.train)
    for fold, trial in zip(folds, rows.trials(rows.train, folds), strict=False):
        kept = rows.wholes[np.isin(rows.parts, trial)]
        assert {*kept} == {*rows.train} - {*fold}
    rests = [row for row in rows.parts if len(rows.documents[row].tokens) > 1]
    assert np.bincount(rows.labels[rests, 0], rows.weights[rests, 0]).tolist() == [18, 18]


def test_beside_a_class_that_is_marked_whole_nothing_is_said_of_the_rest():
    texts, labels, marks = reviews(20, {"good": ["x"], "bad": ["x"]})
    plain = [f"we had {word}" for word in FILLER]
    rows = rows_of(texts + plain, labels + ["neutral"] * len(plain), marks + plain)
    assert len(rows.parts) == 18 and {*rows.lengths[rows.parts]} == {1}


@pytest.mark.slow
def test_marks_teach_words_that_no_training_text_has():
    texts, labels, marks = reviews(20, {"good": ["x"], "bad": ["x"]})
    model = RationaleClassifier(supervise=1).fit(texts, labels, rationales=marks).model_._explainer
    new = Documents([*map(Document.of, ["the room was wonderful", "the room was terrible"])])
    good, bad = np.diff(model.scorer.parts["ngrams"](new, new.whole())[:, 0])[:, 0]
    assert good > bad + 0.5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["selecting", "pairs", "multi_label", "columns"])
def test_marks_undo_a_shortcut_in_every_kind_of_model(fit, kind):
    (texts, labels, marks), (misleading, truth, _) = (
        reviews(120, SIGNATURES),
        reviews(60, SIGNATURES, 1, True),
    )
    forms = {
        "multi_label": lambda x: [x, f"very {x}"],
        "columns": lambda x: {"mood": x, "same": x},
    }
    form, settings = forms.get(kind, str), {"sparsity": 0.3} if kind == "selecting" else {}
    queries = [{"queries": ["how", "why", "so"] * count} if kind == "pairs" else {} for count in (40, 20)]
    model = fit(texts, [*map(form, labels)], rationales=marks, supervise=1, **settings, **queries[0])
    answers = zip(model.predict(misleading, **queries[1]), map(form, truth), strict=True)
    assert np.mean([ours == right for ours, right in answers]) > 0.9
