import json
import os
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from agr_jax.core.errors import AgrError
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.data import limits
from agr_jax.data import vector_files as vectors
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.data.vector_files import read_vectors
from agr_jax.data.vocabularies import build_vocabulary
from data_prep.spacy_vectors import frequent_words, write_vectors

GLOVE = "the 1 2\n. . . 3 4\n1990 5 6\nhazy -7.5 8e-1\nIPA 9 10\n# 11 12\ngold 13 14\n"
WORDS = ["the", ". . .", "1990", "hazy", "IPA", "#", "gold"]
VALUES = np.float32([[1, 2], [3, 4], [5, 6], [-7.5, 0.8], [9, 10], [11, 12], [13, 14]])


@pytest.fixture
def corpus():
    return corpus_from_lists(["Hazy hazy IPA", "odd IPA IPA"], ["a", "b"], ["gold gold"], ["a"])


@pytest.mark.parametrize(
    ("name", "content"),
    [("g.txt", GLOVE), ("g.txt.gz", GLOVE), ("f.vec", "7 2\n" + GLOVE.replace("\n", " \r\n") + "\n")],
    ids=["glove", "gzip", "fasttext"],
)
def test_text_formats(write, name, content):
    words, values = read_vectors(write(name, content))
    assert words == WORDS and np.array_equal(values, VALUES)


def test_a_zip_gives_its_100d_file_or_the_one_named(tmp_path):
    path = tmp_path / "glove.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("glove.50d.txt", "small 1\n")
        archive.writestr("glove.100d.txt", GLOVE)
    assert read_vectors(str(path))[0] == WORDS
    assert read_vectors(f"{path}/glove.50d.txt")[0] == ["small"]
    with pytest.raises(AgrError, match="Name the one to read"):
        read_vectors(f"{path}/absent.txt")


@pytest.mark.parametrize("line", ["cut 1", "long 0.1 0.2 0.3", "bad 1 x", "bad nan 1"])
def test_a_bad_line_is_named(write, line):
    with pytest.raises(AgrError, match=r"g\.txt, line 8: expected a word and 2 finite numbers"):
        read_vectors(write("g.txt", GLOVE + line))


def test_an_absurd_header_is_a_bad_line(write):
    with pytest.raises(AgrError, match=r"g\.txt, line 1: expected a word and 2 finite numbers"):
        read_vectors(write("g.txt", f"7 {'9' * 5000}\n{GLOVE}"))


def test_the_cache_spares_parsing_but_follows_the_file(write, tmp_path, monkeypatch):
    path = write("g.txt", GLOVE)
    read_vectors(path)
    with monkeypatch.context() as patch:
        patch.delattr(vectors, "_convert")
        assert np.array_equal(read_vectors(path)[1], VALUES)
    os.truncate(next(tmp_path.glob("cache/vectors/*.f32")), 8)
    assert np.array_equal(read_vectors(path)[1], VALUES)
    assert read_vectors(write("g.txt", "new 1 2\n"))[0] == ["new"]


def test_an_unwritable_cache_does_not_stop_a_run(write, monkeypatch, caplog):
    monkeypatch.setenv("AGR_CACHE_DIR", write("a_file", ""))
    assert np.array_equal(read_vectors(write("g.txt", GLOVE))[1], VALUES)
    assert "Cannot cache" in caplog.text


def test_used_words_come_first_and_the_rest_keep_their_vectors(write, corpus):
    vocabulary = build_vocabulary(corpus, write("g.txt", GLOVE))
    assert vocabulary.words[2:] == ("hazy", "IPA", "gold", "the", ". . .", "1990", "#")
    assert vocabulary.trained == 5
    ids = vocabulary.encode(["HAZY", "IPA", "ipa", "The", "<pad>"])
    assert ids.tolist() == [2, 3, 1, 5, 1] and ids.dtype == np.int32
    assert np.array_equal(vocabulary.vectors[2:], VALUES[[3, 4, 6, 0, 1, 2, 5]])
    assert not vocabulary.vectors[0].any() and vocabulary.vectors[1].all()


@pytest.mark.parametrize(("limit", "value"), [("MAX_VECTOR_WORDS", 4), ("MAX_VECTOR_BYTES", 48)])
def test_caps_leave_out_only_unused_words(write, corpus, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    assert build_vocabulary(corpus, write("g.txt", GLOVE)).words[2:] == ("hazy", "IPA", "gold", "the")


def test_vectors_of_another_language_are_refused(write, corpus):
    with pytest.raises(AgrError, match="none of the training words"):
        build_vocabulary(corpus, write("g.txt", "bier 1 2\n"))


def test_learned_words_are_the_training_words_seen_twice(corpus):
    vocabulary = build_vocabulary(corpus, "")
    assert (vocabulary.words[2:], vocabulary.vectors, vocabulary.trained) == (("ipa", "hazy"), None, 4)


def test_saving_and_loading(write, corpus, tmp_path):
    saved = build_vocabulary(corpus, write("g.txt", GLOVE))
    saved.save(tmp_path / "run")
    loaded = Vocabulary.load(tmp_path / "run")
    assert not isinstance(loaded.vectors, np.memmap)  # so that a model outlives its folder
    assert loaded.fingerprint == saved.fingerprint
    assert Vocabulary(saved.words, saved.vectors * 2, saved.trained).fingerprint != saved.fingerprint
    np.save(tmp_path / "run/vectors.npy", np.array([{}] * len(saved)))  # only pickle could read this
    with pytest.raises(AgrError, match=r"vectors\.npy is missing or damaged"):
        Vocabulary.load(tmp_path / "run")


@pytest.fixture
def save_file(write):
    """Writes the tokenizer of a model in m/, and returns the function that saves its weights."""
    model = {
        "type": "WordPiece",
        "vocab": {"[UNK]": 0, "haz": 1, "##y": 2, "gold": 3, "ale": 4},
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": model,
    }
    write("m/tokenizer.json", json.dumps(tokenizer))
    return safetensors.numpy.save_file


@pytest.mark.parametrize("layout", ["pythia", "model2vec"])
def test_other_layouts_of_a_table_give_the_same_vectors(save_file, corpus, tmp_path, layout):
    table = np.array([[9, 9, 9], [2, 0, 0], [0, 4, 0], [1, 0, 0], [0, 0, 1]], np.float32)
    tensors = {
        "pythia": {"embed_out.weight": -table, "gpt_neox.embed_in.weight": table},
        "model2vec": {
            "embeddings": np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0], [9, 9, 9]], np.float32),
            "mapping": np.array([3, 2, 1, 2, 0]),
            "weights": np.array([1.0, 2, 4, 1, 1]),
        },
    }
    fingerprints = set()
    for each in ({"wte.weight": table}, tensors[layout]):
        save_file(each, tmp_path / "m/model.safetensors")
        fingerprints.add(build_vocabulary(corpus, f"hf:{tmp_path / 'm'}").fingerprint)
    assert len(fingerprints) == 1


def test_a_model_in_a_folder_with_sharded_bfloat16_weights(save_file, write, corpus, tmp_path):
    from ml_dtypes import bfloat16

    write("m/model.safetensors.index.json", json.dumps({"weight_map": {"x": "absent", "wte.weight": "one"}}))
    table = np.array([[9, 9, 9], [2, 0, 0], [0, 2, 0], [1, 1, 0], [0, 0, 1]], bfloat16)
    save_file({"wte.weight": table}, tmp_path / "m/one")
    vocabulary = build_vocabulary(corpus, f"hf:{tmp_path / 'm'}")
    hazy, gold, ale = vocabulary.vectors[vocabulary.encode(["Hazy", "gold", "ale"])]
    assert np.allclose(hazy, gold) and hazy @ ale < 0  # haz and ##y average to gold
    assert vocabulary.encode(["odd", "ale"]).tolist() == [1, 5]


@pytest.mark.slow
def test_minilm(corpus):
    vocabulary = build_vocabulary(corpus, "hf:sentence-transformers/all-MiniLM-L6-v2")
    great, excellent, table = vocabulary.vectors[vocabulary.encode(["great", "excellent", "table"])]
    assert great.shape == (100,) and np.linalg.norm(great) == pytest.approx(5.5, abs=1e-3)
    assert great @ excellent > great @ table + 10
    assert vocabulary.encode(["Hazy", "IPA", "odd", "gold"]).max() < vocabulary.trained == 6


def test_the_recipe_writes_vectors_that_we_read(write, tmp_path):
    words = frequent_words([write("a.txt", "b A a\nc d a b\n")], 4)
    known = {word: np.random.default_rng(n).normal(size=300) for n, word in enumerate("abd")}
    assert write_vectors(words, lambda word: known.get(word, np.zeros(300)), tmp_path / "v.txt.gz") == 3
    read, values = read_vectors(str(tmp_path / "v.txt.gz"))
    assert read == ["a", "b", "d"] and values.shape == (3, 100)
    assert np.allclose(np.linalg.norm(values, axis=1), 5.5, atol=0.02)
