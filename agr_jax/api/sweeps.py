"""Sweeps from Python."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.methods import Method
from agr_jax.training.sweep.launch import Plan, require_success, sweep
from agr_jax.training.sweep.members import members_of


def run_sweep(
    config: Config,
    *,
    workdir: str | os.PathLike[str],
    seeds: Iterable[int] = (0, 1, 2),
    grid: Mapping[str, Iterable[Any]] | None = None,
    method: Method | str | None = None,
    calibrate: str = "dev",
    workers: int | None = None,
    optimizer: Any = None,
) -> list[dict[str, Any]]:
    """Trains and scores each seed for each cell of a grid, as `agr sweep` does. The same call resumes.

    Args:
        config: the settings that all the runs share. It names the data.
        workdir: gets a run folder for each member, and summary.csv.
        seeds: in place of `config.seed`.
        grid: the values of some settings, or of the method's options: `{"sparsity": [0.1, 0.2]}`.
        method: a Method of your own, or its "package.module:NAME".
        calibrate: where the threshold is found for scoring: on the "dev" texts, or on the "input".
        workers: the most processes on a CPU. Default: one a core. A Method object trains in this process.
        optimizer: any `optax.GradientTransformation` for all the runs, as in `train`.

    Returns:
        The rows of summary.csv, one for each cell: its values, `runs`, and `NAME_mean` and `NAME_sd` for each
        score.

    Raises:
        AgrError: for a mistake, before any training; or at the end, if a run failed.
    """
    if not isinstance(config, Config):
        raise AgrError("The first argument is the settings: run_sweep(Config(...), workdir=...).")
    if isinstance(method, str):
        config, method = config.replace(method=method), None
    config = config if optimizer is None else config.replace(optimizer=optimizer)
    members = members_of(config, seeds, grid or {}, method)
    rows, failures = sweep(workdir, members, Plan(calibrate=calibrate, workers=workers))
    require_success(failures, len(members))
    return rows
