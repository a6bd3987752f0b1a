import numpy as np
import pytest
from sklearn import metrics as sk

from agr_jax.api.model import Rationalizer
from agr_jax.core.documents import Document
from agr_jax.core.facts import Target, labels_of
from agr_jax.evaluation import label_scores
from agr_jax.inference.blend import Blend, Frequencies
from agr_jax.inference.explainer import Explainer
from tests.inference.stand_ins import word_scorer


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_label_scores_match_scikit_learn():
    random = np.random.default_rng(0)
    labels, predicted = random.choice(3, 200, p=[0.7, 0.2, 0.1]), random.choice(4, 200)
    expected = {
        "accuracy": sk.accuracy_score(labels, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, predicted),
        "label_f1": sk.f1_score(labels, predicted, average="macro"),
    }
    assert label_scores.scores(predicted, labels) == pytest.approx(expected)
    each = sk.f1_score(labels, predicted, labels=range(5), average=None, zero_division=0)
    assert label_scores.class_f1(predicted, labels, 5) == pytest.approx(each)


def test_probabilities_take_the_class_frequencies_back_in():
    targets, log_odds = [Target("", ["a", "b"], [90, 10])], {"nine": np.log(9), "never": -1e4}
    blend = Blend({"network": word_scorer(log_odds), "frequencies": Frequencies(targets)})
    found = Rationalizer(Explainer.of(blend, targets)).predict_proba(["any", "nine", "never"])
    assert found == pytest.approx(np.array([[0.9, 0.1], [0.5, 0.5], [1, 0]]))


def test_a_label_that_is_missing_or_unknown_has_no_class():
    documents = [Document((), label) for label in ("b", None, "c", "a")]
    assert labels_of(documents, [Target("", ["a", "b"])]).ravel().tolist() == [1, -1, -1, 0]


def test_the_calibration_error_is_the_gap_in_each_bin():
    probabilities = np.array([[0.9, 0.1]] * 4 + [[0.45, 0.55]] * 2 + [[0.0, 1.0]] * 2)
    error = label_scores.calibration_error(probabilities, np.array([0, 0, 1, 1, 1, 1, 1, 1]))
    assert error == pytest.approx((4 * 0.4 + 2 * 0.45) / 8)
