"""Train every seed for every cell of a grid, score each run, and print the mean ± sd of each cell.

The other flags are those of `agr train`. The same command resumes.
"""

from absl import flags as absl_flags

from agr_jax.cli import shared_flags
from agr_jax.cli.main import show_logs
from agr_jax.store.checkpoints import silence_abandoned_writes
from agr_jax.training import runtime
from agr_jax.training.sweep import summary
from agr_jax.training.sweep.launch import Plan, require_success, sweep
from agr_jax.training.sweep.members import members_of, parse_grid, shard_of, split_values

COMMON = ("workdir", "seeds", "grid", "workers")


def define(flags: absl_flags.FlagValues) -> None:
    shared_flags.define_workdir(flags, "The sweep's folder, which gets a run folder for each member.")
    absl_flags.DEFINE_string("seeds", "0,1,2", "Seeds, with commas. Default: 0,1,2.", flags)
    absl_flags.DEFINE_multi_string(
        "grid", [], "FLAG=A,B: the values of one flag or option. Repeat it for more.", flags
    )
    absl_flags.DEFINE_string("shard", "0/1", "I/N: train only part I of N, counted from 0.", flags)
    how = "One vmapped program, or a process for each core. Default: processes on a CPU, else vmap."
    absl_flags.DEFINE_enum("parallel", "auto", ["auto", "vmap", "processes"], how, flags)
    absl_flags.DEFINE_integer("workers", None, "Most processes. Default: the cores.", 1, flag_values=flags)
    absl_flags.DEFINE_integer("stack", 16, "Most vmapped runs a device. Default: 16.", 1, flag_values=flags)
    shared_flags.define_calibrate(flags)
    shared_flags.define_settings(flags, leave_out=("seed",))


def _set_up() -> None:
    """Sets up the logs and JAX, in this process and in each worker."""
    show_logs()
    runtime.configure()
    silence_abandoned_writes()


def run(flags: absl_flags.FlagValues) -> None:
    workdir, config = shared_flags.workdir(flags), shared_flags.given_settings(flags)
    _set_up()
    members = members_of(config, split_values(flags.seeds), parse_grid(flags.grid))
    plan = Plan(flags.calibrate, flags.shard, flags.parallel, flags.workers, flags.stack, _set_up)
    rows, failures = sweep(workdir, members, plan)
    print(summary.table(rows, list(members[0].cell)))
    require_success(failures, len(shard_of(members, flags.shard)))
