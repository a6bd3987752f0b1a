"""A model reads its own tokenizer's pieces of the raw text, and a hidden token leaves no trace in them."""

import json
import string
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from agr_jax import AgrError
from agr_jax.core.documents import Document
from agr_jax.core.text import hf_tokenizer, hub
from agr_jax.nn.transformer.pieces import Splitter
from agr_jax.nn.transformer.shown import shown
from tests.nn.reader import Reader, batch_of

SPECIAL = ["<s>", "</s>", "<unk>"]
LETTERS = string.ascii_letters + string.punctuation + "東京都のดีมาก"
WHOLE = ["won", "head", "東京", "京都", "東京都", "ดีมาก", "มาก", '."']
KINDS = pytest.mark.parametrize("kind", ["word piece", "unigram", "byte level"])
TOKENS = ["wo", "n't", "head", ".", '"', "(", "東", "京", "都", "の", "ดี", "ม", "า", "ก", "😀", "é", "\ufffd"]
SPACES = ["", "", "", " ", "  ", "\n", "\u200b"]
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@cache
def tokenizer_of(kind):
    if kind == "word piece":
        pieces = [*SPECIAL, *LETTERS, *WHOLE, *(f"##{each}" for each in LETTERS)]
        made = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="<unk>"))
        made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif kind == "unigram":
        pieces = [*SPECIAL, "▁", *LETTERS, *WHOLE, "▁won", "▁head", "▁東京"]
        made = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 2))
        made.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        merges = [("Ġ", "."), (".", '"'), ("o", "n"), ("w", "on"), ("Ġ", "won"), ("'", "t"), ("Ġ", "h")]
        pieces = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
        made = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    made.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    made.add_special_tokens(SPECIAL)
    return made


@cache
def splitter_of(kind, prompt=""):
    return Splitter(tokenizer_of(kind).to_str().encode(), 1000, prompt=prompt)


def read(splitter, document, mask=None):
    """The ids and the owners of the pieces that are shown."""
    batch = batch_of([document], splitter, width=256)
    given = batch.valid.copy()
    given[0, : len(document.tokens)] = 1 if mask is None else mask
    pieces = jax.device_get(jax.jit(shown)(batch.inputs, given, batch.valid).pieces)
    real = pieces.owners[0] >= 0
    assert real.sum() + (pieces.frames >= 0).sum() <= batch_of([document], splitter).valid.shape[1]
    return pieces.ids[0, real].tolist(), pieces.owners[0, real].tolist()


def spelled(kind, text, mask=None):
    ids, owners = read(splitter_of(kind), Document.of(text), mask)
    return " ".join(map(tokenizer_of(kind).id_to_token, ids)), owners


def document_of(spaces, tokens):
    return Document(tuple(tokens), raw="".join(map(str.__add__, spaces, tokens)))


@KINDS
@settings(max_examples=60, deadline=None)
@given(
    st.text(st.sampled_from([*"wont'.\"( \n東京都ดีมาก😀é\u200b"]), max_size=24),
    st.sampled_from(["", "won: "]),
)
@example("I won't.  Go\n", "")
def test_with_nothing_hidden_the_pieces_are_the_tokenizers_own(kind, text, prompt):
    document, splitter = Document.of(f"{text}."), splitter_of(kind, prompt)
    (*before, closing), (ids, _) = splitter.frame(None), read(splitter, document)
    assert [*before, *ids, closing] == tokenizer_of(kind).encode(prompt + document.text).ids


@KINDS
def test_so_are_those_of_a_query_which_follows_the_prompt(kind):
    document, splitter = Document.of("won't.", query='"head." won\'t'), splitter_of(kind, "head: ")
    (*before, closing), (ids, _) = splitter.frame(document), read(splitter, document)
    assert [*before, *ids, closing] == tokenizer_of(kind).encode(f"head: {document.query}", "won't.").ids


@KINDS
@settings(max_examples=80, deadline=None)
@given(
    st.lists(
        st.tuples(st.booleans(), *map(st.sampled_from, (SPACES, TOKENS, TOKENS))), min_size=1, max_size=12
    )
)
@example([(True, "", "東", "東"), (True, "", "京", "京"), (False, "", "都", "の")])
@example([(False, "", "東", "の"), (True, "", "京", "京"), (True, "", "都", "都")])
@example([(True, "", "wo", "wo"), (False, "", "n't", ".")])
def test_replacing_a_hidden_token_changes_no_piece(kind, rows):
    mask, spaces, tokens, _ = zip(*rows, strict=True)
    replaced = [token if is_shown else other for is_shown, _, token, other in rows]
    one, other = (read(splitter_of(kind), document_of(spaces, each), mask) for each in (tokens, replaced))
    assert one == other and all(mask[owner] for owner in one[1])


@pytest.mark.parametrize(
    ("kind", "text", "mask", "pieces", "owners"),
    [
        ("word piece", "won't.", None, "won ' t .", [0, 1, 1, 2]),
        ("word piece", "won't.", [1, 1, 0], "won ' t", [0, 1, 1]),
        ("word piece", "won't.", [1, 0, 1], "w ##o .", [0, 0, 2]),
        ("word piece", "😀ดี😀(head", None, "<unk> ( head", [0, 3, 4]),
        ("byte level", "(won't.", [0, 1, 1, 1], "Ġwon 't .", [1, 2, 3]),
        ("byte level", "a\n\nb.", None, "Ġ a Ċ Ċ b .", [0, 0, 1, 1, 1, 2]),
        ("unigram", "東京都のดีมาก", None, "▁ 東京都 の ดีมาก", [0, 0, 3, 4]),
        ("unigram", "東京都のดีมาก", [1, 1, 0, 1, 0, 1, 1, 1], "東京 の มาก", [0, 3, 5]),
    ],
)
def test_a_piece_goes_to_the_token_where_it_starts_and_shown_neighbours_stay_joined(
    kind, text, mask, pieces, owners
):
    assert spelled(kind, text, mask) == (pieces, owners)


def test_a_text_is_cut_before_it_is_split():
    found = splitter_of("word piece").text(Document.of("head won't"), 2, False).pieces[:, 0]
    assert [*map(tokenizer_of("word piece").id_to_token, found)] == ["head", "w", "##o"]


def test_tokens_that_share_a_piece_share_its_features_and_its_gradient(tiny_model):
    reader, document = (
        Reader(tiny_model),
        Document(("thin", "gol", "den", "body"), raw="thin golden body"),
    )
    batch = batch_of([document], reader.pretrained.splitter)
    prepared = reader.encoder.prepare(reader.weights, batch, None)
    each = jax.jit(reader.encoder.encode)(prepared, batch.valid, None)[0, :4]
    np.testing.assert_allclose(each, reader(document.text)[1][[0, 1, 1, 2]], atol=1e-5)
    slopes = jax.jit(jax.grad(lambda mask: reader.encoder.pool(prepared, mask, None)[0, 0]))(batch.valid)[0]
    assert slopes[1] == slopes[2] != 0


def test_a_tokenizer_that_closes_a_text_with_two_pieces_is_refused_for_that():
    made = Tokenizer.from_str(tokenizer_of("byte level").to_str())
    made.post_processor = processors.TemplateProcessing("$A </s> <s>", "$A $B", [("<s>", 0), ("</s>", 1)])
    with pytest.raises(AgrError, match="one piece at most after a text"):
        Splitter(made.to_str().encode(), 1000)


def test_our_own_mistake_is_not_blamed_on_the_file(monkeypatch):
    contents = tokenizer_of("unigram").to_str().encode()
    monkeypatch.setattr("tokenizers.Tokenizer", type("Changed", (), {"from_str": lambda: None}))
    with pytest.raises(TypeError):
        Splitter(contents, 1000)


def translations():
    """Twelve sentences in each of English, Japanese and Thai, written by a model for this test."""
    lines = Path(__file__).with_name("translations.tsv").read_text("utf-8").splitlines()
    return [*zip(*(line.split("\t") for line in lines), strict=True)]


@pytest.mark.slow
def test_a_multilingual_model_gives_its_own_vectors_and_matches_translations():
    import torch
    import transformers

    texts = [text for language in translations() for text in language]
    inputs = transformers.AutoTokenizer.from_pretrained(MULTILINGUAL)(
        texts, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(MULTILINGUAL).eval()(**inputs).last_hidden_state
    real = inputs["attention_mask"][..., None]
    vectors = Reader(f"hf:{MULTILINGUAL}", dtype="float32").vectors(texts)
    np.testing.assert_allclose(vectors, (states * real).sum(1) / real.sum(1), atol=1e-4)
    english, *others = np.split(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), 3)
    assert [(each @ english.T).argmax(axis=1).tolist() for each in others] == [[*range(12)]] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [MULTILINGUAL, "sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"]
)
def test_each_piece_goes_to_the_token_that_the_librarys_offsets_name(name):
    found = hf_tokenizer.read_settings(hub.ModelFiles.of(name))
    tokenizer, splitter = hf_tokenizer.built(found), Splitter(json.dumps(found).encode(), 10**6)
    for text in ('"Zoë won\'t pay $4.50…" (ﬁne!)', *(text for each in translations() for text in each)):
        document, encoded = Document.of(text), tokenizer.encode(text, add_special_tokens=False)
        owners = np.searchsorted(
            [end for _, end in document.offsets], [at for at, _ in encoded.offsets], "right"
        )
        assert read(splitter, document) == (encoded.ids, owners.tolist()), text
