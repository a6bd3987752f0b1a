"""The flags of the commands that read texts with a trained run, and opening that run."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from absl import flags as absl_flags

from agr_jax import methods
from agr_jax.cli import data_flags, outside_flags, shared_flags
from agr_jax.config import SETTINGS
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import FileSettings
from agr_jax.data.spec import DataSpec
from agr_jax.inference.explainer import Explainer
from agr_jax.store import model_folder
from agr_jax.store.snapshot import read_snapshot
from agr_jax.training import runtime

_WORKDIR = "A run folder, a model folder or hf:ORG/NAME."
_COLUMNS = ("text_column", "label_column", "rationale_column", "query_column")
_FILE_FLAGS = (*_COLUMNS, "sheet")


def define_model(flags: absl_flags.FlagValues, workdir_help: str = _WORKDIR) -> None:
    shared_flags.define_workdir(flags, workdir_help)
    shared_flags.define_reading(flags)
    text = "package.module:NAME, for a run of your own method. Repeat it for a sweep of several."
    absl_flags.DEFINE_multi_string("method", [], text, flags)
    absl_flags.DEFINE_string("target", None, "Of a run with several: read it as a run of this one.", flags)


def define(flags: absl_flags.FlagValues, workdir_help: str = _WORKDIR) -> None:
    """Defines the flags of `define_model`, and those that describe a file."""
    define_model(flags, workdir_help)
    data_flags.define_columns(flags)
    del flags.environment_column  # it serves training alone


def define_test_set(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("test_file", "", "Score this file. Default: the run's own test set.", flags)
    absl_flags.DEFINE_string("data_dir", "", "Where the run's named corpus is now, if it has moved.", flags)


def with_columns(spec: FileSettings, flags: absl_flags.FlagValues) -> FileSettings:
    """How to read a file that the command names: as the run's own, but for the column flags given."""
    if flags["header"].present and flags.header != spec.header:  # the recorded names cannot fit
        spec = replace(spec, header=flags.header, text_column="", label_column="", rationale_column="")
    # A reader forgives a missing column, sheet or header only if training named it, not if a flag does.
    if flags.text_column or flags.sheet or not flags.header:
        spec = replace(spec, train_file="", dev_file="")
    given: dict[str, Any] = {name: flags[name].value for name in _FILE_FLAGS if flags[name].value}
    return replace(spec, **given)


def _of_folder(flags: absl_flags.FlagValues, path: str | os.PathLike[str]) -> Explainer:
    own = {method.name: method for method in map(methods.asked_for, flags.method)}
    # In a sweep, the members of other methods need none of them.
    unmatched = None if path else next(iter(own.values()), None)
    folder = model_folder.located(path or shared_flags.workdir(flags))
    method = own.get(folder.description().config.method, unmatched)
    return read_snapshot(folder, flags.checkpoint, method).explainer(method)


def open_run(
    flags: absl_flags.FlagValues, path: str | os.PathLike[str] = "", lenient_target: bool = False
) -> Explainer:
    """The run of --workdir or `path`, or else --model, to be read as the flags ask.

    With `lenient_target`, a run of one label passes over --target.
    """
    if flags.sparsity is not None:
        SETTINGS["sparsity"].checked(flags.sparsity)
    given = [name for name in _FILE_FLAGS if flags.get_flag_value(name, "")] if "header" in flags else []
    given += ["noheader"] if "header" in flags and not flags.header else []
    if given and not any(name in flags and flags[name].value for name in ("test_file", "input_file")):
        raise AgrError(f"--{given[0]} describes a file, and none is named. Name one, or leave the flag out.")
    runtime.configure()
    if outside_flags.is_given(flags):
        files = with_columns(FileSettings(), flags) if "header" in flags else FileSettings()
        explainer = outside_flags.opened(flags, files)
    else:
        explainer = _of_folder(flags, path)
    if "query_column" in given:
        explainer.require_pairs("--query_column")
    if "test_file" in flags and explainer.history:
        files = replace(explainer.history.files, data_dir=flags.data_dir or explainer.history.files.data_dir)
        files = with_columns(files, flags) if flags.test_file else files
        explainer = replace(explainer, history=replace(explainer.history, files=files))
    target = flags.target if explainer.target_names or not lenient_target else None
    asked = {name: flags[name].value for name in ("label", "versus", "coverage") if name in flags}
    return explainer.with_options(flags.sparsity, flags.calibrate, flags.decode, flags.unit, target, **asked)


def input_spec(explainer: Explainer, flags: absl_flags.FlagValues) -> DataSpec:
    """How to read --input_file."""
    return DataSpec.of(with_columns(explainer.history.files if explainer.history else explainer.files, flags))


def require_columns(flags: absl_flags.FlagValues, examples: Callable[[], Iterable[Document]]) -> None:
    """Refuses a named column that no row fills, since a typo would silently leave its scores out."""
    for field, trait in (("label", "is_labelled"), ("rationale", "is_marked")):
        name = flags[f"{field}_column"].value
        if name and not any(getattr(example, trait) for example in examples()):
            raise AgrError(f"No row has a {field} in --{field}_column={name}. Check the name.")
