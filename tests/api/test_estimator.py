import pickle
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from agr_jax import AgrError, RationaleClassifier
from agr_jax.api.estimator import texts_and_queries

TOPICS = {"refund": 10, "password": 2, "parcel": -1}
TEXTS = [f"ticket {number} is about my {word}" for number in range(30) for word in TOPICS]  # synthetic
LABELS = [*TOPICS.values()] * 30
SMALL = {
    "method": "fr",
    "steps": 5,
    "agent_steps": 20,
    "hidden_size": 8,
    "embedding_size": 8,
    "batch_size": 16,
}


@pytest.fixture(scope="module")
def fitted():
    return RationaleClassifier(**SMALL).fit(pd.Series(TEXTS), LABELS)


def test_labels_come_back_in_their_type_and_agree(fitted):
    assert fitted.classes_.tolist() == [-1, 2, 10] and fitted.score(TEXTS, LABELS) == 1
    found = fitted.explain(TEXTS[:3])
    assert [each.label for each in found] == fitted.predict(TEXTS[:3]).tolist() == [10, 2, -1]
    assert fitted.predict_proba(TEXTS[:3]).max(axis=1) == pytest.approx(
        [e.probability for e in found], abs=1e-5
    )
    assert "refund]]" in found[0].highlighted() and "<b>10</b>" in found._repr_html_()


@pytest.mark.parametrize(
    "labels", [["b", "Z", "a"], [True, False, False], [1.0, 2.0, 3.0], ["10", "9", " 8"]]
)
def test_columns_follow_classes_whatever_their_order_in_the_run(labels):
    model = RationaleClassifier(**SMALL).fit(TEXTS, labels * 30)
    predicted = model.predict(TEXTS[:3]).tolist()
    assert predicted == labels and type(predicted[0]) is type(labels[0])


def test_a_clone_has_the_settings_and_no_model(fitted):
    copy = clone(fitted).set_params(seed=3)
    assert is_classifier(copy) and copy.get_params() == fitted.get_params() | {"seed": 3}
    with pytest.raises(NotFittedError):
        copy.predict(TEXTS)


@pytest.mark.slow
def test_it_is_cross_validated_and_searched():
    assert cross_val_score(RationaleClassifier(**SMALL), TEXTS, LABELS, cv=2).tolist() == [1, 1]
    grid = {"learning_rate": [1e-3, 1e-2]}
    search = GridSearchCV(
        RationaleClassifier(**SMALL), grid, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    best = search.fit(TEXTS, LABELS).best_estimator_
    assert best.model_.config.learning_rate == search.best_params_["learning_rate"]
    assert np.ptp(search.cv_results_["mean_test_score"]) > 0


def test_a_fit_leaves_no_file_and_no_warning_and_its_pickle_opens_in_another_process(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("AGR_CACHE_DIR", str(tmp_path / "cache"))
    model = RationaleClassifier(**SMALL).fit(TEXTS, LABELS)
    assert not list(tmp_path.iterdir()) and "only one example" not in caplog.text
    packed, expected = pickle.dumps(model), model.predict_proba(TEXTS[:3])
    program = f"import pickle, sys; print(*pickle.load(sys.stdin.buffer).predict_proba({TEXTS[:3]}).ravel())"
    printed = subprocess.run([sys.executable, "-c", program], input=packed, capture_output=True, check=True)
    assert [*map(float, printed.stdout.split())] == pytest.approx(expected.ravel())


def test_it_takes_scikit_learn_s_own_keywords(fitted):
    model = RationaleClassifier(**SMALL, random_state=0).fit(
        X=TEXTS, y=LABELS, sample_weight=[3] * len(TEXTS)
    )
    assert model.predict_proba(X=TEXTS).tolist() == fitted.predict_proba(TEXTS).tolist()
    assert model.predict(X=TEXTS).tolist() == LABELS and model.score(X=TEXTS, y=LABELS) == 1
    seeds = [
        clone(model).set_params(random_state=state).fit(TEXTS, LABELS).model_.config.seed
        for state in (7, np.random.RandomState(1))
    ]
    assert seeds == [7, np.random.RandomState(1).randint(2**31)]


@pytest.mark.parametrize("favoured", ["old", "new"])
@pytest.mark.parametrize("way", ["sample_weight", "class_weight"])
@pytest.mark.slow
def test_weights_decide_between_labels_that_contradict_each_other(favoured, way):
    texts, labels = [f"ticket {number} is about my refund" for number in range(90)], ["old", "new"] * 45
    weights = [20 if label == favoured else 1 for label in labels] if way == "sample_weight" else None
    model = RationaleClassifier(**SMALL, class_weight=None if weights else {favoured: 20})
    found = model.fit(texts, labels, sample_weight=weights).predict_proba(["ticket 999 is about my refund"])
    assert found[0, model.classes_.tolist().index(favoured)] > 0.8


def test_a_row_without_a_label_or_a_weight_is_left_out(fitted):
    texts, expected = [*TEXTS, "ticket 1 is about my refund too"], fitted.predict_proba(TEXTS).tolist()
    for labels in ([*LABELS, None], np.array([*LABELS, np.nan]), pd.Series([*LABELS, pd.NA], dtype="Int64")):
        model = RationaleClassifier(**SMALL).fit(texts, labels)
        assert model.predict_proba(TEXTS).tolist() == expected and model.score(texts, labels) == 1
    model = RationaleClassifier(**SMALL).fit(texts, [*LABELS, 2], sample_weight=[1] * len(TEXTS) + [0])
    assert model.predict_proba(TEXTS).tolist() == expected


@pytest.mark.slow
def test_polars_columns_are_read():
    tags = [[f"topic {label}"] + ["late"] * (label < 0) for label in LABELS]
    frame = pl.DataFrame({"text": [*TEXTS, "not yet judged"], "tags": [*tags, None]})
    model = RationaleClassifier(**SMALL).fit(frame["text"], frame["tags"])
    assert model.predict(frame["text"][:3]) == [*map(sorted, tags[:3])]
    assert model.score(frame.select("text"), frame["tags"]) == 1


QUERIES = [f"is it about the {word}" for word in TOPICS for _ in range(30)]


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"query": QUERIES, "passage": TEXTS}),
        pd.DataFrame({"claim": QUERIES, "text": TEXTS}),
        pl.DataFrame({"first": TEXTS, "second": QUERIES}),
        np.array([TEXTS, QUERIES]).T,
        [*zip(TEXTS, QUERIES, strict=True)],
    ],
)
def test_pairs_are_two_columns(X):
    texts, queries = texts_and_queries(X, None, None, paired=False)
    assert ([*texts], [*queries]) == (TEXTS, QUERIES)


@pytest.mark.slow
def test_pairs_are_cross_validated_with_any_scorer():
    X = pd.DataFrame({"page": TEXTS, "claim": QUERIES, "id": range(90)})
    model = RationaleClassifier(**SMALL, text_column="page", query_column="claim")
    assert cross_val_score(model, X, LABELS, cv=2, scoring="roc_auc_ovr", error_score="raise").min() > 0.9
    (record,) = model.fit(X, LABELS).explain(X[:1])
    assert (record.text, record.query) == (TEXTS[0], QUERIES[0])


@pytest.mark.parametrize(
    ("settings", "given", "cause"),
    [
        ({"seed": 1, "random_state": 1}, {}, "Give only one"),
        ({}, {"sample_weight": [1]}, "90 texts but 1 weight in"),
        ({}, {"sample_weight": [-1] * 90}, r"sample_weight\[0\] is -1"),
        ({}, {"sample_weight": [0] * 90}, "is zero"),
        ({"class_weight": {"late": 2}}, {}, "'late', which is not a label"),
        ({"class_weight": "even"}, {}, "Choose from: balanced"),
        ({}, {"y": [None] * 90}, "no label"),
        ({}, {"y": ["a", 1] * 45}, "mixes text with numbers"),
    ],
)
def test_bad_weights_and_labels_are_named(settings, given, cause):
    with pytest.raises(AgrError, match=cause):
        RationaleClassifier(**SMALL | settings).fit(**{"X": TEXTS, "y": LABELS} | given)


def test_mistakes_are_named():
    with pytest.raises(AgrError, match="Did you mean sparsity"):
        RationaleClassifier(sparsty=0.1)
    with pytest.raises(AgrError, match="spellings of one class"):
        RationaleClassifier().fit(TEXTS, ["yes", "Yes", "no"] * 30)
