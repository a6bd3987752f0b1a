"""A whole AGR run, through the compiled path."""

import json
from dataclasses import replace

import numpy as np
import pytest

import agr_jax
from agr_jax.data.batching import bucket_widths
from agr_jax.data.corpus import load_corpus
from agr_jax.encoders import skips_padding
from agr_jax.evaluation import validation
from agr_jax.evaluation.judge import judge_of
from agr_jax.inference.loaded import LoadedRun
from agr_jax.methods import METHODS, Phase
from agr_jax.training import dataset


def dev_texts(run):
    return dataset.encoded(load_corpus(run.spec), run.vocabulary, run.config, "")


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
    run = LoadedRun(demo_run, checkpoint)
    joint = [line for line in run.folder.read_metrics() if line["stage"] == "joint"]
    logged = joint[-1] if checkpoint == "last" else min(joint, key=lambda line: line["dev_loss"])
    scores = validation.fitted_and_scored([run.selector.predictor], judge_of(run), dev_texts(run), [{}])[1]()
    found = run.selector.select(dev_texts(run).dev, run.selector.threshold(run.config.sparsity))
    assert np.concatenate(found.masks).mean() == pytest.approx(logged["dev_sparsity"], abs=1e-5)
    assert scores == pytest.approx({name: logged[name] for name in scores}, abs=1e-5)


def test_the_step_is_traced_once_for_each_bucket(demo_run, tiny_settings, tmp_path):
    widths = []

    def stages(config):
        *before, joint = METHODS["agr"].stages(config)

        def loss(model):
            widths.append(model.batch.tokens.shape[1])
            return joint.phases[0].loss(model)

        return *before, joint._replace(phases=(Phase(loss, joint.phases[0].updates),))

    config = agr_jax.Config(**tiny_settings | {"steps": 30, "eval_every": 10, "agent_from": demo_run})
    agr_jax.train(config, workdir=tmp_path / "run", method=replace(METHODS["agr"], stages=stages))
    run = LoadedRun(demo_run)
    lengths, size = dev_texts(run).train.lengths, run.config.batch_size
    assert len(bucket_widths(lengths, size)) > 1
    assert tuple(sorted(widths)) == bucket_widths(lengths, size, skips_padding(run.config))
