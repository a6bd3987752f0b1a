"""Every method through the real trainer, on the synthetic demo corpus."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agr_jax.methods import METHODS
from tests.training.runs.helpers import signal_at

STEPS = 400
# A fifth of the tokens are planted, so a random fifth scores 0.2.
FAR_ABOVE_CHANCE = 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_trains_resumes_and_finds_the_planted_rationales(agr, tiny, demo_run, tmp_path, name):
    workdir = f"--workdir={tmp_path}"
    flags = [workdir, f"--method={name}", f"--agent_from={demo_run}"]
    flags += tiny(steps=STEPS, eval_every=STEPS, batch_size=32)
    with signal_at("joint", 10):
        assert agr("train", *flags).code == 143
    finished = agr("train", *flags)
    assert finished.code == 0 and "resumes at joint step" in finished.err, finished.err

    scores = json.loads(agr("evaluate", workdir, "--calibrate=input").out)
    assert scores["sparsity"] == pytest.approx(0.2, abs=0.01)
    assert scores["f1"] > FAR_ABOVE_CHANCE and scores["accuracy"] > 0.9

    sentences = (
        "i had this at the pub on monday . the taste is bland and very burnt . "
        "the head is golden and very thick . i found the aroma floral and quite fresh . "
        "the body is thin and rather flat ."
    )
    explained = json.loads(agr("explain", workdir, f"--text={sentences}", "--format=jsonl").out)
    assert explained["label"] == "positive" and 0 < sum(explained["mask"]) < len(explained["tokens"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pretrained"), [*((name, False) for name in METHODS), ("agr", True), ("fr", True)]
)
def test_a_split_batch_and_vmapped_runs_agree(name, pretrained, tiny_model):
    settings = (
        {"encoder": tiny_model, "frozen_layers": 1, "encoder_learning_rate": 1e-6} if pretrained else {}
    )
    finished = subprocess.run(
        [sys.executable, "-m", "tests.methods.on_two_devices", name, json.dumps(settings)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr


def test_invrat_without_environments_says_so_before_training(agr, tmp_path):
    file = tmp_path / "reviews.csv"
    file.write_text("text,label\n" + "".join(f"beer number {row},{row % 2}\n" for row in range(40)))
    finished = agr("train", f"--workdir={tmp_path / 'run'}", f"--train_file={file}", "--method=invrat")
    assert finished.code == 2 and "--environment_column" in finished.err
    assert not (tmp_path / "run" / "config.json").exists()


def test_an_unknown_method_lists_them_all(agr, tmp_path):
    finished = agr("train", f"--workdir={tmp_path}", "--method=rationale")
    assert finished.code == 2 and ", ".join(METHODS) in finished.err
