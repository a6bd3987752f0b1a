"""A pretrained model's weights, under our names, and its tokenizer."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.core.text import hub
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.nn.transformer.architecture import Architecture, tokenizer_settings
from agr_jax.nn.transformer.families import FAMILIES
from agr_jax.nn.transformer.network import weight_shapes
from agr_jax.nn.transformer.pieces import Splitter, SplitTexts
from agr_jax.nn.transformer.sentence_model import SentenceModel, read_sentence_model

_ENDINGS = {"bias": "(bias|beta)"}  # Any other array's name ends in _WEIGHT.
_WEIGHT = "(weight|gamma)"  # The first BERTs call a norm's arrays gamma and beta.
_ALIGNMENT = 64  # On a CPU, JAX uses an array in place if its address is a multiple of this, or copies it.


@dataclass(frozen=True, eq=False)
class Pretrained:
    """What a run folder keeps of a model, so that it needs the Hub only once."""

    weights: dict[str, Any]
    tokenizer: np.ndarray  # the bytes of tokenizer.json
    # A folder from before format 3 has neither field below, and splits each token by itself.
    reads_raw_text: np.ndarray | bool = False
    prompt: np.ndarray | str = ""
    gap: np.ndarray | str = ""  # as a Splitter takes it

    @cached_property
    def splitter(self) -> Splitter:
        size = len(self.weights["embeddings"]["pieces"])
        return Splitter(
            self.tokenizer.tobytes(), size, bool(self.reads_raw_text), str(self.prompt), str(self.gap)
        )

    def inputs(
        self, documents: Sequence[Document], texts: EncodedTexts, settings: EncoderSettings
    ) -> SplitTexts:
        sentences = np.array([1 + np.count_nonzero(breaks[:-1]) for breaks in texts.each(texts.breaks)], int)
        paired = texts.queries is not None
        return SplitTexts.of(self.splitter, documents, texts.lengths, sentences, paired, settings.window)

    def arrays(self) -> dict[str, Any]:
        """What is saved: `Pretrained(**arrays)` is this one again."""
        rule = {name: np.asarray(getattr(self, name)) for name in ("reads_raw_text", "prompt")}
        rule |= {"gap": np.asarray(self.gap)} if str(self.gap) else {}
        return {"weights": self.weights, "tokenizer": self.tokenizer} | (rule if self.reads_raw_text else {})


def read_pretrained(model: str, shape: Architecture, reading: SentenceModel | None = None) -> Pretrained:
    """Reads the weights and the tokenizer at `shape`'s commit. A classifier's head is left out."""
    source = hub.ModelFiles.of(model, shape.commit)
    reading = reading or read_sentence_model(source, shape.causal)
    tokenizer = json.dumps(tokenizer_settings(source, reading), ensure_ascii=False).encode()
    weights = jax.tree.map(lambda leaf: _zeros(leaf.shape), weight_shapes(shape))
    files = source.weight_files()
    _fill(source, files, _places(source, weights, [*files], shape))
    inputs = shape.width
    for number, (size, _) in enumerate(shape.dense_layers):
        layer = weights["embeddings"][f"dense_{number}"] = {
            "kernel": _zeros((inputs, size)),
            "bias": _zeros((size,)),
        }
        files, inputs = source.weight_files(f"{reading.dense[number].folder}/"), size
        bias = {"linear.bias": [layer["bias"]]} if "linear.bias" in files else {}
        _fill(source, files, {"linear.weight": [layer["kernel"].T], **bias})
    gap = shape.prompt[len(shape.prompt.rstrip()) :]
    return Pretrained(weights, np.frombuffer(tokenizer, np.uint8), True, shape.prompt, gap)


def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    """A float32 array that JAX need not copy. It takes no memory until it is written."""
    size = math.prod(shape) * 4
    room = np.zeros(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(np.float32).reshape(shape)


def _places(
    source: hub.ModelFiles, weights: dict[str, Any], known: list[str], shape: Architecture
) -> dict[str, list[np.ndarray]]:
    """For each of the files' tensors by name, the parts of our arrays that its rows fill, in order."""
    names, places = FAMILIES[source.config()["model_type"]].names, defaultdict(list)
    arrays = traverse_util.flatten_dict(weights)
    for group, ours, *leaf in sorted(arrays, key=lambda path: [*names].index(path[1])):
        array, ending = arrays[group, ours, *leaf], _ENDINGS.get("".join(leaf), _WEIGHT)
        parts = {f"{n}.": part for n, part in enumerate(array)} if group == "layers" else {"": array}
        if ours == "attention_norm" and shape.norms_first and shape.norms_input:
            del parts["0."]
        for layer, part in parts.items():
            pattern = re.compile(rf"(^|\.){re.escape(layer + names[ours])}\.{ending}$")
            if (name := next(filter(pattern.search, known), None)) is None:
                raise _unfitting(source.name, f"it has no {layer and 'layer.'}{layer}{names[ours]}")
            places[name].append(part.T if leaf == ["kernel"] else part)
    return places


def _fill(source: hub.ModelFiles, files: dict[str, str], places: dict[str, list[np.ndarray]]) -> None:
    """Reads one tensor at a time into its places, so that the model is never in memory twice."""
    if absent := places.keys() - files.keys():
        raise _unfitting(source.name, f"it has no {min(absent)}")
    for name, array in source.tensors({name: files[name] for name in places}):
        parts = places[name]
        if array.shape != (wanted := (sum(map(len, parts)), *parts[0].shape[1:])):
            raise _unfitting(source.name, f"{name} is {array.shape}, not {wanted}")
        for part, rows in zip(parts, np.split(array, len(parts)), strict=True):
            part[...] = rows


def _unfitting(model: str, cause: str) -> AgrError:
    return AgrError(f"The weights of hf:{model} do not fit its config.json: {cause}. Download it again.")
