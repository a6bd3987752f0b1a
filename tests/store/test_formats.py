"""A run folder of each format, made by tests/fixtures/make_format.py, must open in every later version."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorstore
from scipy.special import expit, logit

import agr_jax
from agr_jax.store.folder import RunFolder
from agr_jax.store.upgrade import FORMAT_VERSION
from tests.store.as_it_was import assert_explains_as_it_did


@pytest.fixture(
    params=[
        *range(1, FORMAT_VERSION + 1),
        "2_columns",
        "2_tags",
        "3_columns",
        "3_tags",
        "3_agent",
        "4_agent",
        "4_selecting",
    ]
)
def fixture(request):
    return Path(__file__).parents[1] / "fixtures" / f"format_{request.param}"


@pytest.fixture
def copy(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fixture, tmp_path / "copy"))


def test_it_explains_as_it_did_without_its_data(fixture, tmp_path):
    assert_explains_as_it_did(shutil.copytree(fixture / "run", tmp_path / "run"), fixture / "expected.json")


def test_an_old_label_s_threshold_is_taken_out_of_its_probability():
    folder = Path(__file__).parents[1] / "fixtures/format_2_tags"
    model, expected = agr_jax.load(folder / "run"), json.loads((folder / "expected.json").read_text())
    was = expected["explanations"][0]
    for name, own in was["targets"].items():
        now = model.predict_proba([was["text"]], [own["mask"]], target=name)[0, 1]
        assert expit(logit(now) - logit(model.thresholds[name])) == pytest.approx(
            own["probability"], abs=1e-4
        )
    assert np.ptp([*model.thresholds.values()]) > 0.01 and model.predict([""]) == [[]]


def test_a_model_is_read_without_its_optimizers(monkeypatch):
    opened, real = [], tensorstore.open
    monkeypatch.setattr(
        tensorstore, "open", lambda spec, **k: opened.append(spec["kvstore"]["path"]) or real(spec, **k)
    )
    agr_jax.load(Path(__file__).parents[1] / f"fixtures/format_{FORMAT_VERSION}/run")
    assert {path.strip("/").partition(".")[0] for path in opened} == {
        "average",
        "frozen",
        "dev",
        "notes",
        "sha256",
    }


@pytest.mark.slow
def test_it_trains_on_and_is_scored(agr, copy):
    if RunFolder("run").description().config.method == "agent":  # it has no steps to add
        assert "is finished" in agr("train", "--workdir=run").err
        assert json.loads(agr("evaluate", "--workdir=run").out)["cross_fitted"] == 12
        return
    steps = RunFolder("run").description().config.steps + 1
    finished = agr("train", "--workdir=run", f"--steps={steps}")
    assert finished.code == 0, finished.err
    assert "resumes at" in finished.err
    assert json.loads(agr("evaluate", "--workdir=run").out)["step"] == steps


def test_it_is_small_and_names_no_machine(fixture):
    files = [path.read_bytes() for path in fixture.rglob("*") if path.is_file()]
    assert sum(map(len, files)) < 300_000
    assert not any(re.search(rb'"/\w+/|fixtures/format_', content) for content in files)
    assert json.loads((fixture / "run/config.json").read_text())["format_version"] == int(
        fixture.name.split("_")[1]
    )
