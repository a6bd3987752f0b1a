"""Word vectors from a Hugging Face model's input embeddings, without PyTorch."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.data import limits
from agr_jax.data.notes import log
from agr_jax.data.projection import project
from agr_jax.data.tokenizer import fold, split_tokens
from agr_jax.errors import AgrError

# What BERT, GPT-2, Llama, T5 and model2vec call their table.
_TABLE = re.compile(r"(^|\.)(word_embeddings|wte|embed_tokens|tok_embeddings|shared)\.weight$|^embeddings$")
_EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"


def model_vectors(model: str, counts: Counter[str]) -> tuple[list[str], np.ndarray]:
    """Vectors for the model's own words, then the counted ones. Each is the mean of the word's pieces.

    `model` is a name on the Hub, or a folder.
    """
    try:
        import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16; JAX installs it)
        from safetensors import SafetensorError, safe_open
        from tokenizers import Tokenizer
    except ImportError:
        raise _no_extra() from None
    log.info("Building word vectors from %s.", model)
    tokenizer_file = _fetch(model, "tokenizer.json")
    weights_file = _weights(model)
    try:
        tokenizer: Any = Tokenizer.from_file(str(tokenizer_file))
    except Exception as error:  # the library raises nothing narrower
        raise AgrError(f"{tokenizer_file} cannot be read ({error}). Download the model again.") from None
    try:
        with safe_open(weights_file, "numpy") as weights:
            table = weights.get_tensor(_table_name(list(weights.keys()), model))
    except SafetensorError as error:
        raise AgrError(f"{weights_file} cannot be read ({error}). Download the model again.") from None

    own = tokenizer.decode_batch([[index] for index in range(tokenizer.get_vocab_size())])
    candidates = [word.strip() for word in own if len(split_tokens(word)) == 1]
    needed = dict.fromkeys(fold(token) for token, _ in counts.most_common(limits.MAX_VECTOR_WORDS))
    words = list(dict.fromkeys([*map(fold, candidates), *needed]))
    known = {word: ids for word, ids in zip(words, _pieces(tokenizer, words), strict=True) if ids}
    vectors = np.empty((len(known), table.shape[1]), np.float32)
    for row, ids in enumerate(known.values()):
        vectors[row] = table[ids].astype(np.float32).mean(axis=0)
    return list(known), project(vectors)


def _pieces(tokenizer: Any, words: list[str]) -> list[list[int]]:
    """The ids of each word as it stands after a space, less special and blank pieces."""
    tokenizer.no_padding()
    tokenizer.no_truncation()
    dropped = {index for index, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    dropped |= {tokenizer.token_to_id(blank) for blank in ("▁", "Ġ")}
    encodings = (tokenizer.encode(f" {word}", add_special_tokens=False) for word in words)
    return [[index for index in encoding.ids if index not in dropped] for encoding in encodings]


def _weights(model: str) -> Path:
    """The one file that holds the table, so that a large model's other shards stay where they are."""
    try:
        return _fetch(model, "model.safetensors")
    except AgrError as error:
        try:
            shards = json.loads(_fetch(model, "model.safetensors.index.json").read_bytes())["weight_map"]
        except (ValueError, KeyError):
            raise error from None
    return _fetch(model, shards[_table_name(list(shards), model)])


def _table_name(names: list[str], model: str) -> str:
    if name := next(filter(_TABLE.search, names), None):
        return name
    raise AgrError(f"hf:{model} has no table of word embeddings. Choose a text model, such as hf:{_EXAMPLE}.")


def _fetch(model: str, name: str) -> Path:
    folder = Path(model).expanduser()
    if model and folder.is_dir():
        if not (folder / name).is_file():
            raise AgrError(
                f"{folder / name}: no such file. Save the model with a fast tokenizer and safetensors."
            )
        return folder / name
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise _no_extra() from None
    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the HTTP library beneath, and so its errors, differ between versions
        cause = str(error).strip().partition("\n")[0][:200]
        raise AgrError(
            f"Cannot get {name} of hf:{model} ({cause}). Check the network and the name, as in hf:{_EXAMPLE}."
        ) from None


def _no_extra() -> AgrError:
    return AgrError("--vectors=hf:... needs the `hf` extra. Install it: pip install 'agr-jax[hf]'.")
