"""Labels come back in the type that Python gave them in, after saving and loading too."""

import pickle

import numpy as np
import pandas as pd
import pytest

import agr_jax

WORDS = ["refund", "password", "parcel"]
TEXTS = [f"{start} my {word} {end}" for start in "abcde" for end in "vwxyz" for word in WORDS]  # synthetic


@pytest.fixture
def reopened(tiny_model, tmp_path):
    """Fits on one label for each of WORDS, by `train` or by the estimator. Gives the saved model."""

    def reopened(labels, by_estimator):
        if by_estimator:
            model = agr_jax.RationaleClassifier(encoder=tiny_model).fit(TEXTS, labels).model_
        else:
            model = agr_jax.train(agr_jax.Config(encoder=tiny_model), TEXTS, labels, workdir=tmp_path / "run")
        model.save(tmp_path / "model")
        loaded = pickle.loads(pickle.dumps(agr_jax.load(tmp_path / "model")))
        assert repr(loaded.predict(TEXTS[:3])) == repr(model.predict(TEXTS[:3]))
        return loaded

    return reopened


# `repr` tells 1 from 1.0 and True, which compare equal.
@pytest.mark.parametrize(
    ("labels", "by_estimator"),
    [([10, 2, -1], True), ([True, False, False], True), ([1.0, 10.0, 0.5], False), (["1", "2", "3"], False)],
)
def test_one_label(reopened, labels, by_estimator):
    model = reopened(np.array(labels * 25), by_estimator)
    records = model.explain(TEXTS[:3])
    assert repr(model.predict(TEXTS[:3])) == repr([each.label for each in records]) == repr(labels)
    assert repr(model.classes) == repr(tuple(sorted({*labels})))
    (asked,) = model.explain(TEXTS[1:2], label=labels[0])
    assert repr([asked.label, asked.predicted, asked.runner_up["label"]]) == repr([*labels[:2], labels[1]])
    assert model.evaluate(TEXTS[:3], labels)["accuracy"] == 1


@pytest.mark.parametrize("by_estimator", [False, True])
def test_label_columns(reopened, by_estimator):
    table = pd.DataFrame({"stars": [1, 3, 5], "urgent": [True, False, True], "team": ["7", "7", "8"]})
    model = reopened(pd.concat([table] * 25), by_estimator)
    assert repr(model.predict(TEXTS[:3])) == repr(table.to_dict("records"))
    assert model.predict(TEXTS[:3], target="stars") == [*model.classes["stars"]] == [1, 3, 5]
    assert model.explain(TEXTS[:1])[0].targets["urgent"]["label"] is True


@pytest.mark.parametrize("by_estimator", [False, True])
def test_multi_label_data(reopened, by_estimator):
    labels = [[3], [3, 20], [7]]
    model = reopened(labels * 25, by_estimator)
    assert model.predict(TEXTS[:3]) == labels
    assert model.targets == (*model.thresholds,) == (3, 7, 20)
    assert model.predict(TEXTS[:3], target=20) == ["no", "yes", "no"]
    (record,) = model.explain(TEXTS[1:2])
    assert record.labels == sorted(record.targets) == [3, 20] and "<b>20</b>" in record._repr_html_()
