"""Train a model in a run folder. The same command resumes it.

  agr train --workdir=runs/tickets --train_file=tickets.csv

With no data flag, it trains AGR on a synthetic demo corpus.
"""

import os

import jax
from absl import flags as absl_flags

from agr_jax.cli import shared_flags
from agr_jax.core.errors import AgrError
from agr_jax.store.checkpoints import silence_abandoned_writes
from agr_jax.training import runtime
from agr_jax.training.runs.launch import train_run

COMMON = ("workdir",)


def define(flags: absl_flags.FlagValues) -> None:
    shared_flags.define_workdir(flags)
    shared_flags.define_settings(flags)
    absl_flags.DEFINE_bool("distributed", False, "Join the other hosts of a SLURM job or TPU pod.", flags)
    absl_flags.DEFINE_string("coordinator", "", "HOST:PORT of process 0, to join hosts by hand.", flags)
    absl_flags.DEFINE_integer("num_processes", None, "With --coordinator.", 1, flag_values=flags)
    absl_flags.DEFINE_integer("process_id", None, "With --coordinator, from 0.", 0, flag_values=flags)


def _gpus_of_this_node() -> list[int] | None:
    """Under SLURM, JAX takes one GPU for each task. A task that has a node to itself should take them all."""
    tasks, nodes, gpus = map(os.environ.get, ("SLURM_NTASKS", "SLURM_STEP_NUM_NODES", "SLURM_GPUS_ON_NODE"))
    alone = gpus and tasks and tasks == nodes and "JAX_LOCAL_DEVICE_IDS" not in os.environ
    return [*range(int(gpus or 0))] if alone else None


def _join_hosts(flags: absl_flags.FlagValues) -> None:
    by_hand = (flags.coordinator or None, flags.num_processes, flags.process_id)
    if any(value is not None for value in by_hand):
        if None in by_hand or flags.process_id >= flags.num_processes:
            raise AgrError("Give --coordinator, --num_processes and a --process_id below it, all three.")
        jax.distributed.initialize(
            *by_hand, cluster_detection_method="deactivate", coordinator_bind_address=flags.coordinator
        )
    elif flags.distributed:
        try:
            jax.distributed.initialize(local_device_ids=_gpus_of_this_node())
        except ValueError as error:
            raise AgrError(f"--distributed found no cluster ({error}). Use --coordinator instead.") from None


def run(flags: absl_flags.FlagValues) -> None:
    workdir, config = shared_flags.workdir(flags), shared_flags.given_settings(flags)
    runtime.configure()
    silence_abandoned_writes()
    _join_hosts(flags)
    train_run(workdir, config)
