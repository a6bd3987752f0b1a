"""A sentence-transformers model is pooled and prompted as its files say."""

import json

import jax
import numpy as np
import pytest
from tokenizers import Tokenizer

from agr_jax import AgrError
from agr_jax.core.log import log
from agr_jax.nn.transformer.architecture import Architecture, read_architecture
from agr_jax.nn.transformer.network import Network, PieceRows
from agr_jax.nn.transformer.pretrained import Pretrained, read_pretrained
from agr_jax.store.array_file import ArrayFile
from tests.nn.models import add_dense_layers, write_sentence_model
from tests.nn.reader import Reader

TEXT, PROMPT = "The head isn't golden.", "very dull: "  # the prompt is three pieces


@pytest.mark.parametrize(
    ("pooling", "prompt", "pooled"),
    [
        ({"pooling_mode_mean_tokens": True}, PROMPT, lambda x: x.mean(axis=0)),
        ({"pooling_mode": "mean", "include_prompt": False}, PROMPT, lambda x: x[4:].mean(axis=0)),
        ({"pooling_mode": "mean", "include_prompt": False}, "", lambda x: x.mean(axis=0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "", lambda x: x[0]),
        ({"pooling_mode": "cls"}, PROMPT, lambda x: x[0]),
        ({"pooling_mode": "cls", "include_prompt": False}, PROMPT, lambda x: x[4]),
        ({"pooling_mode_max_tokens": True, "include_prompt": False}, PROMPT, lambda x: x[4:].max(axis=0)),
        ({"pooling_mode_lasttoken": True}, PROMPT, lambda x: x[-1]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, "", lambda x: x.sum(axis=0) / len(x) ** 0.5),
    ],
)
def test_a_texts_vector_is_the_models_own(pooling, prompt, pooled, tmp_path):
    reader = Reader(write_sentence_model(tmp_path, pooling, prompt))
    ids = np.array([Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(prompt + TEXT).ids])
    rows = PieceRows(ids, np.arange(ids.size)[None], 0 * ids, 0 * ids, np.ones(ids.shape, np.float32))
    network = Network(reader.shape)
    expected = pooled(network(reader.pretrained.weights, rows)[0])
    np.testing.assert_allclose(reader.vectors([TEXT, "thin"])[0], expected, atol=1e-4)


def test_a_folder_that_was_fitted_on_the_first_piece_still_pools_it(tmp_path):
    write_sentence_model(tmp_path, {"pooling_mode": "cls", "include_prompt": False}, PROMPT)
    stored = read_architecture(str(tmp_path))._asdict()
    del stored["cls_position"]
    assert Architecture(**stored).pooled_positions == (0, 1)


def test_the_maximum_is_over_all_windows_and_has_a_gradient(tmp_path):
    reader = Reader(write_sentence_model(tmp_path, {"pooling_mode": "max"}), window=16)
    both, *halves = reader.vectors(["head " * 10 + "body " * 10, "head " * 10, "body " * 10])
    np.testing.assert_allclose(both, np.maximum(*halves), atol=1e-5)
    batch = reader.batch(TEXT, width=32)
    prepared = reader.encoder.prepare(reader.weights, batch, None)
    slopes = jax.jit(jax.grad(lambda mask: reader.encoder.pool(prepared, mask, None)[0, 0]))(batch.valid)
    assert np.isfinite(slopes).all() and np.all(slopes[batch.valid > 0])


def test_the_prompt_is_saved_with_the_model(tmp_path):
    pretrained = Reader(write_sentence_model(tmp_path, {}, PROMPT)).pretrained
    (file := ArrayFile(tmp_path / "encoder.npz")).write(pretrained.arrays())
    frame = Pretrained(**file.read()).splitter.frame(None)
    assert frame == pretrained.splitter.frame(None) and len(frame) == 5


@pytest.mark.parametrize(
    ("name", "prompts", "prompt"),
    [
        ("e5-small-v2", {}, "query: "),
        ("models--intfloat--multilingual-e5-base", {"query": "", "document": ""}, "query: "),
        ("multilingual-e5-large-instruct", {}, ""),
        ("the5-small", {"query": "for search: "}, ""),
        ("own", {"query": "for search: ", "classification": "classify: "}, "classify: "),
    ],
)
def test_a_model_with_no_default_prompt_gets_the_one_that_its_makers_ask_for(name, prompts, prompt, tmp_path):
    write_sentence_model(folder := tmp_path / name, {})
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": prompts}))
    assert read_architecture(str(folder)).prompt == prompt


def test_a_run_keeps_the_prompt_that_it_started_with(tmp_path):
    write_sentence_model(folder := tmp_path / "e5-small", {})
    earlier = read_architecture(str(folder))._replace(prompt="")
    assert len(read_pretrained(str(folder), earlier).splitter.frame(None)) == 2


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_dense_layers_read_the_pooled_vector(pooling, tmp_path):
    texts, encoder = [TEXT, "thin"], write_sentence_model(tmp_path, {"pooling_mode": pooling})
    pooled = Reader(encoder).vectors(texts)
    first, second = add_dense_layers(tmp_path, (48, "Tanh"), (8, "Identity"))
    expected = np.tanh(pooled @ first["linear.weight"].T + first["linear.bias"]) @ second["linear.weight"].T
    np.testing.assert_allclose(Reader(encoder).vectors(texts), np.pad(expected, ((0, 0), (0, 24))), atol=1e-4)


def test_a_module_that_cannot_be_applied_is_named(tmp_path, monkeypatch):
    write_sentence_model(tmp_path, {})
    add_dense_layers(tmp_path, (48, "Tanh"), (8, "Softsign"))
    monkeypatch.setattr(log, "warning", lambda text, *values: said.append(text % values))
    said = []
    assert read_architecture(str(tmp_path)).dense == "48:tanh"
    assert "without its modules '3_Dense'" in said[0]


def test_a_model_that_asks_for_lower_case_gets_it(tmp_path):
    encoder, file = write_sentence_model(tmp_path, {}), tmp_path / "tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"normalizer": None}))
    cased = Reader(encoder).pretrained.splitter
    (tmp_path / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    assert Reader(encoder).pretrained.splitter.encode("Head") == cased.encode("head") != cased.encode("Head")


@pytest.mark.parametrize(
    ("file", "settings", "lowercases"),
    [
        ("sentence_roberta_config.json", {"do_lower_case": True}, True),
        ("0_Transformer/sentence_bert_config.json", {"do_lower_case": True}, True),
        ("sentence_bert_config.json", {"tokenizer_args": {"do_lower_case": True}}, True),
        ("tokenizer_config.json", {"do_lower_case": True}, True),
        ("tokenizer_config.json", {"do_lower_case": False}, False),
        ("tokenizer_config.json", {"do_lower_case": True, "tokenizer_class": "TokenizersBackend"}, False),
    ],
)
def test_the_case_is_taken_from_wherever_the_library_takes_it(file, settings, lowercases, tmp_path):
    write_sentence_model(tmp_path, {})
    tokenizer, modules = (json.loads((tmp_path / f"{n}.json").read_text()) for n in ("tokenizer", "modules"))
    tokenizer["normalizer"]["lowercase"] = settings.get("do_lower_case") is False
    modules[0]["path"] = file.rpartition("/")[0]
    (tmp_path / file).parent.mkdir(exist_ok=True)
    for name, contents in {"tokenizer.json": tokenizer, "modules.json": modules, file: settings}.items():
        (tmp_path / name).write_text(json.dumps(contents))
    splitter = read_pretrained(str(tmp_path), read_architecture(str(tmp_path))).splitter
    assert (splitter.encode("Head") == splitter.encode("head")) == lowercases


@pytest.mark.parametrize(
    ("pooling", "before", "cause"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}, (), "pools by cls and max"),
        ({"pooling_mode_weightedmean_tokens": True}, (), "pools by weightedmean_tokens"),
        ({}, ["WeightedLayerPooling"], "WeightedLayerPooling module before its pooling"),
    ],
)
def test_what_cannot_be_applied_is_refused(pooling, before, cause, tmp_path):
    write_sentence_model(tmp_path, pooling, before_pooling=before)
    with pytest.raises(AgrError, match=cause):
        read_architecture(str(tmp_path))
