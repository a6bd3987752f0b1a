"""The graph gives the library's probabilities and evidence."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from tokenizers import Tokenizer

import agr_jax
from tests.core.test_redaction import NO_SECRETS, SECRETS
from tests.nn.models import add_dense_layers, write_family, write_modules, write_sentence_model

FIXTURES = Path(__file__).parents[2] / "fixtures"
TEXTS = [
    *("My parcel never arrived .", "", "a", "late late LATE", "the refund , and my password !"),
    *(" ".join(["the head is golden and my parcel is lost"] * n) + " today" for n in (5, 6, 30)),
]


def answers(folder, texts):
    """The probabilities, and each text's evidence by word."""
    encoded = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)
    inputs = {"input_ids": [x.ids for x in encoded], "attention_mask": [x.attention_mask for x in encoded]}
    probabilities, evidence = onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)
    words = [[0 if word is None else word + 1 for word in each.word_ids] for each in encoded]
    by_word = [*map(np.bincount, words, evidence)]
    assert not any(own[0] for own in by_word)
    return probabilities, [own[1:] for own in by_word]


def assert_agrees(model, folder, target=None):
    model.save(folder, "onnx", target=target)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    probabilities, evidence = answers(folder, TEXTS)
    np.testing.assert_allclose(probabilities, model.predict_proba(TEXTS, target=target), atol=1e-4)
    for text, own, row in zip(TEXTS, evidence, probabilities, strict=True):
        likeliest = {"target": model.targets[row.argmax()], "label": "yes"} if model.thresholds else {}
        if text:
            (record,) = model.explain([text], **{"target": target} | likeliest)
            np.testing.assert_allclose(own, record["evidence"], atol=1e-3, err_msg=text)
    for text, own in zip(TEXTS[1:3], evidence[1:], strict=False):
        np.testing.assert_allclose(answers(folder, [text])[1][0], own, atol=1e-4)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for width in (0, 5):
        nothing = dict.fromkeys(("input_ids", "attention_mask"), np.zeros((0, width), np.int64))
        assert [x.shape for x in session.run(None, nothing)] == [(0, probabilities.shape[1]), (0, width)]
    about = json.loads((folder / "classes.json").read_bytes())
    assert about == {key: json.loads(x) for key, x in session.get_modelmeta().custom_metadata_map.items()}
    return about


def fitted(encoder, labels=list, **settings):
    things = [("refund", "parcel", "password")[n % 3] for n in range(60)]
    texts = [f"ticket {n} is on my {thing}" for n, thing in enumerate(things)]
    estimator = agr_jax.RationaleClassifier(encoder=encoder, precision="highest", **settings)
    return estimator.fit(texts, labels(things)).model_


@pytest.fixture(scope="module")
def frozen(tiny_model):
    return fitted(tiny_model, finetune="no")


@pytest.mark.slow
def test_after_fine_tuning(tiny_model, tmp_path):
    model = fitted(tiny_model, finetune="yes")
    assert assert_agrees(model, tmp_path) == {"classes": [*model.classes]}


def test_at_any_length_and_batch_size(frozen, tmp_path):
    model = frozen
    assert assert_agrees(model, tmp_path) == {"classes": [*model.classes]}
    (tmp_path / "classes.json").unlink()  # as the last release wrote it
    model.save(tmp_path, "onnx")
    assert (tmp_path / "classes.json").exists()


@pytest.mark.slow
def test_with_a_prompt_and_another_pooling(tmp_path):
    encoder = write_sentence_model(
        tmp_path / "encoder", {"pooling_mode": "cls", "include_prompt": False}, "query: "
    )
    assert_agrees(fitted(encoder), tmp_path / "onnx")


@pytest.mark.slow
def test_with_relative_positions_and_dense_layers(tmp_path):
    write_family(folder := tmp_path / "encoder", "mpnet")
    write_modules(folder, {})
    add_dense_layers(folder, (48, "Tanh"), (16, "Identity"))
    assert_agrees(fitted(f"hf:{folder}"), tmp_path / "onnx")


@pytest.mark.slow
def test_with_the_published_encoder(tmp_path):
    assert_agrees(fitted("hf:sentence-transformers/all-MiniLM-L6-v2"), tmp_path)


def test_the_tokenizer_hides_secrets_as_the_library_does(frozen, tmp_path):
    model, texts = frozen, [f"my parcel {each}, error 5012" for each in (*SECRETS, *NO_SECRETS)]
    model.save(tmp_path, "onnx")
    np.testing.assert_allclose(answers(tmp_path, texts)[0], model.predict_proba(texts), atol=1e-4)


def test_several_targets(tiny_model, tmp_path):
    tags = fitted(tiny_model, lambda things: [[x, "long"] if x == "password" else [x] for x in things])
    about = assert_agrees(tags, tmp_path)
    assert dict(zip(about["classes"], about["thresholds"], strict=True)) == pytest.approx(
        tags.thresholds, abs=1e-6
    )
    columns = fitted(tiny_model, lambda things: np.array([[x[0], x] for x in things]))
    with pytest.raises(agr_jax.AgrError, match="Name it with --target"):
        columns.save(tmp_path, "onnx")
    assert len(assert_agrees(columns, tmp_path, columns.targets[1])["classes"]) == 3


def test_refusals_give_the_reason_and_change_nothing(agr, agent_run, tmp_path):
    flags = "export", "--format=onnx", f"--output={tmp_path}"
    assert "trained with --method=agr" in agr(*flags, f"--workdir={FIXTURES / 'format_3' / 'run'}").err
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("mine")
        assert "not of an ONNX export of ours" in agr(*flags, f"--workdir={agent_run}").err
    assert {path.read_text() for path in tmp_path.iterdir()} == {"mine"}
