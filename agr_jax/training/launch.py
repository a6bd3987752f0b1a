"""From settings to a run that is ready to train: a new folder, or one that is checked and resumed."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import jax
import numpy as np

from agr_jax import methods
from agr_jax.config import SETTINGS, Config
from agr_jax.data.corpus import DataSpec
from agr_jax.data.vectors import locate
from agr_jax.errors import AgrError
from agr_jax.methods import agent
from agr_jax.methods.base import Method
from agr_jax.store import tensorboard
from agr_jax.store.folder import RunFolder
from agr_jax.training import dataset, devices
from agr_jax.training.judge import attach_judge
from agr_jax.training.loader import Loader, require_same_data
from agr_jax.training.loop import train_together
from agr_jax.training.run import Run
from agr_jax.types import Params

log = logging.getLogger("agr_jax")


def checked(config: Config, method: Method, from_lists: bool = False) -> Config:
    """With the method's defaults and absolute paths. Finds every mistake that needs no data to be read."""
    config = dataset.with_method_defaults(config, method)
    spec = dataset.data_spec(config)
    if from_lists and spec != DataSpec():
        raise AgrError("Texts were passed, and the config names data too. Give only one of them.")
    if config.vectors and not config.vectors.startswith("hf:"):
        locate(config.vectors)
    if config.tensorboard:
        tensorboard.writer_class()
    return config if from_lists else config.replace(**vars(spec.resolved()))


def _resumed(asked: Config, stored: Config, folder: RunFolder) -> Config:
    """The folder's settings, with those that may change. One that is not given keeps the folder's value."""
    for name, value in asked.given.items():
        was = getattr(stored, name)
        fixed = not SETTINGS[name].may_change or (name == "train_file" and stored.dataset)
        if fixed and str(value).lower() != str(was).lower():
            raise AgrError(
                f"{folder.path} holds a run with --{name}={was}, which differs from --{name}={value}. "
                "Give the same settings to resume it, or choose another --workdir."
            )
    length = {"steps": None, "epochs": None} if asked.steps or asked.epochs else {"epochs": None}
    return stored.replace(**length | asked.given)


def _agent_of_another_run(run: Run) -> Params:
    source = RunFolder(run.config.agent_from)
    if not source.exists():
        raise AgrError(f"{source.path} is not a run folder: it has no config.json. Check --agent_from.")
    config, facts = source.read_config()
    ours = run.data.facts
    remedy = "Give --agent_from a run on the same data."
    require_same_data(ours.fingerprint, ours.vectors_hash, source, remedy)
    if (facts.sizes, config.hidden_size) != (ours.sizes, run.config.hidden_size):
        raise AgrError(
            f"The networks of {source.path} have other sizes. Give --agent_from a run like this one."
        )
    latest = source.checkpoints.latest()
    params = latest[1].tree("average") if latest and latest[1].notes["stage_index"] else {}
    if not params.keys() >= set(agent.GROUPS):
        raise AgrError(
            f"{source.path} has no pretrained agent. Give --agent_from a run that has trained one."
        )
    return {group: params[group] for group in agent.GROUPS}


def _take_agent(run: Run, source_before: str) -> None:
    """Starts a new run after its agent stage. A resumed one accepts a new source of the same agent only."""
    model = run.model()
    if model is None:
        run.first_params, run.stage_index = _agent_of_another_run(run), 1
    elif run.config.agent_from != source_before:
        theirs = _agent_of_another_run(run)
        if not jax.tree.all(jax.tree.map(np.array_equal, theirs, {group: model[group] for group in theirs})):
            raise AgrError(
                f"The agent of {run.config.agent_from} differs from the one in {run.folder.path}. "
                "Leave --agent_from out to resume, or choose another --workdir."
            )


def _settings(folder: RunFolder, asked: Config, own: Method | None, loader: Loader) -> tuple[Config, Method]:
    if folder.exists():
        asked = _resumed(asked, folder.read_config()[0], folder)
    method = methods.find(asked.method, own)
    return checked(asked, method, loader.given is not None), method


def _ready_run(folder: RunFolder, config: Config, method: Method, loader: Loader) -> Run:
    data = loader.load(config, folder)
    config = dataset.with_data_defaults(config, method, data.train)
    if method.needs_environments and data.facts.sizes.environments < 2:
        raise AgrError(f"{method.name} needs two or more environments. Name them with --environment_column.")
    if (fitting := devices.fitting_batch_size(config.batch_size)) != config.batch_size:
        raise AgrError(
            f"A batch of {config.batch_size} cannot be split over the {jax.device_count()} devices of all "
            f"hosts. Give a multiple of them, such as --batch_size={fitting}."
        )
    run = Run(folder, config, method, data)
    if run.step > run.stages[run.stage_index].steps:
        raise AgrError(f"{folder.path} is already at step {run.step}. --steps can be raised, not lowered.")
    if config.agent_from and run.stages[0].name == "agent":
        _take_agent(run, folder.read_config()[0].agent_from if folder.exists() else "")
    if run.step:
        place = f"{run.stages[run.stage_index].name} step {run.step}"
        log.info("%s %s at %s.", folder.path, "is finished" if run.finished else "resumes", place)
    return run


@contextmanager
def opened(
    workdir: str | os.PathLike[str], asked: Config, own: Method | None, loader: Loader
) -> Iterator[Run]:
    """A run with its judge, under the folder's lock."""
    folder = RunFolder(workdir)
    with ExitStack() as lock:
        with folder.writing():
            with devices.all_hosts_or_none():
                _settings(folder, asked, own, loader)  # a mistake leaves no folder behind
                lock.enter_context(devices.writer_only(folder.locked()))
                if not folder.exists():
                    folder.require_unused()
                run = _ready_run(folder, *_settings(folder, asked, own, loader), loader)
            if not devices.same_on_all_hosts(*run.position, len(run.data.train), run.config.seed):
                raise AgrError(
                    f"The hosts see different runs in {folder.path}. Give all of them the same flags, "
                    "and a --workdir on a disk that they share."
                )
            with devices.all_hosts_or_none():
                if devices.is_writer():
                    folder.write_config(run.config, run.data.facts)
            attach_judge(run)
        yield run


def train_run(
    workdir: str | os.PathLike[str],
    config: Config,
    method: Method | None = None,
    loader: Loader | None = None,
) -> None:
    with opened(workdir, config, method, loader or Loader()) as run:
        train_together([run])
        if run.error:
            raise run.error
