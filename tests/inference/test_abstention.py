"""How the share of texts to leave is divided between strange ones and unsure ones."""

import numpy as np
import pytest

from agr_jax.inference.calibration import Calibration, bars_of, least_to_answer

RANDOM = np.random.default_rng(0)
FAMILIARITIES, CONFIDENCES = RANDOM.random(4000), RANDOM.uniform(0.4, 1, 4000)


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.87, 0.95])
def test_it_is_nearly_as_accurate_as_a_threshold_and_still_leaves_the_strangest(coverage):
    strange, unsure = least_to_answer(bars_of(FAMILIARITIES, CONFIDENCES, 4000), coverage)
    answered = CONFIDENCES[(strange <= FAMILIARITIES) & (unsure <= CONFIDENCES)]
    assert len(answered) / 4000 == pytest.approx(coverage, abs=0.005) and strange >= 0.01
    assert answered.mean() > np.sort(CONFIDENCES)[-len(answered) :].mean() - 0.004


def test_where_every_answer_is_sure_only_strange_texts_are_left():
    strange, _ = least_to_answer(bars_of(FAMILIARITIES, 1 - CONFIDENCES / 1000, 4000), 0.9)
    assert strange == pytest.approx(0.1)


def test_full_coverage_answers_all_and_a_model_without_bars_goes_by_familiarity():
    assert least_to_answer(bars_of(FAMILIARITIES[:2], CONFIDENCES[:2], 2), 1) == (0, 0)
    assert least_to_answer(Calibration.neutral(1).bars, 0.8) == pytest.approx((0.2, 0))
