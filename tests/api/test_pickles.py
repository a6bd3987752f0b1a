"""A model lives in memory, so its pickle is whole whatever became of its folder."""

import gzip
import json
import pickle
import pickletools
import shutil
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest

import agr_jax
from agr_jax import RationaleClassifier
from agr_jax.methods import make_agr
from tests.api.test_estimator import LABELS, SMALL, TEXTS

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("fate", ["removed", "reused"])
def test_an_estimator_keeps_its_own_model(tmp_path, fate):
    estimator = RationaleClassifier(**SMALL, workdir=tmp_path / "run").fit(TEXTS, LABELS)
    expected = estimator.explain(TEXTS[:3])
    assert agr_jax.load(tmp_path / "run").explain(TEXTS[:3]) == estimator.model_.explain(TEXTS[:3])
    shutil.rmtree(tmp_path / "run")
    if fate == "reused":
        RationaleClassifier(**SMALL, workdir=tmp_path / "run").fit(TEXTS, LABELS[1:] + LABELS[:1])
    joblib.dump(estimator, tmp_path / "model.joblib")
    again = joblib.load(tmp_path / "model.joblib")
    assert again.explain(TEXTS[:3]) == estimator.explain(TEXTS[:3]) == expected
    assert again.model_.evaluate(TEXTS, LABELS)["baseline_accuracy"] == 1


@pytest.mark.parametrize(
    "name",
    [
        "format_1",
        "format_2_columns",
        "format_2_tags",
        "format_2_transformer",
        "format_3",
        "format_3_agent",
        "format_4_agent",
    ],
)
def test_a_loaded_model_explains_scores_and_reports_as_before(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name / "run", tmp_path / "run")
    model, texts = agr_jax.load(folder), json.loads((FIXTURES / name / "expected.json").read_text())["texts"]
    shutil.rmtree(folder)
    expected, packed = (model.explain(texts), model.evaluate(texts)), pickle.dumps(model)
    again = pickle.loads(packed)
    assert (again.explain(texts), again.evaluate(texts), again.config) == (*expected, model.config)
    assert pickle.loads(pickle.dumps(expected[0])) == expected[0]
    named = {
        x
        for _, x, _ in pickletools.genops(packed)
        if isinstance(x, str) and x.startswith(("agr_jax", "flax", "jax"))
    }
    assert named == {"agr_jax.api.model"}


@pytest.mark.slow
def test_a_method_object_travels_with_its_model(tmp_path):
    method = make_agr("halved", reward=lambda *arguments: agr_jax.rewards.causal_reward(*arguments) / 2)
    estimator = RationaleClassifier(**SMALL | {"method": method, "steps": 1}).fit(TEXTS, LABELS)
    again = pickle.loads(pickle.dumps(estimator))
    assert again.explain(TEXTS[:3]) == estimator.explain(TEXTS[:3]) and again.method.name == "halved"


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("estimators/*.pickle.gz")), ids=lambda path: path.name)
def test_an_estimator_of_each_format_opens_whole(path):
    if "method" in path.name and sys.version_info[:2] != (3, 11):
        pytest.skip("A pickled Method holds the bytecode of Python 3.11.")
    expected = json.loads(path.with_name(path.name.replace(".pickle.gz", ".json")).read_text())
    estimator = pickle.loads(pickle.dumps(pickle.loads(gzip.decompress(path.read_bytes()))))
    predicted = estimator.predict(expected["texts"])
    assert (predicted if isinstance(predicted, list) else predicted.tolist()) == expected["predicted"]
    if "probabilities" in expected:
        found = np.hstack(estimator.predict_proba(expected["texts"]))
        assert found == pytest.approx(np.array(expected["probabilities"]), abs=1e-4)
    # Format 2 had a temperature for its rationales, so its logits are today's times one number.
    for name, was in expected.get("tempered", {}).items():
        now = estimator.model_.predict_proba(expected["texts"], target=name or None)
        ours, theirs = (np.diff(np.log(each)).ravel() for each in (now, was))
        assert ours / np.linalg.norm(ours) == pytest.approx(theirs / np.linalg.norm(theirs), abs=1e-4)
    assert estimator.model_.evaluate(expected["texts"])["examples"] == len(expected["texts"])
    assert estimator.get_params()["random_state"] is None
