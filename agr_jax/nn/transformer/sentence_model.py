"""What a sentence-transformers model says about how it is to be read."""

import posixpath
from typing import Any, NamedTuple

from agr_jax.core.errors import AgrError
from agr_jax.core.text import hub

POOLINGS = ("mean", "cls", "max", "mean_sqrt_len_tokens")
# In the model's file, each of these flags begins with `pooling_mode_`.
_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
# The first module's file is sentence_NAME_config.json, with the first of these names that the model has.
_FILE_NAMES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")


class SentenceModel(NamedTuple):
    """A model's reading settings. The defaults apply to one that is not a sentence-transformers model."""

    pooling: str = "mean"
    prompt: str = ""
    pools_prompt: bool = True
    lowercases: bool = False
    tokenizer_arguments: dict[str, Any] | None = None


def read_sentence_model(files: hub.ModelFiles) -> SentenceModel:
    """Reads those settings. Modules after the pooling form a head, and are left out."""
    modules = files.settings("modules.json", list)
    if not all(isinstance(each, dict) and {"type", "path"} <= each.keys() for each in modules):
        raise hub.damaged(files.require("modules.json"), "a module has no type or no path")
    kinds = [str(each["type"]).rpartition(".")[2] for each in modules]
    if "Pooling" not in kinds:
        return SentenceModel()
    if before := kinds[1 : kinds.index("Pooling")]:
        raise _inapplicable(files, f"has a {before[0]} module before its pooling")
    pooling = hub.read_json(files.require(f"{modules[1]['path']}/config.json"))
    modes = _modes(pooling)
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise _inapplicable(files, f"pools by {' and '.join(modes)}")
    paths = (posixpath.join(modules[0]["path"], f"sentence_{name}_config.json") for name in _FILE_NAMES)
    first: dict[str, Any] = next(filter(None, map(files.settings, paths)), {})
    return SentenceModel(
        pooling=modes[0],
        prompt=_prompt(files),
        pools_prompt=bool(pooling.get("include_prompt", True)),
        lowercases=bool(first.get("do_lower_case")),
        tokenizer_arguments=first.get("processor_kwargs") or first.get("tokenizer_args"),
    )


def _modes(pooling: dict[str, Any]) -> list[str]:
    """The pooling modes, which later versions name and earlier ones give as a flag each."""
    if named := pooling.get("pooling_mode"):
        return [*map(str, named)] if isinstance(named, list) else [str(named)]
    flags = (name.partition("pooling_mode_")[2] for name, is_set in pooling.items() if is_set)
    return [_FLAGS.get(flag, flag) for flag in flags if flag] or ["mean"]


def _prompt(files: hub.ModelFiles) -> str:
    settings = files.settings(file := "config_sentence_transformers.json")
    if not (name := settings.get("default_prompt_name")):
        return ""
    if name not in (prompts := settings.get("prompts") or {}):
        raise hub.damaged(files.require(file), f"its default prompt {name!r} is not among its prompts")
    return str(prompts[name] or "")


def _inapplicable(files: hub.ModelFiles, cause: str) -> AgrError:
    return AgrError(
        f"hf:{files.name} {cause}, which --encoder cannot apply. Choose a model that pools its last layer "
        f"by one of {', '.join(POOLINGS)}, such as hf:{hub.EXAMPLE}."
    )
