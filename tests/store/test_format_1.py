"""A run folder of format 1, made by tests/fixtures/make_format_1.py, must open in every later version."""

import json
import re
import shutil
from pathlib import Path

import jax
import pytest

import agr_jax
from agr_jax.store.folder import RunFolder

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "copy"))


def test_it_explains_as_it_did_without_its_data(tmp_path):
    expected = json.loads((FIXTURE / "expected.json").read_text())
    with jax.default_matmul_precision("highest"):
        found = agr_jax.load(shutil.copytree(FIXTURE / "run", tmp_path / "run")).explain(expected["texts"])
    for record, was in zip(
        json.loads(json.dumps(list(map(dict, found)))), expected["explanations"], strict=True
    ):
        assert record["scores"] == pytest.approx(was.pop("scores"), abs=0.01)
        assert record["probability"] == pytest.approx(was.pop("probability"), abs=1e-4)
        assert {name: record[name] for name in was} == was


@pytest.mark.slow
def test_it_trains_on_and_is_scored(agr, copy):
    steps = RunFolder("run").read_config()[0].steps + 1
    finished = agr("train", "--workdir=run", f"--steps={steps}")
    assert finished.code == 0, finished.err
    assert "resumes at" in finished.err
    assert json.loads(agr("evaluate", "--workdir=run").out)["step"] == steps


def test_it_is_small_and_names_no_machine():
    files = [path.read_bytes() for path in FIXTURE.rglob("*") if path.is_file()]
    assert sum(map(len, files)) < 300_000
    assert not any(re.search(rb'"/\w+/|fixtures/format_1', content) for content in files)
    assert json.loads((FIXTURE / "run/config.json").read_text())["format_version"] == 1
