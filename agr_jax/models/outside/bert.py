"""Runs a Hugging Face classifier of BERT's family on our own encoder, without PyTorch."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.core.text import hub
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.pieces import Encoded, Tokenizer
from agr_jax.models.outside.windows import mean_by_text
from agr_jax.nn.transformer.architecture import read_architecture, unreadable_settings
from agr_jax.nn.transformer.pretrained import read_pretrained
from agr_jax.nn.transformer.sentence_model import SentenceModel

_OF_ROBERTA = ("classifier.dense", np.tanh, "classifier.out_proj")
# Each family's head, which reads the first piece's state: a hidden layer, its activation, and the last layer.
HEADS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray], str]] = {
    "Bert": ("pooler.dense", np.tanh, "classifier"),
    "DistilBert": ("pre_classifier", lambda x: x.clip(0), "classifier"),
    "Roberta": _OF_ROBERTA,
    "XLMRoberta": _OF_ROBERTA,
}


def can_read(config: dict[str, Any]) -> bool:
    return not unreadable_settings(config) and "auto_map" not in config


def _layer(files: hub.ModelFiles, name: str) -> Callable[[np.ndarray], np.ndarray]:
    known = files.weight_files()
    own = {key: known[key] for key in known if re.search(rf"(^|\.){re.escape(name)}\.(weight|bias)$", key)}
    if len(own) != 2:
        raise AgrError(f"The weights of hf:{files.name} have no {name}, which is of its head. Save it whole.")
    arrays = {key.rpartition(".")[2]: array.astype(np.float32) for key, array in files.tensors(own)}
    return lambda inputs: inputs @ arrays["weight"].T + arrays["bias"]


def classifier(files: hub.ModelFiles, config: dict[str, Any]) -> Callable[..., np.ndarray]:
    """Returns a function from texts, and any queries, to logits. A long text gets its windows' mean."""
    first, activation, last = HEADS[config["architectures"][0].removesuffix("ForSequenceClassification")]
    hidden, head = _layer(files, first), _layer(files, last)
    reading = SentenceModel(pooling="cls")  # The head needs this, whatever pooling the folder names.
    shape = read_architecture(str(files), reading)
    start = read_pretrained(str(files), shape, reading)
    given: Any = {"architecture": shape._asdict(), "window": shape.window, "precision": "highest"}
    encoder = SentenceEncoder(start.weights, Tokenizer(start.splitter, False), EncoderSettings(**given))
    of_pairs = cache(lambda: replace(encoder, tokenizer=Tokenizer(start.splitter, True)))

    def logits(texts: list[str], queries: list[str] | None = None) -> np.ndarray:
        if queries is not None:
            pairs = Encoded(*map(start.splitter.encode_all, (texts, queries)))
            return head(activation(hidden(of_pairs().sums(pairs))))
        windows = encoder.passages(Encoded(start.splitter.encode_all(texts), None))
        states = encoder.sums(Encoded([each.ids for each in windows], None))
        return mean_by_text(head(activation(hidden(states))), [each.row for each in windows])

    return logits
