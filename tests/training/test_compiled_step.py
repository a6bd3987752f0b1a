"""A whole AGR run, through the compiled path."""

import json
from dataclasses import replace

import numpy as np
import pytest

import agr_jax
from agr_jax.data.corpus import load_corpus
from agr_jax.data.spec import DataSpec
from agr_jax.evaluation import validation
from agr_jax.inference.fitting import Dev, fitted
from agr_jax.methods import METHODS, Phase
from agr_jax.training import dataset
from tests.inference.stand_ins import explainer_in


def data_of(run):
    config, vocabulary = run.history.config, run.ranker.runner.features.vocabulary
    return dataset.encoded(load_corpus(DataSpec.of(config)), vocabulary, config, "")


def test_each_evaluation_logs_every_term_and_the_reward(demo_run):
    lines = [json.loads(line) for line in (demo_run / "metrics.jsonl").read_text().splitlines()]
    assert [(line["stage"], line["step"]) for line in lines] == [
        (stage, step) for stage in ("agent", "joint") for step in (50, 100)
    ]
    terms = [f"{term}_loss" for term in ("task", "sparsity", "continuity", "agent", "policy", "teaching")]
    assert lines[-1]["loss"] == pytest.approx(sum(lines[-1][term] for term in terms), abs=1e-4)
    assert {"reward", "time"} <= lines[-1].keys()


@pytest.mark.parametrize("checkpoint", ["last", "best"])
def test_a_reloaded_checkpoint_repeats_the_logged_score(demo_run, checkpoint):
    run = explainer_in(demo_run, checkpoint=checkpoint)
    joint = [line for line in run.history.lines if line["stage"] == "joint"]
    logged = joint[-1] if checkpoint == "last" else min(joint, key=lambda line: line["dev_loss"])
    dev = Dev.of(data_of(run).dev_examples, run.targets, False, run.history.config.max_length)
    judge = run.history.references()["judge"].parts["judge"]
    scores = validation.of_explainer(fitted(run, dev), judge, dev, [{}])
    masks = [result.of(0).mask for result in run.stream(lambda: dev.documents)]
    assert np.concatenate(masks).mean() == pytest.approx(logged["dev_sparsity"], abs=1e-5)
    assert scores == pytest.approx({name: logged[name] for name in scores}, abs=1e-5)


def test_the_step_is_traced_once_whatever_the_lengths(demo_run, tiny_settings, tmp_path):
    widths = []

    def stages(config):
        *before, joint = METHODS["agr"].stages(config)

        def loss(model):
            widths.append(model.batch.tokens.shape[1])
            return joint.phases[0].loss(model)

        return *before, joint._replace(phases=(Phase(loss, joint.phases[0].updates),))

    config = agr_jax.Config(**tiny_settings | {"steps": 30, "eval_every": 10, "agent_from": demo_run})
    agr_jax.train(config, workdir=tmp_path / "run", method=replace(METHODS["agr"], stages=stages))
    lengths = data_of(explainer_in(demo_run)).train.lengths
    assert widths == [lengths.max() + -lengths.max() % 16] and lengths.min() <= widths[0] - 16
