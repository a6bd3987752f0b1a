"""The flags of the commands that read texts with a trained run, and opening that run."""

import os
from dataclasses import replace

from absl import flags as absl_flags

from agr_jax.cli import data_flags, runtime, shared_flags
from agr_jax.config import SETTINGS
from agr_jax.inference import LoadedRun


def define(flags: absl_flags.FlagValues, workdir_help: str = "The run folder.") -> None:
    shared_flags.define_workdir(flags, workdir_help)
    shared_flags.define_reading(flags)
    data_flags.define_columns(flags)


def define_test_set(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("test_file", "", "Score this file. Default: the run's own test set.", flags)
    absl_flags.DEFINE_string("data_dir", "", "Where the run's named corpus is now, if it has moved.", flags)


def open_run(flags: absl_flags.FlagValues, folder: str | os.PathLike[str] = "") -> LoadedRun:
    """The run of --workdir, or `folder`. Data flags that are given replace those that it recorded."""
    folder = folder or shared_flags.workdir(flags)
    if flags.sparsity is not None:
        SETTINGS["sparsity"].checked(flags.sparsity)
    runtime.configure()
    run = LoadedRun(folder, flags.checkpoint)
    names = [name for name in (*data_flags.COLUMN_FLAGS, "data_dir") if name in flags and flags[name].value]
    # Environments serve training alone, so a later file need not have their column.
    run.spec = replace(run.spec, **{name: flags[name].value for name in names} | {"environment_column": ""})
    return run
