"""Train every seed for every cell of a grid, score each run, and print the mean ± sd of each cell.

The other flags are those of `agr train`. The same command resumes.
"""

from agr_jax.cli import train
from agr_jax.cli.flags import CALIBRATE, REPEATED, Flag, Flags
from agr_jax.training.sweep import summary
from agr_jax.training.sweep.launch import Plan, require_success, sweep
from agr_jax.training.sweep.members import members_of, parse_grid, shard_of, split_values

_PARALLEL_HELP = "One vmapped program, or a process for each core. Default: processes on a CPU, else vmap."
FLAGS = [
    Flag("workdir", "", "The sweep's folder, which gets a run folder for each member. Required."),
    Flag("seeds", "0,1,2", "Seeds, with commas. Default: 0,1,2."),
    Flag("grid", [], "FLAG=A,B: the values of one flag or option. Repeat it for more.", REPEATED),
    Flag("shard", "0/1", "I/N: train only part I of N, counted from 0."),
    Flag("parallel", "auto", _PARALLEL_HELP, ("auto", "vmap", "processes")),
    Flag("workers", None, "Most processes. Default: the cores.", int, (1,)),
    Flag("stack", 16, "Most vmapped runs a device. Default: 16.", int, (1,)),
    CALIBRATE,
    *(flag for flag in train.SETTING_FLAGS if flag.name != "seed"),
]
SHORT_HELP = train.SHORT_HELP | {"This command": ["workdir", "seeds", "grid", "workers"]}


def run(flags: Flags) -> None:
    workdir, config = flags.folder(), train.config_of(flags)
    train.set_up()
    members = members_of(config, split_values(flags.seeds), parse_grid(flags.grid))
    plan = Plan(flags.calibrate, flags.shard, flags.parallel, flags.workers, flags.stack, train.set_up)
    rows, failures = sweep(workdir, members, plan)
    print(summary.table(rows, list(members[0].cell)))
    require_success(failures, len(shard_of(members, flags.shard)))
