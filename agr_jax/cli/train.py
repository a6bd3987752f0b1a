"""Train a model in a run folder. The same command resumes it.

  agr train --workdir=runs/tickets --train_file=tickets.csv

With no data flag, it trains AGR on a synthetic demo corpus.
"""

import os

import jax

from agr_jax.cli.flags import REPEATED, WORKDIR, Flag, Flags
from agr_jax.cli.main import show_logs
from agr_jax.config import GROUPS, SETTINGS, Config
from agr_jax.core.errors import AgrError
from agr_jax.methods import METHODS
from agr_jax.store.checkpoints import silence_abandoned_writes
from agr_jax.training import runtime
from agr_jax.training.runs.launch import train_run

_KINDS = {int: int, float: float, bool: bool, str: str, tuple: str}  # Other settings are for Python alone.


def _described(name: str) -> str:
    """A setting's help, with its choices and the default that will really apply."""
    setting = SETTINGS[name]
    choices = f" One of: {', '.join(filter(None, setting.choices))}." if setting.choices else ""
    if setting.default in (None, "", ()) or "Default" in setting.help:
        return setting.help + choices
    usual = getattr(Config(), name)
    varies = any(method.defaults.get(name, setting.default) != usual for method in METHODS.values())
    return f"{setting.help}{choices} Default: {usual}{' with agr; other methods differ' * varies}."


SETTING_FLAGS = [
    Flag(name, None, _described(name), _KINDS[setting.kind], section=group.title)
    for group in GROUPS
    for name, setting in group.declared().items()
    if setting.kind in _KINDS
] + [Flag("option", [], "NAME=VALUE: a setting of your own method. Repeatable.", REPEATED)]
FLAGS = [
    WORKDIR,
    *SETTING_FLAGS,
    Flag("distributed", False, "Join the other hosts of a SLURM job or TPU pod.", bool),
    Flag("coordinator", "", "HOST:PORT of process 0, to join hosts by hand."),
    Flag("num_processes", None, "With --coordinator.", int, (1,)),
    Flag("process_id", None, "With --coordinator, from 0.", int, (0,)),
]
_COLUMNS = ["text_column", "label_column", "rationale_column"]
SHORT_HELP = {
    "This command": ["workdir"],
    "Your data": ["train_file", "test_file", "corrections_file", *_COLUMNS, "ignore"],
    "A paper's corpus": ["dataset", "aspect", "vectors", "preset"],
    "The model": ["method", "encoder", "finetune", "sparsity", "unit", "supervise", "class_weight"],
    "Training": ["seed", "epochs", "steps", "batch_size"],
}


def config_of(flags: Flags) -> Config:
    for entry in flags.option:
        if "=" not in entry:
            raise AgrError(f"--option={entry} has no value. Write it as in --option=margin=0.5.")
    options = dict(entry.split("=", 1) for entry in flags.option)
    return Config(**{name: flags[name] for name in SETTINGS if name in flags}, options=options or None)


def set_up() -> None:
    """Sets up the logs and JAX, in this process or in a worker of a sweep."""
    show_logs()
    runtime.configure()
    silence_abandoned_writes()


def _gpus_of_this_node() -> list[int] | None:
    """Under SLURM, JAX takes one GPU for each task. A task that has a node to itself should take them all."""
    tasks, nodes, gpus = map(os.environ.get, ("SLURM_NTASKS", "SLURM_STEP_NUM_NODES", "SLURM_GPUS_ON_NODE"))
    alone = gpus and tasks and tasks == nodes and "JAX_LOCAL_DEVICE_IDS" not in os.environ
    return [*range(int(gpus or 0))] if alone else None


def _join_hosts(flags: Flags) -> None:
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


def run(flags: Flags) -> None:
    workdir, config = flags.folder(), config_of(flags)
    set_up()
    _join_hosts(flags)
    train_run(workdir, config)
