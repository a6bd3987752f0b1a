"""Evidence, flips and abstention, on scorers that add up given numbers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from agr_jax.api.model import Rationalizer
from agr_jax.evaluation import mask_probe
from agr_jax.inference.calibration import familiarity, reference_of
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.fitting import with_typicalities
from tests.inference.stand_ins import POLARITY, word_scorer

EXPLAINER = Explainer.of(
    word_scorer({"tasty": 2, "fresh": 1.5, "pricey": -2.5, "<b>": -3, "n't": -1}), [POLARITY]
)
MIXED = "So tasty and fresh , though it is a little pricey ."


def record(text, explainer=EXPLAINER, **how):
    return Rationalizer(explainer).explain([text], **how)[0]


def test_evidence_is_signed_and_the_probability_is_the_whole_texts():
    found = record(MIXED)
    assert found.evidence == [0, 2, 0, 1.5, 0, 0, 0, 0, 0, 0, -2.5, 0]
    assert [span["text"] for span in found.spans] == ["tasty and fresh"]
    assert "pricey" in found.against[0]["text"] and len(found.against) == 1
    assert [found.probability, found.alone, found.without] == pytest.approx(expit([1, 3.5, -2.5]), abs=1e-6)
    assert found.flip == {"spans": [{"start": 3, "end": 8, "text": "tasty"}], "label": "negative"}
    assert found.runner_up == {"label": "negative", "probability": pytest.approx(expit(-1), abs=1e-6)}
    assert "familiarity" not in found and not found.abstain


def test_a_flip_may_need_several_words_or_have_none():
    assert [span["text"] for span in record("tasty , fresh and tasty but pricey").flip["spans"]] == [
        "tasty",
        "fresh",
    ]
    assert record("tasty " * 9).flip is None and record("tasty").flip is None


def test_the_case_for_a_class_that_was_not_predicted():
    found = record(MIXED, label="negative")
    assert (found.label, found.predicted, found.evidence[10]) == ("negative", "positive", 2.5)
    assert "pricey" in found.spans[0]["text"] and found.flip["label"] == "negative"


def test_both_halves_of_a_word_are_shown():
    assert [span["text"] for span in record("It wasn't").spans] == ["wasn't"]


def test_a_terminal_and_a_notebook_show_it_without_colour():
    found = record("tasty fresh tasty . pricey")
    assert found.highlighted() == "positive (0.95): [[tasty fresh]] tasty . ~~pricey~~  (next: negative 0.05)"
    assert "\x1b[4m~~pricey~~\x1b[0m" in found.highlighted(colour=True)
    assert (
        '<s title="evidence against">pricey</s>' in found._repr_html_()
        and "next: negative" in found._repr_html_()
    )
    assert "(abstains; next" in record("?!").highlighted() and "abstains" in record("")._repr_html_()


def test_it_abstains_on_what_is_stranger_than_most_held_out_texts():
    explainer = with_typicalities(EXPLAINER, np.linspace(1, 5, 99))
    sure, unsure = record("tasty fresh", explainer), record("nothing known", explainer)
    assert sure.familiarity == pytest.approx(0.625, abs=0.01) and not sure.abstain and unsure.abstain
    assert record("tasty fresh", replace(explainer, coverage=0.3)).abstain
    assert unsure.label in POLARITY.classes


def test_familiarity_is_a_share_and_orders_even_the_strangest():
    held_out, new = np.random.default_rng(0).normal(size=(2, 5000))
    reference = reference_of(held_out)
    assert len(reference) == 1001 and np.mean(familiarity(new, reference) < 0.05) == pytest.approx(
        0.05, abs=0.01
    )
    assert np.all(np.diff(familiarity(np.array([-500.0, -50, -9, -8, 0]), reference)) > 0)


def test_the_mask_probe_finds_a_code_and_nothing_else():
    random = np.random.default_rng(0)
    choices, places = random.integers(2, size=300), np.arange(10)
    coded = mask_probe.scores([places == 9 * choice for choice in choices], choices)
    plain = mask_probe.scores([places == place for place in random.integers(10, size=300)], choices)
    assert coded["mask_probe"] == 1 and max(coded["length_probe"], *plain.values()) < 0.6
    assert mask_probe.scores([places < 3] * 20, choices[:20]) == {}


def test_the_mask_probe_finds_the_code_of_a_rare_verdict():
    """The code is shared with a tenth of the other texts, so it never makes the rare verdict the likelier."""
    rows, places = np.arange(1000), np.arange(10)
    found = mask_probe.scores([places == 9 * (row < 150) for row in rows], np.int32(rows < 50))
    assert found["mask_probe"] > 0.85 and found["length_probe"] == pytest.approx(0.5, abs=0.02)
