"""The flags of the commands that read texts with a model, and opening that model: a run, or --model."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from agr_jax import methods
from agr_jax.cli.data_flags import COLUMNS
from agr_jax.cli.flags import CALIBRATE, CHECKPOINT, REPEATED, Flag, Flags, named_model
from agr_jax.config import SETTINGS
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import NO_QUERY, FileSettings
from agr_jax.data.formats.files import Source
from agr_jax.data.labels import sorted_classes
from agr_jax.data.spec import DataSpec
from agr_jax.inference.budget import USUAL_CALLS
from agr_jax.inference.explainer import Explainer
from agr_jax.models.outside.classifier import AskingScorer, explainer_of
from agr_jax.models.outside.labels import LabelExplainer
from agr_jax.store import model_folder
from agr_jax.store.snapshot import read_snapshot
from agr_jax.training import runtime

_DECODE_HELP = "sufficient: what each label needs. Default: share with --sparsity, else the run's."
_CALLS_HELP = "With --model: the most texts that it reads for each one. Default: {} to {}, by length."
READING = [
    CHECKPOINT,
    Flag("sparsity", None, "Share of tokens to select. Default: the run's.", float),
    Flag("coverage", None, SETTINGS["coverage"].help + " Default: the run's.", float),
    CALIBRATE,
    Flag("decode", None, _DECODE_HELP, tuple(SETTINGS["decode"].choices)),
    Flag("unit", None, "What is selected. Default: the run's.", tuple(SETTINGS["unit"].choices)),
    Flag("method", [], "package.module:NAME, for a run of your own method. Repeat it for several.", REPEATED),
    Flag("target", None, "Of a run with several: read it as a run of this one."),
]
MODEL = [
    Flag("workdir", "", "A run folder, a model folder or hf:ORG/NAME. Required."),
    *READING,
    Flag("model", "", "In place of --workdir, a classifier of your own: hf:MODEL, or package.module:NAME."),
    Flag("classes", None, "With --model: the names of its columns, or its labels.", list),
    Flag("multi_label", None, "With --model: a text may have several labels. Default: as it says.", bool),
    Flag("paired", False, "With --model: each text has a query. --query and --query_column imply it.", bool),
    Flag("calls", None, _CALLS_HELP.format(*USUAL_CALLS), int),
]
TEST_SET = [
    Flag("test_file", "", "Score this file. Default: the run's own test set."),
    Flag("data_dir", "", "Where the run's named corpus is now, if it has moved."),
]
_OF_RUNS = ("workdir", "checkpoint", "sparsity", "calibrate", "decode", "coverage", "method", "data_dir")
_OF_OUTSIDE_MODELS = ("classes", "calls", "multi_label", "paired")


def is_outside(flags: Flags) -> bool:
    """Whether --model is given. It refuses the flags that are for the other kind of model."""
    model = flags.get("model")
    for name in _OF_RUNS if model else _OF_OUTSIDE_MODELS:
        if name in flags.given:
            raise AgrError(f"--{name} {'is not for' if model else 'goes with'} --model. Leave it out.")
    return bool(model)


def _columns(flags: Flags) -> dict[str, Any]:
    """The flags that describe a file, if they are not at their defaults."""
    return {name: flags[name] for name, default, *_ in COLUMNS if flags.get(name, default) != default}


def _with_columns(files: FileSettings, flags: Flags) -> FileSettings:
    """How to read a file that the command names: as the run's own, but for the column flags given."""
    given = _columns(flags)
    if "header" in flags.given and flags.header != files.header:  # the recorded names cannot fit
        files = replace(files, header=flags.header, text_column="", label_column="", rationale_column="")
    # A reader forgives a missing column, sheet or header only if training named it, not if a flag does.
    if given.keys() & {"text_column", "sheet", "header"}:
        files = replace(files, train_file="", dev_file="")
    return replace(files, **given)


def input_spec(explainer: Explainer | None, flags: Flags) -> DataSpec:
    """How to read --input_file."""
    files = (explainer.history or explainer).files if explainer else FileSettings()
    return DataSpec.of(_with_columns(files, flags))


def _first_query(flags: Flags, spec: DataSpec) -> str | None:
    """None unless the model reads pairs. It is first asked with this query, so that no call is wasted."""
    if flags.get("query"):
        return str(flags.query[0])
    if not flags.paired and spec.query_column in ("", NO_QUERY):
        return None
    path = flags.get("test_file") or flags.get("input_file")
    rows = Source(path, spec, to_explain=True).rows if path else ()
    return next((row.document.query for row in rows), None) or ""


def _outside_model(flags: Flags) -> Explainer:
    files, spec = _with_columns(FileSettings(), flags), input_spec(None, flags)
    model, label, query = named_model(flags.model), flags.get("label"), _first_query(flags, spec)
    explainer = explainer_of(model, flags.classes, flags.calls, label, flags.model, flags.multi_label, query)
    if isinstance(explainer, LabelExplainer) and explainer.is_open and flags.get("test_file"):
        examples = Source(flags.test_file, spec).examples()
        explainer = explainer.knowing(sorted_classes(each.label for each in examples if each.label))
    return replace(explainer, files=files)


def _trained_model(flags: Flags, path: str | os.PathLike[str]) -> Explainer:
    own = {method.name: method for method in map(methods.asked_for, flags.method)}
    # In a sweep, the members of other methods need none of them.
    unmatched = None if path else next(iter(own.values()), None)
    folder = model_folder.located(path or flags.folder())
    method = own.get(folder.description().config.method, unmatched)
    explainer = read_snapshot(folder, flags.checkpoint, method).explainer(method)
    if "test_file" not in flags or not (history := explainer.history):
        return explainer
    files = replace(history.files, data_dir=flags.data_dir or history.files.data_dir)
    files = _with_columns(files, flags) if flags.test_file else files
    return replace(explainer, history=replace(history, files=files))


def open_run(flags: Flags, path: str | os.PathLike[str] = "", lenient_target: bool = False) -> Explainer:
    """The run of --workdir or `path`, or else --model, to be read as the flags ask.

    With `lenient_target`, a run of one label passes over --target.
    """
    if flags.sparsity is not None:
        SETTINGS["sparsity"].checked(flags.sparsity)
    if (given := _columns(flags)) and not (flags.get("test_file") or flags.get("input_file")):
        name = next(iter(given)).replace("header", "noheader")
        raise AgrError(f"--{name} describes a file, and none is named. Name one, or leave the flag out.")
    runtime.configure()
    explainer = _outside_model(flags) if is_outside(flags) else _trained_model(flags, path)
    if "query_column" in given:
        explainer.require_pairs("--query_column")
    target = flags.target if explainer.target_names or not lenient_target else None
    asked = {name: flags.get(name) for name in ("label", "versus", "coverage")}
    return explainer.with_options(flags.sparsity, flags.calibrate, flags.decode, flags.unit, target, **asked)


def showing_calls(explainer: Explainer | None) -> AbstractContextManager[None]:
    """Shows a bar that counts the calls of a user's own model."""
    scorer = explainer and explainer.scorer
    return scorer.answers.showing_progress() if isinstance(scorer, AskingScorer) else nullcontext()


def require_columns(flags: Flags, examples: Callable[[], Iterable[Document]]) -> None:
    """Refuses a named column that no row fills, since a typo would silently leave its scores out."""
    for field, trait in (("label", "is_labelled"), ("rationale", "is_marked")):
        name = flags[f"{field}_column"]
        if name and not any(getattr(example, trait) for example in examples()):
            raise AgrError(f"No row has a {field} in --{field}_column={name}. Check the name.")
