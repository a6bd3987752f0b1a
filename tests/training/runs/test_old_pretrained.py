"""A transformer's folder of format 2, from make_transformer_format.py, keeps splitting token by token."""

import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import agr_jax
from tests.store.as_it_was import assert_explains_as_it_did

FIXTURE = Path(__file__).parents[2] / "fixtures" / "format_2_transformer"


@pytest.fixture(params=["float32", "bfloat16"])
def copy(request, tmp_path, monkeypatch):
    """An accelerator would have recorded bfloat16, which must change nothing on a CPU."""
    if request.param == "bfloat16" and jax.default_backend() != "cpu":
        pytest.skip("this device may have bfloat16")
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "copy"))
    file = Path("run/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"dtype": request.param}))


def test_it_explains_as_it_did(copy):
    assert_explains_as_it_did("run", FIXTURE / "expected.json")


@pytest.mark.slow
def test_it_trains_on_under_its_own_rule(agr, copy):
    finished = agr("train", "--workdir=run", "--steps=31")
    assert finished.code == 0 and "resumes at" in finished.err, finished.err
    assert json.loads(agr("evaluate", "--workdir=run").out)["step"] == 31
    assert "reads_raw_text" not in np.load("run/encoder.npz")
    model, text = agr_jax.load("run"), "It isn't golden."
    raw, tokens = model.explain([text, ["It", "is", "n't", "golden", "."]])
    assert raw["scores"] == tokens["scores"]


def test_it_is_small_and_names_no_machine():
    files = [path.read_bytes() for path in FIXTURE.rglob("*") if path.is_file()]
    assert sum(map(len, files)) < 300_000
    assert not any(re.search(rb'"/\w+/|fixtures/format_', content) for content in files)
