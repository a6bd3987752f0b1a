"""Word vectors from a Hugging Face model's input embeddings, without PyTorch."""

import re
from collections import Counter
from itertools import chain

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.text import hf_tokenizer, hub
from agr_jax.core.tokenizer import fold, split_tokens
from agr_jax.data import limits
from agr_jax.data.projection import project

# The names that BERT, GPT-2, Llama, T5, Pythia and model2vec give their table of embeddings.
_TABLE = re.compile(
    r"(^|\.)(word_embeddings|wte|embed_tokens|tok_embeddings|shared|embed_in)\.weight$|^embedding(s|\.weight)$"
)


def model_vectors(model: str, counts: Counter[str]) -> tuple[list[str], np.ndarray]:
    """Vectors for the model's own words, then the counted ones. Each is the mean of the word's pieces.

    `model` is a folder, or a name on the Hub with or without @REVISION.
    """
    log.info("Building word vectors from %s.", model)
    settings = hf_tokenizer.read_settings(files := hub.ModelFiles.of(model))
    tokenizer, dropped, table = hf_tokenizer.built(settings), _silent_ids(settings), _table(files)
    own = (tokenizer.decode([index]).strip() for index in range(len(table)))
    needed = (token for token, _ in counts.most_common(limits.MAX_VECTOR_WORDS))
    pieces = {}
    for word in dict.fromkeys(map(fold, chain((w for w in own if len(split_tokens(w)) == 1), needed))):
        # A byte-level tokenizer needs the leading space to see the start of a word.
        ids = tokenizer.encode(f" {word}", add_special_tokens=False).ids
        if ids := [index for index in ids if index not in dropped and index < len(table)]:
            pieces[word] = ids
    vectors = np.empty((len(pieces), table.shape[1]), np.float32)
    for row, ids in enumerate(pieces.values()):
        vectors[row] = table[ids].astype(np.float32).mean(axis=0)
    return list(pieces), project(vectors)


def _silent_ids(settings: hf_tokenizer.Settings) -> set[int]:
    """Returns the ids of the pieces that say nothing about a word: special pieces and the bare space."""
    vocabulary, silent = hf_tokenizer.vocabulary(settings), [settings["model"].get("unk_token"), "▁", "Ġ"]
    special = hf_tokenizer.special_ids(settings).values()
    return {*special, *(vocabulary[piece] for piece in silent if piece in vocabulary)}


def _table(model: hub.ModelFiles) -> np.ndarray:
    """Reads the table of embeddings. Of a large model, only the shard that holds it is downloaded."""
    files = model.weight_files()
    name = _table_name(list(files), model.name)
    found = dict(model.tensors({each: files[each] for each in (name, "mapping", "weights") if each in files}))
    # In model2vec, `mapping` gives each token's row of the table, and `weights` scales that row.
    table, rows, scales = found[name], found.get("mapping"), found.get("weights")
    if rows is not None:
        if rows.dtype.kind not in "iu" or rows.max(initial=0) >= len(table):
            raise hub.damaged(model.require(files[name]), "its mapping names rows that the table lacks")
        table = table[rows]
    if scales is not None and scales.shape != table.shape[:1]:
        raise hub.damaged(model.require(files[name]), "its weights are not one for each token")
    return table if scales is None else table.astype(np.float32) * scales.astype(np.float32)[:, None]


def _table_name(names: list[str], model: str) -> str:
    if name := next(filter(_TABLE.search, names), None):
        return name
    raise AgrError(
        f"hf:{model} has no table of word embeddings. Choose a text model, such as hf:{hub.EXAMPLE}."
    )
