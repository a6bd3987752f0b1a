"""Fine-tuning: when it happens, that it learns, and that it resumes."""

import csv
import os
import random
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pytest

import agr_jax
from agr_jax.core.strata import Strata
from agr_jax.models.default.fitting import recipe
from agr_jax.store.folder import RunFolder
from agr_jax.training.run import Run
from tests.nn.models import write_model
from tests.training.runs.helpers import ended, started

SETTINGS = {"encoder_learning_rate": 3e-3, "frozen_layers": 0}


def far_apart(count, seed=0):
    """Whether the first word goes with the last, which no n-gram tells."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        first, last = draw.choice(("golden", "murky")), draw.choice(("thick", "thin"))
        fillers = draw.choices(("the", "head", "is", "and", "very", "body"), k=4)
        rows.append((" ".join([first, *fillers, last]), str((first == "golden") == (last == "thick"))))
    return [*zip(*rows, strict=True)]


def is_tuned(model):
    return model._explainer.history.step > 0


def test_it_learns_what_the_ngrams_cannot(fit):
    model = fit(*far_apart(600), finetune="yes", epochs=25, **SETTINGS)
    found = model.evaluate(*far_apart(100, seed=1))
    assert is_tuned(model) and found["accuracy"] > 0.95 and found["baseline_accuracy"] < 0.7


def test_auto_decides_from_the_data(fit, tickets, monkeypatch, caplog):
    caplog.set_level("INFO", "agr_jax")
    assert not is_tuned(fit(*far_apart(300))) and "fine-tun" not in caplog.text  # too few rows
    monkeypatch.setattr(recipe, "_TO_TUNE", 100)
    monkeypatch.setattr(recipe, "_TO_TUNE_A_CLASS", 10)
    assert not is_tuned(fit(*tickets)) and "fine-tun" not in caplog.text  # easy
    hard = far_apart(600)
    monkeypatch.setattr(recipe, "_OF_PROBE", 300)  # a frozen head learns this task too, from enough rows
    assert is_tuned(fit(*hard, finetune="auto", epochs=25, **SETTINGS))
    assert not is_tuned(fit(*hard, finetune="no"))
    with monkeypatch.context() as patch:  # many long texts
        patch.setattr(recipe, "_MANY_TOKENS", 1000)
        patch.setattr(recipe, "LONG", 2)
        assert not is_tuned(fit(*hard, finetune="auto", epochs=25, **SETTINGS))
    assert not is_tuned(fit(*hard, finetune="auto", encoder_learning_rate=1e-9)) and "undone" in caplog.text


def test_it_resumes_to_the_same_model(agr, tiny_model, tmp_path, monkeypatch):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(*far_apart(100), strict=True)])

    def trained(name, *more):
        flags = f"--train_file={tmp_path / 'rows.csv'}", f"--encoder={tiny_model}", "--finetune=yes"
        return agr("train", f"--workdir={tmp_path / name}", *flags, *more)

    assert trained("whole").code == 0
    rows = Strata.rows
    with monkeypatch.context() as patch:
        stop = lambda step: step == 11 and os.kill(os.getpid(), signal.SIGTERM)  # noqa: E731
        patch.setattr(Strata, "rows", lambda self, step: stop(step) or rows(self, step))
        assert trained("stopped").code == 128 + signal.SIGTERM
    assert "has not finished" in agr("explain", f"--workdir={tmp_path / 'stopped'}", "--text=a").err
    assert "--epochs" in trained("stopped", "--epochs=9").err
    assert "resumes at fine-tuning step 12" in trained("stopped").err
    whole, stopped = (agr_jax.load(tmp_path / name)._stored[0] for name in ("whole", "stopped"))
    assert jax.tree.all(
        jax.tree.map(np.array_equal, (whole.arrays, whole.dev), (stopped.arrays, stopped.dev))
    )
    assert not (tmp_path / "stopped" / "checkpoints").exists()
    with (tmp_path / "rows.csv").open("a") as file:
        file.write("golden dull,False\n")
    assert "differ from those" in trained("whole").err


def test_a_fine_tuning_that_format_3_stopped_resumes_with_its_weights_and_moments(agr, tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parents[2] / "fixtures" / "format_3_tuning", tmp_path / "copy")
    write_model(folder / "model")
    config, states, state_for = folder / "run" / "config.json", [], Run.state_for
    config.write_text(config.read_text().replace("FOLDER", folder.as_posix()))
    stored = RunFolder(folder / "run").arrays("tuning").read()
    monkeypatch.setattr(Run, "state_for", lambda *given: states.append(state_for(*given)) or states[-1])
    finished = agr("train", f"--workdir={folder / 'run'}")
    assert finished.code == 0 and "resumes at fine-tuning step 12" in finished.err, finished.err
    assert jax.tree.all(jax.tree.map(np.array_equal, states[0].params, stored["weights"]))
    for group, chain in states[0].optimizers[0].inner_states.items():
        adam = chain.inner_state[1]
        ours, theirs = (adam.mu[group], adam.nu[group]), (stored["means"][group], stored["squares"][group])
        assert adam.count == 12 and jax.tree.all(jax.tree.map(np.array_equal, ours, theirs))
    assert [line["step"] for line in RunFolder(folder / "run").read_metrics()] == [12, 30, 30]
    assert is_tuned(agr_jax.load(folder / "run")) and not (folder / "run" / "tuning.npz").exists()


@pytest.mark.slow
def test_devices_that_share_each_batch_tune_as_one_does(agr, tiny_model, tmp_path):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(*far_apart(100), strict=True)])
    flags = f"--train_file={tmp_path / 'rows.csv'}", f"--encoder={tiny_model}", "--finetune=yes"
    script = (
        "import sys; from agr_jax.cli.main import main; from agr_jax.nn import Transformer\n"
        "Transformer.fills_the_cpu = classmethod(lambda cls: False); main(sys.argv[1:])"
    )
    with started(
        "-c", script, "train", f"--workdir={tmp_path / 'two'}", *flags, JAX_NUM_CPU_DEVICES="2"
    ) as child:
        ended(child)
    assert agr("train", f"--workdir={tmp_path / 'one'}", *flags).code == 0
    one, two = (RunFolder(tmp_path / name).read_metrics()[0]["loss"] for name in ("one", "two"))
    assert one == pytest.approx(two, abs=1e-5)


def test_a_loss_that_is_not_finite_is_an_error(fit):
    with pytest.raises(agr_jax.AgrError, match="--encoder_learning_rate"):
        fit(*far_apart(100), finetune="yes", encoder_learning_rate=1e30)
