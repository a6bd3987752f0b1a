"""The folder of `agr export --format=onnx`, and which models can have one."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from agr_jax import __version__
from agr_jax.core.errors import AgrError
from agr_jax.core.secrets import PATTERNS
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.inference.explainer import Explainer
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.store.model_folder import replace_folder
from agr_jax.store.onnx.graph import OPSET
from agr_jax.store.onnx.model import ModelGraph

_GRAPH = "model.onnx"
_TOKENIZER = "tokenizer.json"
_CLASSES = "classes.json"  # This file exists since ONNX Runtime for JavaScript cannot read metadata.
_PRODUCER = "agr_jax"
_MOST_WEIGHTS = 450_000_000  # An ONNX file holds 2 GB, which is a little over this many float32s.


def _obstacle(explainer: Explainer, arrays: Any) -> str:
    assert explainer.history
    config = explainer.history.config
    if config.method != DEFAULT_METHOD:
        return f"it was trained with --method={config.method}, and only the default model has a graph"
    kind = json.loads(arrays["encoder"]["tokenizer"].tobytes())["model"].get("type")
    shape = Architecture(**config.architecture)
    weights = shape.width * (shape.pieces + shape.layers * (4 * shape.width + 2 * shape.inner))
    unknown = {activation for _, activation in shape.dense_layers} - {"tanh", "none"}
    found = {
        "it has --ignore, whose words piece ids do not tell apart from others": bool(config.ignore),
        "it reads pairs, and the graph takes one text": explainer.paired,
        "it decodes by share, and the graph reads whole texts": not explainer.decoder.reads_whole,
        f"its encoder is of the family {shape.family}, whose layers the graph lacks": shape.norms_first,
        "its encoder pools by the maximum": shape.pooling == "max",
        "its encoder pools by the last token": shape.pooling == "lasttoken",
        f"its encoder's activation is {shape.activation}, and not gelu": shape.activation != "gelu",
        f"its encoder has a dense layer with {min(unknown, default='')}, and not tanh": bool(unknown),
        "its tokenizer gives a word other pieces when it stands alone": kind == "BPE",
        "its encoder is too large for one ONNX file": weights > _MOST_WEIGHTS,
    }
    return next((reason for reason in found if found[reason]), "")


def _require_ours(path: Path) -> None:
    names = {file.name for file in path.iterdir()}
    has_our_names = names - {_CLASSES} == {_GRAPH, _TOKENIZER}
    with suppress(DecodeError):
        if not names or (has_our_names and onnx.load(path / _GRAPH).producer_name == _PRODUCER):
            return
    raise AgrError(f"{path} has files that are not of an ONNX export of ours. Choose another folder.")


def _redacting(normalizer: dict[str, Any] | None) -> dict[str, Any]:
    """The tokenizer's normalizer, after steps that replace each secret by its kind as the library does."""
    steps = [
        {"type": "Replace", "pattern": {"Regex": pattern}, "content": kind}
        for kind, pattern in PATTERNS.items()
    ]
    return {"type": "Sequence", "normalizers": [*steps, *filter(None, [normalizer])]}


def save(explainer: Explainer, arrays: Any, folder: str | os.PathLike[str]) -> None:
    """`arrays` are those of the explainer's Snapshot."""
    if reason := _obstacle(explainer, arrays):
        raise AgrError(
            f"{explainer} cannot be exported to ONNX: {reason}. Save it as a model folder instead."
        )
    if explainer.only_target is None and not explainer.multi_label:
        raise AgrError(f"{explainer} has several label columns, and a graph has one. Name it with --target.")
    settings, scorer = json.loads(arrays["encoder"]["tokenizer"].tobytes()), explainer.scorer
    pieces = scorer.parts["head"].encoder.tokenizer.splitter.spellings  # type: ignore[attr-defined]
    inside = settings["model"].get("continuing_subword_prefix")
    openers = np.array([not each.startswith(inside) if inside else each.startswith("▁") for each in pieces])
    versions = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model_gen_version(
        ModelGraph(explainer).graph(openers),
        opset_imports=versions,
        producer_name=_PRODUCER,
        producer_version=__version__,
    )
    target, about = explainer.only_target, {}
    about["classes"] = explainer.target_names if target is None else explainer.targets[target].classes
    if explainer.multi_label:
        about["thresholds"] = explainer.thresholds[0, explainer.read_targets].tolist()
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in about.items()})
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_id": 0, "pad_type_id": 0}
    padding |= {"pad_token": pieces[0], "pad_to_multiple_of": None}
    settings |= {"truncation": None, "padding": padding}
    if explainer.history and explainer.history.config.redact:
        settings["normalizer"] = _redacting(settings.get("normalizer"))
    files = {
        _GRAPH: model.SerializeToString(),
        _TOKENIZER: json.dumps(settings, ensure_ascii=False).encode(),
        _CLASSES: json.dumps(about).encode(),
    }
    replace_folder(folder, files, _require_ours)
