"""Runs a Hugging Face classifier of a family that our own encoder reads, without PyTorch."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.core.text import hub
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.pieces import Encoded, Tokenizer
from agr_jax.nn.transformer.architecture import read_architecture
from agr_jax.nn.transformer.families import unreadable_settings
from agr_jax.nn.transformer.network import ACTIVATED
from agr_jax.nn.transformer.pretrained import read_pretrained
from agr_jax.nn.transformer.sentence_model import SentenceModel

_LONGEST_WINDOW = 4096  # Attention over more pieces than this would take many gigabytes.

_Step = Callable[[np.ndarray], np.ndarray]
_Head = tuple[str, list[_Step]]  # a pooling, and the steps from the pooled state to the logits


def _arrays(files: hub.ModelFiles, name: str, has_bias: bool) -> tuple[np.ndarray, Any]:
    known = files.weight_files()
    own = {key: known[key] for key in known if re.search(rf"(^|\.){re.escape(name)}\.(weight|bias)$", key)}
    if len(own) != 1 + has_bias:
        raise AgrError(f"The weights of hf:{files.name} have no {name}, which is of its head. Save it whole.")
    arrays = {key.rpartition(".")[2]: array.astype(np.float32) for key, array in files.tensors(own)}
    return arrays["weight"], arrays.get("bias", 0)


def _layer(files: hub.ModelFiles, name: str, has_bias: bool = True) -> _Step:
    weight, bias = _arrays(files, name, has_bias)
    return lambda inputs: inputs @ weight.T + bias


def _of_bert(
    first: str, activation: _Step, last: str, files: hub.ModelFiles, config: dict[str, Any]
) -> _Head:
    return "cls", [_layer(files, first), activation, _layer(files, last)]


def _of_modernbert(files: hub.ModelFiles, config: dict[str, Any]) -> _Head:
    scale, shift = _arrays(files, "head.norm", bool(config.get("norm_bias")))

    def norm(values: np.ndarray) -> np.ndarray:
        centred = np.asarray(values - values.mean(axis=1, keepdims=True))
        return centred / np.sqrt(centred.var(axis=1, keepdims=True) + config["norm_eps"]) * scale + shift

    hidden = _layer(files, "head.dense", bool(config.get("classifier_bias")))
    activation = ACTIVATED[config.get("classifier_activation", "gelu")]
    return config.get("classifier_pooling", "cls"), [hidden, activation, norm, _layer(files, "classifier")]


def _of_decoder(files: hub.ModelFiles, config: dict[str, Any]) -> _Head:
    return "lasttoken", [_layer(files, "score", has_bias=False)]


HEADS: dict[str, Callable[[hub.ModelFiles, dict[str, Any]], _Head]] = {
    "Bert": partial(_of_bert, "pooler.dense", np.tanh, "classifier"),
    "DistilBert": partial(_of_bert, "pre_classifier", lambda x: x.clip(0), "classifier"),
    **dict.fromkeys(
        ("Roberta", "XLMRoberta", "MPNet"),
        partial(_of_bert, "classifier.dense", np.tanh, "classifier.out_proj"),
    ),
    "ModernBert": _of_modernbert,
    **dict.fromkeys(("Llama", "Qwen2", "Qwen3"), _of_decoder),
}


def can_read(config: dict[str, Any]) -> bool:
    is_known = config.get("classifier_activation", "gelu") in ACTIVATED and config.get("is_causal", True)
    return bool(is_known) and not unreadable_settings(config) and "auto_map" not in config


def classifier(files: hub.ModelFiles, config: dict[str, Any]) -> Callable[..., Any]:
    """Returns a function from texts, and any queries, to their windows' logits and each window's text."""
    family = config["architectures"][0].removesuffix("ForSequenceClassification")
    pooling, steps = HEADS[family](files, config)
    reading = SentenceModel(pooling=pooling)  # The head needs this, whatever pooling the folder names.
    shape = read_architecture(str(files), reading)
    start = read_pretrained(str(files), shape, reading)
    if shape.causal and start.splitter.closing == [config.get("pad_token_id")]:
        start.splitter.closing = []  # transformers takes that piece for padding, and reads the one before.
    window = min(shape.window, _LONGEST_WINDOW)
    given: Any = {"architecture": shape._asdict(), "window": window, "precision": "highest"}
    encoder = SentenceEncoder(start.weights, Tokenizer(start.splitter, False), EncoderSettings(**given))
    of_pairs = cache(lambda: replace(encoder, tokenizer=Tokenizer(start.splitter, True)))

    def logits(texts: list[str], queries: list[str] | None = None) -> tuple[np.ndarray, list[int]]:
        encoded = Encoded(start.splitter.encode_all(texts), None)
        if queries is None:
            windows = encoder.passages(encoded)
            states = encoder.sums(Encoded([each.ids for each in windows], None))
        else:  # A pair is read in one window.
            pairs = replace(encoded, queries=start.splitter.encode_all(queries))
            windows, states = of_pairs().passages(pairs), of_pairs().sums(pairs)
        if pooling == "mean":
            states /= [[each.size] for each in windows]
        for step in steps:
            states = step(states)
        return states, [each.row for each in windows]

    return logits
