"""The transformer is the `transformers` library's, and its mask is honest."""

from functools import cache

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agr_jax import AgrError
from agr_jax.methods import METHODS
from agr_jax.nn.transformer.network import Network, PieceRows
from tests.methods.specimens import Specimen
from tests.nn import models
from tests.nn.reader import Reader

TEXT, QUERY = ["The", "head", "is", "unbelievably", "golden", ",", "Zoë", "!"], "is the body thin"


@pytest.fixture(scope="module")
def reader(tiny_model):
    return cache(lambda **settings: Reader(tiny_model, window=32, **settings))


def assert_reads_as(reader, reference, inputs, words, query=None):
    """`inputs` are the reference's for TEXT, and `words` has the word of each piece, or None."""
    import torch

    with torch.no_grad():
        states = (
            reference.eval()(**{key: torch.tensor([x]) for key, x in inputs.items()})
            .last_hidden_state[0]
            .numpy()
        )
    ids = np.array([inputs["input_ids"]])
    kinds = np.array([inputs.get("token_type_ids", 0 * ids[0])])
    rows = PieceRows(ids, np.arange(ids.size)[None], kinds, 0 * ids, np.ones(ids.shape, np.float32))
    network = Network(reader.shape)
    np.testing.assert_allclose(network(reader.pretrained.weights, rows)[0], states, atol=1e-4)
    pooled, each = reader(TEXT, query)
    sums = [states[np.array(words) == number].sum(axis=0) for number in range(len(TEXT))]
    np.testing.assert_allclose(each, jax.nn.standardize(np.array(sums)), atol=1e-4)
    np.testing.assert_allclose(pooled, jax.nn.standardize(states.sum(axis=0)), atol=1e-4)


@pytest.mark.parametrize(
    ("family", "own"),
    [
        ("bert", {"intermediate_size": 48}),
        ("bert", {"intermediate_size": 24, "hidden_act": "gelu_new", "num_attention_heads": 4}),
        ("distilbert", {"hidden_dim": 48}),
        ("roberta", {"intermediate_size": 48, "type_vocab_size": 1, "layer_norm_eps": 1e-5}),
        ("xlm-roberta", {"intermediate_size": 48, "type_vocab_size": 1}),
    ],
)
def test_hidden_states_are_those_of_transformers(family, own, tmp_path):
    import transformers

    sizes = {
        key: value for key, value in models.CONFIG.items() if key not in ("model_type", "intermediate_size")
    }
    config = transformers.AutoConfig.for_model(family, **sizes | own, initializer_range=0.2)
    reference = transformers.AutoModelForMaskedLM.from_config(config)
    reference.save_pretrained(tmp_path, max_shard_size="40KB")
    models.write_tokenizer(tmp_path)
    reader = Reader(f"hf:{tmp_path}")
    pieces = [reader.pretrained.splitter.split(word) for word in TEXT]
    words = [None, *(number for number, each in enumerate(pieces) for _ in each), None]
    assert_reads_as(reader, reference.base_model, {"input_ids": [2, *np.concatenate(pieces), 3]}, words)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_a_published_model_reads_a_pair_as_transformers_does(name):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoded = tokenizer(QUERY, raw := " ".join(TEXT), return_offsets_mapping=True)
    words = [
        raw[:start].count(" ") if text == 1 else None
        for (start, _), text in zip(encoded["offset_mapping"], encoded.sequence_ids(), strict=True)
    ]
    inputs = {key: encoded[key] for key in ("input_ids", "token_type_ids") if key in encoded}
    if "distilbert" in name:
        inputs.pop("token_type_ids", None)
    reader = Reader(f"hf:{name}", dtype="float32")
    assert_reads_as(reader, transformers.AutoModel.from_pretrained(name), inputs, words, QUERY)


WORD = st.sampled_from([*models.WORDS, ".", "[SEP]", "\x00"]) | st.text("abcé😀", min_size=1, max_size=5)


@settings(max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.booleans(), WORD, WORD), max_size=24), st.none() | st.just(QUERY))
def test_no_hidden_word_has_any_effect(reader, words, query):
    """Not through its pieces, their number, or its being there at all."""
    mask = [shown for shown, _, _ in words]
    alone, of_shown = reader()([word for shown, word, _ in words if shown], query)
    for text in ([word for _, word, _ in words], [word if shown else other for shown, word, other in words]):
        pooled, each = reader()(text, query, mask)
        np.testing.assert_array_equal(pooled, alone)
        np.testing.assert_array_equal(each[np.array(mask, bool)], of_shown)
        assert not each[~np.array(mask, bool)].any()


def test_a_long_text_is_read_in_even_windows_each_with_the_query(reader):
    text = np.random.default_rng(0).choice(models.WORDS, 60).tolist()  # 25 pieces fit beside the query
    pooled, each = reader()(text, QUERY)
    windows = [reader()(text[start : start + 20], QUERY)[1] for start in (0, 20, 40)]
    np.testing.assert_allclose(each, np.concatenate(windows), atol=1e-5)
    assert np.abs(pooled - reader()([*text[:-1], "x"], QUERY)[0]).max() > 1e-3
    assert np.abs(pooled - reader()(text, "is the body thick")[0]).max() > 1e-3


def test_a_word_may_be_longer_than_the_window(reader):
    assert np.abs(reader()(["a" * 90])[1] - reader()(["a" * 89 + "b"])[1]).max() > 1e-3


def test_sentences_are_read_apart(reader):
    first, second = ["golden", "head", "."], ["a", "thin", "body"]
    apart = np.concatenate([reader()(part, QUERY)[1] for part in (first, second)])
    np.testing.assert_allclose(reader()(first + second, QUERY)[1], apart, atol=1e-5)
    whole = reader(sentences_apart=False)
    np.testing.assert_allclose(whole(first + second, QUERY, by_sentence=True)[1], apart, atol=1e-5)
    assert np.abs(whole(first + second, QUERY)[1] - apart).max() > 0.01


def test_a_word_that_spells_a_special_piece_is_text(reader):
    pieces = reader().batch("[SEP]").inputs
    assert pieces.ids[pieces.owners >= 0].tolist() == [models.PIECES.index("[UNK]")]


def test_a_query_that_would_crowd_out_the_text_is_refused(reader):
    with pytest.raises(AgrError, match="takes 23 pieces, over half of the 32"):
        reader().batch(TEXT, "x" * 20)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_fine_tunes_it(name, tiny_model):
    subject = Specimen(name, encoder=tiny_model, frozen_layers=1, decode="sufficient")
    state, logged = subject.after(2)
    chex.assert_tree_all_finite(jax.device_get((state, logged)))
    encoders = [
        each.get("stacked", each) for each in state.params.values() if "tuned" in each.get("stacked", each)
    ]
    assert encoders and all(np.any(each["tuned"]["query"]["kernel"]) for each in encoders)
    assert all(len(each["tuned"]["query"]["kernel"]) == (1 if name == "plmr" else 2) for each in encoders)


@pytest.mark.slow
def test_its_rate_is_its_own_and_warms_up(tiny_model):
    subject = Specimen(
        "fr", encoder=tiny_model, frozen_layers=0, encoder_learning_rate=1e-4, warm_start=False
    )

    def moved(step, *path):
        after = subject.step(subject.start._replace(step=np.int32(step)))[0].params
        change = jax.tree.map(np.subtract, after, subject.start.params)
        return np.abs(
            change[path[0]][path[1]][path[2]] if path[2:] else change[path[0]][path[1]]["kernel"]
        ).max()

    # Adam's first step moves a weight by the rate.
    assert [moved(step, "encoder", "norm", "shift") for step in (0, 1, 10)] == pytest.approx(
        [5e-6, 1e-4, 5e-6], rel=0.01
    )
    assert moved(0, "head", "output") == pytest.approx(subject.config.learning_rate, rel=0.01)
