"""What a sentence-transformers model says about how it is to be read."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from agr_jax.core.errors import AgrError
from agr_jax.core.text import hub

POOLINGS = ("mean", "cls", "max", "mean_sqrt_len_tokens", "lasttoken")
# In the model's file, each of these flags begins with `pooling_mode_`.
_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
# The first module's file is sentence_NAME_config.json, with the first of these names that the model has.
_FILE_NAMES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
# From PyTorch's classes to our names for the activation of a Dense module.
_ACTIVATIONS = {"Identity": "none", "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu", "SiLU": "silu"}
# E5's makers ask for a prompt in the model's card alone. This finds its name on the Hub, or its folder's.
_E5 = re.compile(r"(^|[/\\]|--)(multilingual-)?e5-(small|base|large)(?![^/\\]*instruct)", re.IGNORECASE)
_E5_PROMPT = "query: "
_DECODER_PROMPT = "Text: "  # A decoder's first state says nothing of its piece, so no word may come first.


class DenseModule(NamedTuple):
    """A layer after the pooling."""

    folder: str
    size: int
    activation: str


class SentenceModel(NamedTuple):
    """A model's reading settings. The defaults apply to one that is not a sentence-transformers model."""

    pooling: str = "mean"
    prompt: str = ""
    unpooled_text: str = ""  # The pooling skips as many leading pieces as this has.
    lowercases: bool = False
    tokenizer_arguments: dict[str, Any] | None = None
    dense: tuple[DenseModule, ...] = ()
    left_out: tuple[str, ...] = ()  # the modules after the pooling that cannot be applied


def read_sentence_model(files: hub.ModelFiles, is_causal: bool) -> SentenceModel:
    """Reads those settings. A decoder that has none gets the mean over the text, after a short prompt."""
    modules = files.settings("modules.json", list)
    if not all(isinstance(each, dict) and {"type", "path"} <= each.keys() for each in modules):
        raise hub.damaged(files.require("modules.json"), "a module has no type or no path")
    kinds = [str(each["type"]).rpartition(".")[2] for each in modules]
    if "Pooling" not in kinds and is_causal:
        return SentenceModel(prompt=_DECODER_PROMPT, unpooled_text=_DECODER_PROMPT.rstrip())
    if "Pooling" not in kinds:
        return SentenceModel(prompt=_known_prompt(files))
    if before := kinds[1 : kinds.index("Pooling")]:
        raise _inapplicable(files, f"has a {before[0]} module before its pooling")
    pooling = hub.read_json(files.require(f"{modules[1]['path']}/config.json"))
    modes = _modes(pooling)
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise _inapplicable(files, f"pools by {' and '.join(modes)}")
    paths = (posixpath.join(modules[0]["path"], f"sentence_{name}_config.json") for name in _FILE_NAMES)
    first: dict[str, Any] = next(filter(None, map(files.settings, paths)), {})
    # Our heads normalise every vector, so a last module that does so is not needed.
    after = [str(each["path"]) for each in modules[2 : -1 if kinds[-1] == "Normalize" else None]]
    prompt, dense = _prompt(files), tuple(_dense_modules(files, after))
    return SentenceModel(
        pooling=modes[0],
        prompt=prompt,
        unpooled_text="" if pooling.get("include_prompt", True) else prompt,
        lowercases=bool(first.get("do_lower_case")),
        tokenizer_arguments=first.get("processor_kwargs") or first.get("tokenizer_args"),
        dense=dense,
        left_out=tuple(after[len(dense) :]),
    )


def _dense_modules(files: hub.ModelFiles, folders: list[str]) -> Iterator[DenseModule]:
    """The modules after the pooling, up to the first that is no plain dense layer in safetensors."""
    for folder in folders:
        given = files.settings(f"{folder}/config.json")
        activation = _ACTIVATIONS.get(str(given.get("activation_function", "Tanh")).rpartition(".")[2])
        is_plain = isinstance(given.get("out_features"), int) and not given.get("use_residual")
        if not (is_plain and activation and files.find(f"{folder}/{hub.WEIGHTS}")):
            return
        yield DenseModule(folder, given["out_features"], activation)


def _modes(pooling: dict[str, Any]) -> list[str]:
    """The pooling modes, which later versions name and earlier ones give as a flag each."""
    if named := pooling.get("pooling_mode"):
        return [*map(str, named)] if isinstance(named, list) else [str(named)]
    flags = (name.partition("pooling_mode_")[2] for name, is_set in pooling.items() if is_set)
    return [_FLAGS.get(flag, flag) for flag in flags if flag] or ["mean"]


def _prompt(files: hub.ModelFiles) -> str:
    """The model's default prompt, or else the one that it has for classifying."""
    settings = files.settings(file := "config_sentence_transformers.json")
    prompts = settings.get("prompts") or {}
    if not (name := settings.get("default_prompt_name")):
        return str(prompts.get("classification") or prompts.get("Classification") or _known_prompt(files))
    if name not in prompts:
        raise hub.damaged(files.require(file), f"its default prompt {name!r} is not among its prompts")
    return str(prompts[name] or "")


def _known_prompt(files: hub.ModelFiles) -> str:
    return _E5_PROMPT if _E5.search(files.name) else ""


def _inapplicable(files: hub.ModelFiles, cause: str) -> AgrError:
    return AgrError(
        f"hf:{files.name} {cause}, which --encoder cannot apply. Choose a model that pools its last layer "
        f"by one of {', '.join(POOLINGS)}, such as hf:{hub.EXAMPLE}."
    )
