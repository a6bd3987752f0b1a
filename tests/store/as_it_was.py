"""Checks a stored model against what it printed when it was stored."""

import json

import jax
import numpy as np
import pytest
from scipy.special import softmax

import agr_jax
from agr_jax.store.folder import RunFolder


def _assert_same(found, was, key="", tolerance=1e-4):
    if isinstance(was, dict):
        # Format 3 gave arbitrary reasons for a label that rests on none.
        is_emptied = found.get("no_evidence") and "no_evidence" not in was
        for name in was.keys() - ({"mask", "spans", "alone", "without"} if is_emptied else set()):
            _assert_same(found[name], was[name], name, tolerance)
    elif isinstance(was, float) or key in ("scores", "evidence"):
        assert found == pytest.approx(
            was, abs=tolerance if isinstance(was, float) and key != "familiarity" else 0.01
        )
    else:
        assert found == was


def _assert_same_predictor(model, folder, was):
    """Format 2 had other rationales, and gave their probability at a temperature of its own."""
    saved = RunFolder(folder).checkpoints.latest()[1].nested()
    for name, own in was.get("targets", {"": was}).items():
        if "labels" in was:  # test_formats.py checks their probabilities
            assert not was["tokens"] or model.predict([was["text"]]) == [was["labels"]]
            continue
        assert model.predict([was["text"]], target=name or None) == [own["label"]]
        fitted = (saved["targets"][str(model.targets.index(name))] if name else saved)["fitted"]
        (now,) = model.predict_proba([was["text"]], [own["mask"]], target=name or None)
        assert softmax(fitted["sharpness"] * np.log(now)).max() == pytest.approx(own["probability"], abs=1e-4)


def assert_explains_as_it_did(folder, file):
    expected, model = json.loads(file.read_text()), agr_jax.load(folder)
    with jax.default_matmul_precision("highest"):
        for record, was in zip(model.explain(expected["texts"]), expected["explanations"], strict=True):
            if "by_share" in expected:
                _assert_same_predictor(model, folder, was)
                assert record.tokens == was["tokens"] and "familiarity" not in record
                assert all("evidence" in own for own in record.get("targets", {"": record}).values())
            else:
                # Format 3's default model printed these from products that it had rounded to 16 bits.
                _assert_same(record, was, tolerance=3e-4 if file.parent.name == "format_3_agent" else 1e-4)
        for name, each in expected.get("by_share", {}).items():  # which checks the generator
            found = model.explain(expected["texts"], decode="share", target=name or None)
            for record, was in zip(found, each, strict=True):
                _assert_same(record, was)
