import numpy as np
import pytest
from scipy.special import logit

from agr_jax.evaluation import degeneration

LENGTH = 30
LABELS = np.array([0, 1, 1, 1] * 100)
PLACES = np.random.default_rng(0).integers(3, LENGTH - 3, len(LABELS))  # of each text's one telling word


def word_judge(masks):
    """Right if it sees the telling word; otherwise it says class 0."""
    return np.array([label * mask[at] for label, mask, at in zip(LABELS, masks, PLACES, strict=True)])


def checked(spans):
    masks = [(start <= np.arange(LENGTH)) & (np.arange(LENGTH) < end) for start, end in spans]
    signs = degeneration.check(word_judge, masks, LABELS)
    return signs, "; ".join(degeneration.symptoms(signs, 0.2))


def test_selecting_the_telling_word_is_healthy():
    signs, found = checked((at - 3, at + 3) for at in PLACES)
    assert found == ""
    assert {*signs, "judge_text", "judge_chance", "decisiveness"} == set(degeneration.SIGNS)
    assert signs["judge_rationale"] == 1
    assert signs["judge_random"] == pytest.approx(0.5 + 0.5 * 6 / LENGTH, abs=0.04)
    assert signs["position_accuracy"] == pytest.approx(0.5, abs=0.08)


def test_a_label_passed_by_position_is_found():
    signs, found = checked((0, 3) if label else (LENGTH - 3, LENGTH) for label in LABELS)
    assert (signs["position_accuracy"], signs["judge_rationale"]) == (1, 0.5)
    assert "positions tell the label" in found
    assert "random selections" in found


@pytest.mark.parametrize(
    ("span", "sign", "wording"),
    [((0, 1), "empty_share", "are empty"), ((0, LENGTH), "full_share", "whole text")],
)
def test_empty_and_full_selections_are_found(span, sign, wording):
    signs, found = checked([span] * len(LABELS))
    assert signs[sign] == 1
    assert wording in found


@pytest.mark.parametrize(
    ("chances", "expected"), [([0.2] * 5, 0), ([1, 0, 0, 0, 0], 1), ([0.25, 0.75], 0.25), ([0] * 5, 0)]
)
def test_decisiveness_is_the_share_of_a_masks_variance_that_the_generator_explains(chances, expected):
    assert degeneration.decisiveness(logit(np.array(chances, float))) == pytest.approx(expected, abs=1e-9)


def test_an_undecided_generator_is_found_where_it_alone_ranks_the_words():
    signs, _ = checked((at - 3, at + 3) for at in PLACES)
    undecided = signs | {"decisiveness": 0.01}
    assert ["same chance" in each for each in degeneration.symptoms(undecided, 0.2)] == [True]
    assert degeneration.symptoms(undecided, 0.2, "sufficient") == []
    assert degeneration.symptoms(signs | {"decisiveness": 0.3}, 0.2) == []


def test_a_generator_stuck_on_the_opening_is_found():
    signs, found = checked([(0, 10)] * len(LABELS))
    assert signs["judge_rationale"] == signs["judge_first"] < signs["judge_rest"]
    assert "first words" in found
    assert "first words" not in "".join(degeneration.symptoms(signs, 0.2, "sufficient"))


@pytest.mark.parametrize("other", [{"judge_first": 0.9}, {"judge_rest": 0.95}])
def test_a_telling_opening_or_repeated_evidence_is_no_fault(other):
    signs, _ = checked((at - 3, at + 3) for at in PLACES)
    assert degeneration.symptoms(signs | {"judge_rationale": 0.9} | other, 0.2) == []


@pytest.mark.filterwarnings("error")
def test_positions_are_read_from_the_fewest_and_shortest_texts():
    masks = [np.ones(1, bool), np.zeros(0, bool)]
    assert 0 <= degeneration.position_accuracy(masks, np.array([2, 0])) <= 1


def test_a_judge_that_gets_nothing_from_the_text_accuses_no_rationale():
    signs = dict.fromkeys(degeneration.SIGNS, 0.0) | {
        "judge_rationale": 0.71,
        "judge_random": 0.71,
        "judge_chance": 0.5,
        "decisiveness": 1,
    }
    assert degeneration.symptoms(signs | {"judge_text": 0.70}, 0.2) == []
    assert len(degeneration.symptoms(signs | {"judge_text": 0.80}, 0.2)) == 1
