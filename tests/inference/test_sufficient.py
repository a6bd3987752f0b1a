"""The stopping rule on a predictor that adds up given numbers, and then on a trained one."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import log_softmax

import agr_jax
from agr_jax.inference import sufficient
from agr_jax.inference.predictor import Predictor, fitted_weights
from agr_jax.store.folder import RunFolder

TEXTS = [
    "Hello there. The parcel never arrived. Any news?",
    "Hi team, I was charged twice?! Thanks in advance!",
    "... !!! password ???",
    "?!",
    "",
]


class Adder:
    def __init__(self, evidence, counts):
        self.predictor = Predictor(None, counts)
        self.texts = SimpleNamespace(targets=None)
        self.evidence = [np.array(each, float) for each in evidence]

    def verdicts(self, masks, rows):
        totals = [self.evidence[row][mask].sum() for row, mask in zip(rows, masks, strict=True)]
        return log_softmax(np.outer(totals, [0, 1]) + np.log(self.predictor.class_counts), axis=1)


def sizes(evidence, demand, first=100, counts=(1, 1)):
    """Tokens are added from left to right."""
    reading, rows = Adder(evidence, counts), range(len(evidence))
    whole = reading.verdicts([np.ones(len(each), bool) for each in evidence], rows)
    masks, found = sufficient.grown(reading, whole, [-np.arange(len(e)) for e in evidence], first, demand)
    assert found == pytest.approx(reading.verdicts(masks, rows))
    return [int(mask.sum()) for mask in masks]


@pytest.mark.parametrize("copies", [1, 20])
def test_growth_stops_at_the_first_size_with_the_class_and_enough_margin(copies):
    evidence = [[3, 0, 0, 0], [0.1, 1, 1, 0], [2, -3, -1, 0], [0, 0, 0, 1], [3.5, 9, 9, 9], []] * copies
    assert sizes(evidence, 0.8) == [1, 3, 3, 4, 1, 0] * copies
    assert sizes(evidence, 0.4) == [1, 2, 2, 4, 1, 0] * copies
    assert sizes(evidence, 0.4, first=-2) == [3, 3, 3, 4, 3, 0] * copies


def test_a_common_class_needs_evidence_too_unless_the_text_has_none():
    assert sizes([[0, 0, 2, 0], [0, -1, 0, 0], [-1, -3, -3, 0]], 0.8, counts=(1, 100)) == [3, 1, 3]


def test_a_long_text_tries_few_sizes_and_ends_with_all_of_it():
    found = sufficient.thresholds(-np.arange(10_000), 1)
    assert found[:4] == [0, -1, -2, -3] and found[-1] == -9999 and len(found) < 45


def test_the_weights_find_the_temperature_and_drop_noise():
    random = np.random.default_rng(0)
    logits, noise = random.normal(0, 2, (2, 20_000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fitted_weights(np.stack([3 * logits, noise]), labels, np.ones(2)) == pytest.approx(
        [1 / 3, 0], abs=0.05
    )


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
    assert all(1 <= sum(each.mask) <= 4 for each in found[:3])


@pytest.mark.parametrize(
    "how", [{}, {"sparsity": 0.01}, {"unit": "sentence"}, {"unit": "sentence", "sparsity": 0.3}]
)
def test_the_probability_is_that_of_the_rationale_alone(model, how):
    found = model.explain(TEXTS, **how)
    masks = [each.mask for each in found]
    others = [[t if m else "crashes" for t, m in zip(e.tokens, e.mask, strict=True)] for e in found]
    for texts in (TEXTS, others):
        assert model.predict_proba(texts, masks).max(axis=1) == pytest.approx(
            [e.probability for e in found], abs=1e-5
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
    file = RunFolder(shutil.copytree(ticket_run, tmp_path / "run")).ngrams
    file.write(file.read() | {"bias": file.read()["bias"] + 1})
    with pytest.raises(agr_jax.AgrError, match=r"ngrams\.npz does not belong"):
        agr_jax.load(tmp_path / "run")
