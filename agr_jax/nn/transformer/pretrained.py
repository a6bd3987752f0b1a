"""A pretrained model's weights, under our names, and its tokenizer."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flax import traverse_util

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.core.text import hub
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.nn.transformer.architecture import Architecture, tokenizer_settings
from agr_jax.nn.transformer.network import weight_shapes
from agr_jax.nn.transformer.pieces import Splitter, SplitTexts
from agr_jax.nn.transformer.sentence_model import SentenceModel, read_sentence_model

# Each of our weights' names maps to a pattern for its name in BERT's family and in DistilBERT.
_NAMES = {
    "pieces": r"word_embeddings\.weight",
    "positions": r"position_embeddings\.weight",
    "kinds": r"token_type_embeddings\.weight",
    "norm": "LayerNorm",
    "query": r"attention\.(self\.query|q_lin)",
    "key": r"attention\.(self\.key|k_lin)",
    "value": r"attention\.(self\.value|v_lin)",
    "mixing": r"attention\.(output\.dense|out_lin)",
    "attention_norm": r"(attention\.output\.LayerNorm|sa_layer_norm)",
    "up": r"(intermediate\.dense|ffn\.lin1)",
    "down": r"(output\.dense|ffn\.lin2)",
    "output_norm": r"(output\.LayerNorm|output_layer_norm)",
    "kernel": "weight",
    "scale": "(weight|gamma)",
    "bias": "(bias|beta)",
}


@dataclass(frozen=True, eq=False)
class Pretrained:
    """What a run folder keeps of a model, so that it needs the Hub only once."""

    weights: dict[str, Any]
    tokenizer: np.ndarray  # the bytes of tokenizer.json
    # A folder from before format 3 has neither field below, and splits each token by itself.
    reads_raw_text: np.ndarray | bool = False
    prompt: np.ndarray | str = ""

    @cached_property
    def splitter(self) -> Splitter:
        size = len(self.weights["embeddings"]["pieces"])
        return Splitter(self.tokenizer.tobytes(), size, bool(self.reads_raw_text), str(self.prompt))

    def inputs(
        self, documents: Sequence[Document], texts: EncodedTexts, settings: EncoderSettings
    ) -> SplitTexts:
        sentences = np.array([1 + np.count_nonzero(breaks[:-1]) for breaks in texts.each(texts.breaks)], int)
        paired = texts.queries is not None
        return SplitTexts.of(self.splitter, documents, texts.lengths, sentences, paired, settings.window)

    def arrays(self) -> dict[str, Any]:
        """What is saved: `Pretrained(**arrays)` is this one again."""
        rule = {name: np.asarray(getattr(self, name)) for name in ("reads_raw_text", "prompt")}
        return {"weights": self.weights, "tokenizer": self.tokenizer} | (rule if self.reads_raw_text else {})


def read_pretrained(model: str, shape: Architecture, reading: SentenceModel | None = None) -> Pretrained:
    """Reads the weights and the tokenizer at `shape`'s commit. A head saved with the model is left out."""
    source = hub.ModelFiles.of(model, shape.commit)
    settings = json.dumps(
        tokenizer_settings(source, reading or read_sentence_model(source)), ensure_ascii=False
    )
    files, shapes = source.weight_files(), weight_shapes(shape)
    weights = {
        path: np.empty(leaf.shape, np.float32) for path, leaf in traverse_util.flatten_dict(shapes).items()
    }
    places = {}  # For each of the file's tensors by name, this has the part of our arrays that it fills.
    for (group, *path), array in weights.items():
        parts = {f"layer.{n}": part for n, part in enumerate(array)} if group == "layers" else {group: array}
        for start, part in parts.items():
            ending = r"\.".join([re.escape(start), *map(_NAMES.__getitem__, path)])
            name = next(filter(re.compile(rf"(^|\.){ending}$").search, files), None)
            if name is None:
                raise _unfitting(model, f"it has no {'.'.join([start, *path])}")
            places[name] = part.T if path[-1] == "kernel" else part
    for name, array in source.tensors({name: files[name] for name in places}):
        if array.shape != places[name].shape:
            raise _unfitting(model, f"{name} is {array.shape}, not {places[name].shape}")
        places[name][...] = array
    tokenizer = np.frombuffer(settings.encode(), np.uint8)
    return Pretrained(traverse_util.unflatten_dict(weights), tokenizer, True, shape.prompt)


def _unfitting(model: str, cause: str) -> AgrError:
    return AgrError(f"The weights of hf:{model} do not fit its config.json: {cause}. Download it again.")
