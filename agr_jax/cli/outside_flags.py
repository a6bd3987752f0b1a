"""--model, which names a model that was trained elsewhere."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from absl import flags as absl_flags

from agr_jax.core.errors import AgrError
from agr_jax.core.importing import imported
from agr_jax.core.settings.groups import NO_QUERY, FileSettings
from agr_jax.data.formats.files import Source
from agr_jax.data.labels import sorted_classes
from agr_jax.data.spec import DataSpec
from agr_jax.inference.budget import USUAL_CALLS
from agr_jax.inference.explainer import Explainer
from agr_jax.models.outside.classifier import AskingScorer, explainer_of
from agr_jax.models.outside.labels import LabelExplainer

_OF_RUNS = (
    "workdir",
    "checkpoint",
    "sparsity",
    "calibrate",
    "decode",
    "coverage",
    "method",
    "data_dir",
)


def define(flags: absl_flags.FlagValues) -> None:
    text = "In place of --workdir, a classifier of your own: hf:MODEL, or package.module:NAME."
    absl_flags.DEFINE_string("model", "", text, flags)
    absl_flags.DEFINE_list("classes", None, "With --model: the names of its columns, or its labels.", flags)
    text = "With --model: each column is a label's own probability. Default: as the model says."
    absl_flags.DEFINE_bool("multi_label", None, text, flag_values=flags)
    text = "With --model: it reads a query with each text. --query and --query_column imply it."
    absl_flags.DEFINE_bool("paired", False, text, flag_values=flags)
    text = "With --model: the most texts that it reads for each one. Default: {} to {}, by length."
    absl_flags.DEFINE_integer("calls", None, text.format(*USUAL_CALLS), flag_values=flags)


def named_model(name: str) -> Any:
    if ":" not in name:
        raise AgrError(f"--model={name} names no model. Write hf:{name} for one on the Hub, or module:NAME.")
    return name if name.startswith("hf:") else imported("model", name)


def is_given(flags: absl_flags.FlagValues) -> bool:
    """Whether --model is given. It refuses the flags that are for the other kind of model."""
    if "model" not in flags:
        return False
    for name in _OF_RUNS if flags.model else ("classes", "calls", "multi_label", "paired"):
        if name in flags and flags[name].present:
            raise AgrError(f"--{name} {'is not for' if flags.model else 'goes with'} --model. Leave it out.")
    return bool(flags.model)


def _first_query(flags: absl_flags.FlagValues, files: FileSettings) -> str | None:
    """None unless the model reads pairs. It is first asked with this query, so that no call is wasted."""
    if "query" in flags and flags.query:
        return str(flags.query[0])
    if not (flags.paired or files.query_column not in ("", NO_QUERY)):
        return None
    paths: list[Any] = [
        flags[name].value for name in ("test_file", "input_file") if name in flags and flags[name].value
    ]
    rows = Source(paths[0], DataSpec.of(files), to_explain=True).rows if paths else ()
    return next((row.document.query for row in rows), None) or ""


def opened(flags: absl_flags.FlagValues, files: FileSettings) -> Explainer:
    """The model of --model. `files` says how the command's files are read."""
    label = flags.label if "label" in flags else None
    model, query = named_model(flags.model), _first_query(flags, files)
    explainer = explainer_of(model, flags.classes, flags.calls, label, flags.model, flags.multi_label, query)
    if (
        isinstance(explainer, LabelExplainer)
        and explainer.is_open
        and "test_file" in flags
        and flags.test_file
    ):
        examples = Source(flags.test_file, DataSpec.of(files)).examples()
        explainer = explainer.knowing(sorted_classes(each.label for each in examples if each.label))
    return replace(explainer, files=files)


def showing_progress(explainer: Explainer) -> AbstractContextManager[None]:
    scorer = explainer.scorer
    return scorer.answers.showing_progress() if isinstance(scorer, AskingScorer) else nullcontext()
