"""MPNet, ModernBERT, Llama and Qwen, set beside `transformers` and sentence-transformers."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
import transformers

import agr_jax
from agr_jax import AgrError, Config
from agr_jax.core.documents import Document
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.head import unit
from agr_jax.models.default.pieces import Tokenizer
from agr_jax.nn.transformer import defaults
from agr_jax.nn.transformer.architecture import read_architecture
from agr_jax.nn.transformer.encoder import Transformer
from agr_jax.nn.transformer.network import Network, PieceRows
from agr_jax.nn.transformer.pretrained import read_pretrained
from tests.nn.models import add_dense_layers, write_family, write_modules
from tests.nn.reader import Reader

TEXTS = ["the head isn't golden.", "thin", " Very  dull,\nand Zoë's 12 € (murky) 東京 "]
_LABELS = ["golden", "murky", "thin"] * 20
_TICKETS = ["", *(f"the head {n} is {label}" for n, label in enumerate(_LABELS[1:]))]
_FRAMED = "<s> $A </s>"
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LLAMA3 |= {"rope_type": "llama3", "original_max_position_embeddings": 128, "rope_theta": 500.0}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_states_agree(model, reference, passages):
    """The passages lie end to end in one row, before an empty slot."""
    shape = read_architecture(model)
    sizes, ids = [*map(len, passages), 1], np.concatenate([*passages, [0]])[None]
    positions = np.concatenate([*map(np.arange, sizes)])[None]
    rows = PieceRows(
        ids, positions, 0 * ids, np.repeat([*range(len(passages)), -1], sizes)[None], 1.0 + 0 * ids
    )
    network = Network(shape)
    ours = network(read_pretrained(model, shape).weights, rows)[0, :-1]
    with torch.no_grad():
        theirs = np.concatenate([reference(torch.tensor(own)[None]).last_hidden_state[0] for own in passages])
    np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)


def encoder_of(model, paired=False):
    config = defaults.of_model(Config(encoder=f"hf:{model}", precision="highest"))
    start = Transformer.fetch(config)
    return SentenceEncoder(start.weights, Tokenizer(start.splitter, paired), config)


def vectors(encoder, texts):
    return unit(encoder.sums(encoder.tokenizer([*map(Document.of, texts)])))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mpnet", {}),
        ("modernbert", {"local_attention": 8, "num_hidden_layers": 4}),
        ("llama", {"rope_parameters": _LLAMA3, "dtype": "bfloat16"}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
        ("qwen3", {"head_dim": 16}),
        slow("modernbert", {"attention_bias": True, "mlp_bias": True, "norm_bias": True}),
        slow("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}, "mlp_bias": True}),
        slow("qwen3", {"is_causal": False, "attention_bias": True}),
    ],
)
def test_packed_passages_have_the_states_of_transformers(family, changes, tmp_path):
    reference, random = write_family(tmp_path, family, **changes), np.random.default_rng(0)
    assert (tmp_path / "model.safetensors.index.json").exists()
    sizes = 7, 140, 1, 20, 130  # The row is wide enough for its queries to go in two blocks.
    assert_states_agree(str(tmp_path), reference, [random.integers(4, 100, size) for size in sizes])


def test_the_settings_that_transformers_4_wrote_mean_the_same(tmp_path):
    write_family(tmp_path, "llama", rope_parameters=_LLAMA3)
    expected, given = read_architecture(str(tmp_path)), json.loads((tmp_path / "config.json").read_text())
    scaling = given.pop("rope_parameters")
    older = {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    (tmp_path / "config.json").write_text(json.dumps(given | older))
    assert read_architecture(str(tmp_path)) == expected


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma3"}, "'gemma3'.* families bert, .*mpnet, modernbert, llama, qwen2, qwen3"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_type 'yarn'"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "rope_type 'longrope'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor 0.5"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "own code 'own.Model'"),
        ({"rope_scaling": {"type": "linear"}}, "config.json cannot be read .*'factor'"),
    ],
)
def test_what_the_network_lacks_is_refused_by_name(changes, cause, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(transformers.Qwen2Config().to_dict() | changes))
    with pytest.raises(AgrError, match=cause):
        read_architecture(str(tmp_path))


def test_jax_uses_the_loaded_weights_in_place(tmp_path):
    write_family(tmp_path, "llama")
    encoder = encoder_of(tmp_path)
    loaded = jax.tree.leaves((encoder.weights["embeddings"], encoder.weights["layers"]))
    if jax.default_backend() == "cpu":
        assert [x.ctypes.data for x in loaded] == [
            x.unsafe_buffer_pointer() for x in jax.tree.leaves(encoder.placed)
        ]
        kernels = [layer["up"]["kernel"].unsafe_buffer_pointer() for layer in encoder._by_layer["frozen"]]
        assert kernels == [kernel.ctypes.data for kernel in encoder.weights["layers"]["up"]["kernel"]]


def test_a_training_step_never_writes_into_the_loaded_weights(tmp_path):
    write_family(tmp_path, "llama")
    loaded = encoder_of(tmp_path).weights["layers"]["up"]["kernel"]
    before = loaded.copy()
    jax.jit(lambda weights: weights + 1, donate_argnums=0)(jax.device_put(loaded)).block_until_ready()
    np.testing.assert_array_equal(loaded, before)


def test_a_plain_decoder_is_pooled_by_the_mean_after_its_prompt(tmp_path):
    reference = write_family(tmp_path, "llama", "<s> $A")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    inputs, skipped = tokenizer(f"Text: {TEXTS[0]}", return_tensors="pt"), len(tokenizer("Text:").input_ids)
    expected = reference(inputs.input_ids).last_hidden_state[0, skipped:].mean(axis=0).detach().numpy()
    np.testing.assert_allclose(vectors(encoder_of(tmp_path), TEXTS)[0], unit(expected), atol=1e-5)
    np.testing.assert_allclose(Reader(f"hf:{tmp_path}").vectors(TEXTS)[0], expected, atol=1e-4)


def test_a_run_from_before_the_gap_was_kept_splits_as_it_did(tmp_path):
    write_family(tmp_path, "llama")
    stored = read_pretrained(str(tmp_path), read_architecture(str(tmp_path))).arrays()
    found = []
    for arrays in (stored, {name: own for name, own in stored.items() if name != "gap"}):
        splitter = Transformer.started(arrays).splitter
        found += [
            splitter.spellings[index] for index in Tokenizer(splitter, False)([Document.of("the")]).texts[0]
        ]
    assert found == ["Ġthe", "the"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "template", "pooling", "prompt"),
    [
        ("qwen3", "$A </s>", {"pooling_mode": "lasttoken"}, "very dull: "),
        ("qwen2", "$A", {"pooling_mode": "lasttoken"}, ""),
        ("llama", "<s> $A", {"pooling_mode": "mean", "include_prompt": False}, "query: "),
        ("modernbert", _FRAMED, {"pooling_mode": "mean"}, "query: "),
    ],
)
def test_vectors_are_those_of_sentence_transformers(family, template, pooling, prompt, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    write_family(tmp_path, family, template)
    write_modules(tmp_path, pooling | {"word_embedding_dimension": 32}, prompt)
    add_dense_layers(tmp_path, (48, "Tanh"), (16, "Identity"))
    theirs = library.SentenceTransformer(str(tmp_path)).encode(TEXTS)
    np.testing.assert_allclose(vectors(encoder_of(tmp_path), TEXTS), theirs, atol=1e-4)
    players = Reader(f"hf:{tmp_path}", window=128).vectors(TEXTS)[:, :16]
    np.testing.assert_allclose(unit(players), theirs, atol=1e-4)


@pytest.mark.parametrize(("family", "template"), [("qwen3", "$A"), slow("modernbert", _FRAMED)])
def test_no_hidden_word_has_any_effect(family, template, tmp_path):
    write_family(tmp_path, family, template, local_attention=4)
    reader, mask = Reader(f"hf:{tmp_path}"), [1, 0, 1, 0, 0, 1, 0]
    pooled, each = reader("the head is very thin and dull", mask=mask)
    other, of_other = reader("the unbelievable is ZZZ 1234 and x", mask=mask)
    np.testing.assert_array_equal(pooled, other)
    np.testing.assert_array_equal(each, of_other)
    np.testing.assert_allclose(pooled, reader("the is and")[0], atol=1e-6)


@pytest.mark.slow
def test_the_upper_half_knows_which_of_its_layers_are_local(tmp_path):
    reference = write_family(tmp_path, "modernbert", _FRAMED, local_attention=2, num_hidden_layers=4)
    reader = Reader(f"hf:{tmp_path}", frozen_layers=0)
    upper, batch = reader.encoder.halves()[1], reader.batch(TEXTS[0])
    weights = reader.weights | upper.initial(jax.random.key(0))
    ours = upper.raw_pool(upper.prepare(weights, batch, None), batch.valid, batch.valid)[0]
    reference.layers = reference.layers[2:]
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[0], return_tensors="pt").input_ids
    np.testing.assert_allclose(ours, reference(ids).last_hidden_state[0].mean(axis=0).detach(), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "finetune"), [("qwen3", "yes"), ("llama", "no")])
def test_the_default_model_fits_explains_and_is_saved(family, finetune, tmp_path):
    """The Qwen has no special pieces, pools by the last token, and has a dense layer. The Llama is plain."""
    write_family(folder := tmp_path / "encoder", family)
    if family == "qwen3":
        write_modules(folder, {"pooling_mode": "lasttoken"})
        add_dense_layers(folder, (16, "Tanh"))
    estimator = agr_jax.RationaleClassifier(encoder=f"hf:{folder}", finetune=finetune)
    model, asked = estimator.fit(_TICKETS, _LABELS).model_, ["the body is murky", "", "thin <s> " * 200]
    record = model.explain(asked)[0]
    assert record["label"] == "murky" and len(record["evidence"]) == 4 and np.argmax(record["evidence"]) == 3
    model.save(tmp_path / "saved")
    program = f"import sys, agr_jax; print(agr_jax.load(sys.argv[1]).predict_proba({asked}).tolist()); "
    program += "assert not sys.modules.keys() & {'torch', 'transformers'}"
    printed = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "saved"], capture_output=True, check=True
    )
    np.testing.assert_allclose(json.loads(printed.stdout), model.predict_proba(asked), atol=1e-5)
    with pytest.raises(AgrError, match=f"of the family {family}"):
        model.save(tmp_path / "onnx", "onnx")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("sentence-transformers/all-mpnet-base-v2", ""),
        ("answerdotai/ModernBERT-base", ""),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "Text: "),
        ("intfloat/e5-small-v2", "query: "),
    ],
)
def test_a_published_model_has_its_states_and_its_vectors(name, prompt):
    # In float32, the library's own ways of computing ModernBERT's attention differ by over 1e-4.
    reference = transformers.AutoModel.from_pretrained(name, dtype=torch.float64)
    tokenizer, encoder = transformers.AutoTokenizer.from_pretrained(name), encoder_of(name)
    texts = [*TEXTS, "The room was clean, but the staff were slow to help us. " * 7]
    passages = [np.array(tokenizer(prompt + text).input_ids) for text in texts]
    assert_states_agree(name, reference, passages)
    with torch.no_grad():
        states = (reference(torch.tensor(own)[None]).last_hidden_state[0].numpy() for own in passages)
        theirs = [own[encoder.settings.architecture["unpooled"] :].mean(axis=0) for own in states]
    np.testing.assert_allclose(vectors(encoder, texts), unit(np.array(theirs)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "template", "settings", "query"),
    [
        ("llama", "$A", {"sparsity": 0.3}, None),
        ("qwen2", "$A", {}, "is it thin"),
        ("modernbert", _FRAMED, {"method": "agr", "agent_steps": 4, "steps": 4, "batch_size": 8}, None),
    ],
)
def test_selecting_first_pairs_and_trained_players(family, template, settings, query, tmp_path):
    write_family(tmp_path / "encoder", family, template, local_attention=4)
    texts, queries = _TICKETS[1:], query and [query] * len(_LABELS[1:])
    config = Config(encoder=f"hf:{tmp_path / 'encoder'}", **settings)
    model = agr_jax.train(config, texts, _LABELS[1:], queries=queries, workdir=tmp_path / "run")
    asked = {"texts": texts[:3], "queries": queries and queries[:3]}
    assert [len(record["mask"]) for record in model.explain(**asked)] == [5, 5, 5]
    logits = model.agent(model.batch(**asked))
    assert np.isfinite(logits).all()
    if query:  # The two differ only by the classes' frequencies.
        gaps = np.diff(logits - np.log(model.predict_proba(**asked)), axis=1)
        np.testing.assert_allclose(gaps, gaps[[0, 0, 0]], atol=1e-4)
