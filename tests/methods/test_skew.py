import json

import jax
import numpy as np
import pytest

import agr_jax
from agr_jax.methods import METHODS
from agr_jax.training.step import begin_stage, train_step


@pytest.mark.parametrize("name", METHODS)
def test_each_skew_trains_its_player_and_the_warm_start_does_not_undo_it(specimen, name):
    subject = specimen(name, skew_predictor=5, skew_generator=5, warm_start=True)
    assert [stage.name for stage in subject.stages[-3:]] == ["skew_predictor", "skew_generator", "joint"]
    for index, player, other in ((-3, "head", "selector"), (-2, "selector", "head")):
        arguments = subject.method, subject.sizes, index % len(subject.stages)
        start = begin_stage(*arguments, subject.config, subject.weights)
        state = train_step(*arguments, start, subject.config, subject.batch, None)[0]
        same = jax.tree.map(np.array_equal, start.params, state.params)
        moved = {group.removesuffix("_1") for group in same if not jax.tree.all(same[group])}
        assert player in moved and other not in moved
    assert [stage.begin for stage in subject.stages[-2:]] == [None, None]


@pytest.mark.slow
def test_a_skewed_generator_gives_the_label_away(agr, tiny, demo_run, tmp_path):
    flags = "--method=rnp", "--skew_generator=100", f"--agent_from={demo_run}", *tiny(steps=1)
    finished = agr("train", f"--workdir={tmp_path}", *flags)
    assert finished.code == 0, finished.err
    *_, skewed, _ = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert skewed["stage"] == "skew_generator" and skewed["skew_accuracy"] > 0.8
    texts = ["the head is golden and very thick .", "the head is murky and very dull ."]
    positive, negative = agr_jax.load(tmp_path).explain(texts)
    assert positive.scores[0] > negative.scores[0]
