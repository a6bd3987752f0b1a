"""--model, which names a model that was trained elsewhere."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from absl import flags as absl_flags

from agr_jax.core.errors import AgrError
from agr_jax.core.importing import imported
from agr_jax.inference.budget import USUAL_CALLS
from agr_jax.inference.explainer import Explainer
from agr_jax.models.outside.classifier import AskingScorer, explainer_of

_OF_RUNS = (
    "workdir",
    "checkpoint",
    "sparsity",
    "calibrate",
    "decode",
    "coverage",
    "method",
    "target",
    "data_dir",
)


def define(flags: absl_flags.FlagValues) -> None:
    text = "In place of --workdir, a classifier of your own: hf:MODEL, or package.module:NAME."
    absl_flags.DEFINE_string("model", "", text, flags)
    absl_flags.DEFINE_list("classes", None, "With --model: the names of its columns, if it has none.", flags)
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
    for name in _OF_RUNS if flags.model else ("classes", "calls"):
        if name in flags and flags[name].present:
            raise AgrError(f"--{name} {'is not for' if flags.model else 'goes with'} --model. Leave it out.")
    return bool(flags.model)


def opened(flags: absl_flags.FlagValues) -> Explainer:
    label = flags.label if "label" in flags else None
    return explainer_of(named_model(flags.model), flags.classes, flags.calls, label, flags.model)


def showing_progress(explainer: Explainer) -> AbstractContextManager[None]:
    scorer = explainer.scorer
    return scorer.answers.showing_progress() if isinstance(scorer, AskingScorer) else nullcontext()
