"""Flags that several commands take."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from absl import flags as absl_flags

from agr_jax.cli.help import described
from agr_jax.config import SETTINGS, Config
from agr_jax.core.errors import AgrError

_DEFINERS: dict[type, Callable[..., object]] = {
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    bool: absl_flags.DEFINE_bool,
    str: absl_flags.DEFINE_string,
    tuple: absl_flags.DEFINE_string,
}


def define_workdir(flags: absl_flags.FlagValues, help: str = "The run folder.") -> None:
    absl_flags.DEFINE_string("workdir", "", f"{help} Required.", flag_values=flags)


def workdir(flags: absl_flags.FlagValues) -> str:
    if not flags.workdir:
        raise AgrError("--workdir is missing. Name a folder, such as --workdir=runs/demo.")
    return flags.workdir


def define_settings(flags: absl_flags.FlagValues, leave_out: tuple[str, ...] = ()) -> None:
    for name, setting in SETTINGS.items():
        if name not in leave_out and setting.kind in _DEFINERS:
            _DEFINERS[setting.kind](name, None, described(name), flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "option", [], "NAME=VALUE: a setting of your own method. Repeatable.", flags
    )


def given_settings(flags: absl_flags.FlagValues) -> Config:
    for entry in (entry for entry in flags.option if "=" not in entry):
        raise AgrError(f"--option={entry} has no value. Write it as in --option=margin=0.5.")
    options = dict(entry.split("=", 1) for entry in flags.option)
    return Config(**{name: flags[name].value for name in SETTINGS if name in flags}, options=options or None)


def define_reading(flags: absl_flags.FlagValues) -> None:
    """Defines the flags that say how a trained run is read."""
    absl_flags.DEFINE_enum("checkpoint", "last", ["last", "best"], "best is by dev loss.", flag_values=flags)
    absl_flags.DEFINE_float(
        "sparsity", None, "Share of tokens to select. Default: the run's.", flag_values=flags
    )
    text = SETTINGS["coverage"].help + " Default: the run's."
    absl_flags.DEFINE_float("coverage", None, text, flag_values=flags)
    define_calibrate(flags)
    texts = {
        "decode": "sufficient: what each label needs. Default: share with --sparsity, else the run's.",
        "unit": "What is selected. Default: the run's.",
    }
    for name, text in texts.items():
        absl_flags.DEFINE_enum(name, None, SETTINGS[name].choices, text, flag_values=flags)


def define_calibrate(flags: absl_flags.FlagValues) -> None:
    text = "Where the threshold that meets the sparsity is found: on the dev texts, or on those being read."
    absl_flags.DEFINE_enum("calibrate", "dev", ["dev", "input"], text, flag_values=flags)


def check_output(output: Path, data_files: Iterable[str | Path]) -> None:
    if output.exists() and not output.is_file():
        raise AgrError(f"--output={output} is not an ordinary file. Name one.")
    # The input may be a folder of classes.
    places = [output, output.resolve().parent.parent] if output.exists() else []
    if any(os.path.exists(path) and place.samefile(path) for path in data_files for place in places):
        raise AgrError(f"--output={output} would replace the input, or the run's data. Name another file.")
