"""Runs a whole sweep: checks its members, trains them as suits the machine, and summarises their scores."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax

from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import counted
from agr_jax.inference.explainer import check_calibrate
from agr_jax.store.folder import RunFolder
from agr_jax.store.sweep_folders import member_folders
from agr_jax.training import runtime
from agr_jax.training.runs.launch import checked, with_method
from agr_jax.training.sweep import summary
from agr_jax.training.sweep.members import Member, shard_of
from agr_jax.training.sweep.stacks import Failures, Trainer, stacks_of
from agr_jax.training.sweep.workers import shared_out, train_in_workers


@dataclass(frozen=True)
class Plan:
    """How a sweep is run. The fields are flags of `agr sweep`, except `set_up`, which workers call first."""

    calibrate: str = "dev"
    shard: str = "0/1"
    parallel: str = "auto"
    workers: int | None = None
    stack: int = 16
    set_up: Callable[[], None] = runtime.configure


def _train(trainer: Trainer, members: Sequence[Member], plan: Plan) -> Failures:
    on_cpu, cores = jax.default_backend() == "cpu", runtime.cores()
    workers = min(plan.workers or len(cores), len(members))
    if plan.parallel == "vmap" or (plan.parallel == "auto" and not on_cpu):
        most = plan.stack * jax.device_count()
    elif on_cpu and workers > 1 and not members[0].own:
        return train_in_workers(trainer, members, shared_out(cores, workers), plan.set_up)
    else:
        most = 1  # Members take turns in this process, since workers cannot share an accelerator or a Method.
    return {name: cause for stack in stacks_of(members, most) for name, cause in trainer.train(stack).items()}


def _with_method_so_far(folder: RunFolder, members: Sequence[Member]) -> Sequence[Member]:
    """Makes members with no named method use AGR if the folder's runs do, so that a mean mixes no methods."""
    if any(member.own or "method" in member.config.given for member in members):
        return members
    found = {RunFolder(path).description().config.method for path in member_folders(folder.path)}
    if found != {"agr"}:
        return members
    return [member._replace(config=member.config.replace(method="agr")) for member in members]


def sweep(
    workdir: str | os.PathLike[str], members: Sequence[Member], plan: Plan
) -> tuple[list[summary.Row], Failures]:
    folder = RunFolder(workdir)
    if folder.exists():
        raise AgrError(f"{folder.path} holds one run, not a sweep. Choose another --workdir.")
    ours = shard_of(_with_method_so_far(folder, members), plan.shard)
    check_calibrate(plan.calibrate)
    for member in ours:  # All are checked first, so that a mistake does not show hours later.
        checked(with_method(member.config, member.own)[0])
    with folder.writing():
        folder.path.mkdir(parents=True, exist_ok=True)
    log.info("Training %d of the sweep's %s in %s.", len(ours), counted(len(members), "run"), folder.path)
    failures = _train(Trainer(folder.address or str(folder.path), plan.calibrate), ours, plan)
    with folder.writing():
        return summary.write_summary(folder.path, members, list(failures)), failures


def require_success(failures: Failures, runs: int) -> None:
    for name, cause in failures.items():
        share = f"{len(failures)} of {counted(runs, 'run')}"
        raise AgrError(f"{share} failed: {'; '.join(failures)}. In {name}: {cause}")
