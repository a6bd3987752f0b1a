"""A run folder of each format, made by tests/fixtures/make_format.py, must open in every later version."""

import json
import re
import shutil
from pathlib import Path

import jax
import pytest

import agr_jax
from agr_jax.store.folder import FORMAT_VERSION, RunFolder


@pytest.fixture(params=[*range(1, FORMAT_VERSION + 1), "2_columns", "2_tags"])
def fixture(request):
    return Path(__file__).parents[1] / "fixtures" / f"format_{request.param}"


@pytest.fixture
def copy(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fixture, tmp_path / "copy"))


def assert_as_it_was(record, was):
    if "targets" in was:
        for pair in zip(record["targets"].values(), was.pop("targets").values(), strict=True):
            assert_as_it_was(*pair)
    else:
        assert record["scores"] == pytest.approx(was.pop("scores"), abs=0.01)
        assert record["probability"] == pytest.approx(was.pop("probability"), abs=1e-4)
    assert {name: record[name] for name in was} == was


def test_it_explains_as_it_did_without_its_data(fixture, tmp_path):
    expected = json.loads((fixture / "expected.json").read_text())
    with jax.default_matmul_precision("highest"):
        found = agr_jax.load(shutil.copytree(fixture / "run", tmp_path / "run")).explain(expected["texts"])
    for record, was in zip(
        json.loads(json.dumps(list(map(dict, found)))), expected["explanations"], strict=True
    ):
        assert_as_it_was(record, was)


@pytest.mark.slow
def test_it_trains_on_and_is_scored(agr, copy):
    steps = RunFolder("run").read_config()[0].steps + 1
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
