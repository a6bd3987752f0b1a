"""Train every seed for every cell of a grid, score each run, and print the mean ± sd of each cell.

The other flags are those of `agr train`. The same command resumes.
"""

import logging
from collections.abc import Sequence

import jax
from absl import flags as absl_flags

from agr_jax import methods
from agr_jax.cli import runtime, shared_flags
from agr_jax.cli.main import show_logs
from agr_jax.errors import AgrError
from agr_jax.store.checkpoints import silence_abandoned_writes
from agr_jax.store.folder import RunFolder
from agr_jax.sweep import summary
from agr_jax.sweep.members import Member, members_of, parse_grid, parse_values, shard_of
from agr_jax.sweep.stacks import Failures, Trainer, stacks_of
from agr_jax.sweep.workers import shared_out, train_in_workers
from agr_jax.training.launch import checked

log = logging.getLogger("agr_jax")


def define(flags: absl_flags.FlagValues) -> None:
    shared_flags.define_workdir(flags, "The sweep's folder, which gets a run folder for each member.")
    absl_flags.DEFINE_string("seeds", "0,1,2", "Seeds, with commas. Default: 0,1,2.", flags)
    absl_flags.DEFINE_multi_string("grid", [], "FLAG=A,B: the values of one flag. Repeat it for more.", flags)
    absl_flags.DEFINE_string("shard", "0/1", "I/N: train only part I of N, counted from 0.", flags)
    how = "One vmapped program, or a process for each core. Default: processes on a CPU, else vmap."
    absl_flags.DEFINE_enum("parallel", "auto", ["auto", "vmap", "processes"], how, flags)
    absl_flags.DEFINE_integer("workers", None, "Most processes. Default: the cores.", 1, flag_values=flags)
    absl_flags.DEFINE_integer("stack", 16, "Most vmapped runs a device. Default: 16.", 1, flag_values=flags)
    shared_flags.define_calibrate(flags)
    shared_flags.define_settings(flags, leave_out=("seed",))


def _set_up() -> None:
    """This process, and each worker."""
    show_logs()
    runtime.configure()
    silence_abandoned_writes()


def _train(trainer: Trainer, members: Sequence[Member], flags: absl_flags.FlagValues) -> Failures:
    on_cpu, cores = jax.default_backend() == "cpu", runtime.cores()
    if flags.parallel == "vmap" or (flags.parallel == "auto" and not on_cpu):
        most = flags.stack * jax.device_count()
    elif on_cpu and (workers := min(flags.workers or len(cores), len(members))) > 1:
        return train_in_workers(trainer, members, shared_out(cores, workers), _set_up)
    else:
        most = 1  # one after another, here: an accelerator belongs to one process
    return {name: cause for stack in stacks_of(members, most) for name, cause in trainer.train(stack).items()}


def run(flags: absl_flags.FlagValues) -> None:
    folder, grid = RunFolder(shared_flags.workdir(flags)), parse_grid(flags.grid)
    if folder.exists():
        raise AgrError(f"{folder.path} holds one run, not a sweep. Choose another --workdir.")
    members = members_of(shared_flags.given_settings(flags), parse_values("seed", flags.seeds), grid)
    ours = shard_of(members, flags.shard)
    for member in ours:  # so that a mistake shows now, not hours from now
        checked(member.config, methods.find(member.config.method))
    _set_up()
    with folder.writing():
        folder.path.mkdir(parents=True, exist_ok=True)
    log.info("Training %d of the sweep's %d runs in %s.", len(ours), len(members), folder.path)
    failures = _train(Trainer(folder.path, flags.calibrate), ours, flags)
    with folder.writing():
        rows = summary.write_summary(folder.path, members, list(failures))
    print(summary.table(rows, list(members[0].cell)))
    if failures:
        name, cause = next(iter(failures.items()))
        raise AgrError(
            f"{len(failures)} of {len(ours)} runs failed: {'; '.join(failures)}. In {name}: {cause}"
        )
