"""From settings to a run that is ready to train: a new folder, or one that is checked and resumed."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from agr_jax import methods
from agr_jax.config import SETTINGS, Config
from agr_jax.config.for_data import completed, marked_share
from agr_jax.config.for_encoder import fine_tuning, with_encoder
from agr_jax.config.for_targets import (
    require_several_targets,
    with_competition,
    with_dev_size,
    with_sparsities,
)
from agr_jax.core.errors import AgrError
from agr_jax.core.records import Params
from agr_jax.data.corpus import DataSpec
from agr_jax.data.examples import Targets
from agr_jax.data.formats.streams import sha256
from agr_jax.data.text.vectors import locate
from agr_jax.methods import agent
from agr_jax.methods.framework.method import Method
from agr_jax.methods.framework.warm_start import left_cold
from agr_jax.runs.judge import attach_judge
from agr_jax.runs.linear_models import attach_linear_models
from agr_jax.runs.loader import Loader, require_same_data
from agr_jax.runs.saved_run import SavedRun
from agr_jax.runs.sections import attach_sections
from agr_jax.store import tensorboard
from agr_jax.store.folder import RunFolder
from agr_jax.training import devices, runtime
from agr_jax.training.loop import train_together

log = logging.getLogger("agr_jax")


def with_method(asked: Config, own: Method | None) -> tuple[Config, Method]:
    """What the user asked for, resolved for its method: `own`, or else the one that the config names."""
    named = asked.given.get("method", own.name if own else asked.method)
    method = methods.find(named, own) if own else methods.asked_for(named)
    return asked.for_method(method), method


def checked(config: Config, from_lists: bool = False) -> Config:
    """With absolute paths. Finds every mistake that needs no data to be read."""
    if config.steps and "epochs" in config.given:
        raise AgrError("--steps and --epochs both set the length of training. Give one of them.")
    config = with_encoder(config)
    spec = DataSpec.of(config)
    if from_lists and spec != DataSpec(multi_label=spec.multi_label):
        raise AgrError("Texts were passed, and the config names data too. Give only one of them.")
    if config.vectors and not config.vectors.startswith("hf:"):
        config = config.replace(vectors=Path(config.vectors).expanduser().absolute())
        locate(config.vectors)
    if config.tensorboard:
        tensorboard.writer_class()
    config = config if from_lists else config.replace(**vars(spec.resolved()))
    return config.replace(decode=config.decode or "sufficient")


def _resumed(asked: Config, own: Method | None, folder: RunFolder) -> tuple[Config, Method]:
    """The folder's settings, with those that may change. One that is not given keeps the folder's value."""
    stored, named = folder.read_config()[0], asked.given.get("method", "")
    method = with_method(asked, own)[1] if own or ":" in named else None
    if (name := method.name if method else named) not in ("", stored.method):
        raise _differs(folder, "method", stored.method, name)
    method = folder.method(method)
    asked, stored = asked.for_method(method), stored.for_method(method)
    for name in asked.given:
        was, value = getattr(stored, name), getattr(asked, name)
        fixed = not SETTINGS[name].may_change or (name == "train_file" and stored.dataset)
        if fixed and name != "options" and str(value).lower() != str(was).lower():
            raise _differs(folder, name, was, value)
    for name, value in asked.given.get("options", {}).items():
        if value != stored.options[name]:
            raise _differs(folder, f"option={name}", stored.options[name], value)
    length = {"steps": None, "epochs": None} if "epochs" in asked.given else {"epochs": None}
    return stored.replace(**length | asked.given | {"options": stored.options}).for_method(method), method


def _differs(folder: RunFolder, flag: str, was: object, value: object) -> AgrError:
    return AgrError(
        f"{folder.path} holds a run with --{flag}={was}, which differs from --{flag}={value}. "
        "Give the same settings to resume it, or choose another --workdir."
    )


def _agent_of_another_run(run: SavedRun) -> Params:
    source = RunFolder(run.config.agent_from)
    if not source.exists():
        raise AgrError(f"{source.path} is not a run folder: it has no config.json. Check --agent_from.")
    ours = run.data.facts
    remedy = "Give --agent_from a run on the same data."
    require_same_data(ours.fingerprint, ours.vectors_hash, source, remedy)
    if len({each.encoder.exists() and sha256(each.encoder.path) for each in (source, run.folder)}) > 1:
        raise AgrError(f"{source.path} has another encoder. Give --agent_from a run like this one.")
    latest = source.checkpoints.latest()
    params = latest[1].weights() if latest and latest[1].notes["stage_index"] else {}
    if not params.keys() >= set(agent.GROUPS):
        raise AgrError(
            f"{source.path} has no pretrained agent. Give --agent_from a run that has trained one."
        )
    theirs = {group: params[group] for group in agent.GROUPS}
    wanted = jax.eval_shape(lambda: agent.JUDGE.initial_params(run.config, ours.sizes))
    if jax.tree.map(np.shape, theirs) != jax.tree.map(np.shape, wanted):
        raise AgrError(
            f"The networks of {source.path} have other sizes. Give --agent_from a run like this one."
        )
    return theirs


def _take_agent(run: SavedRun, source_before: str) -> None:
    """Starts a new run after its agent stage. A resumed one accepts a new source of the same agent only."""
    model = run.weights()
    if model is None:
        run.first_weights, run.stage_index = _agent_of_another_run(run), 1
    elif run.config.agent_from != source_before:
        theirs = _agent_of_another_run(run)
        if not jax.tree.all(jax.tree.map(np.array_equal, theirs, {group: model[group] for group in theirs})):
            raise AgrError(
                f"The agent of {run.config.agent_from} differs from the one in {run.folder.path}. "
                "Leave --agent_from out to resume, or choose another --workdir."
            )


def _settings(folder: RunFolder, asked: Config, own: Method | None, loader: Loader) -> tuple[Config, Method]:
    config, method = _resumed(asked, own, folder) if folder.exists() else with_method(asked, own)
    return checked(config, loader.given is not None), method


def _ready_run(folder: RunFolder, config: Config, method: Method, loader: Loader) -> SavedRun:
    corpus = loader.corpus(config)
    if isinstance(corpus.classes, Targets):
        config = with_dev_size(config, corpus.classes)
    if config.pretrained_model:
        config = fine_tuning(config, method, [len(each.tokens) for each in corpus.train], corpus.paired)
    data = loader.load(config, folder)
    data = replace(data, facts=replace(data.facts, sizes=with_sparsities(config, data.facts)))
    if data.train.marks is not None:
        config = config.with_defaults({"sparsity": marked_share(data.train.marks)})
    config = completed(config, method, data.train.lengths, data.facts.class_counts)
    config = with_competition(config, data.facts, data.train.lengths)
    if data.facts.targets:
        require_several_targets(method, config, data.facts.sizes)
    if method.needs_environments and data.facts.sizes.environments < 2:
        raise AgrError(f"{method.name} needs two or more environments. Name them with --environment_column.")
    if (fitting := devices.fitting_batch_size(config.batch_size)) != config.batch_size:
        raise AgrError(
            f"A batch of {config.batch_size} cannot be split over the {jax.device_count()} devices of all "
            f"hosts. Give a multiple of them, such as --batch_size={fitting}."
        )
    try:
        run = SavedRun(folder, config, method, data)
    except AgrError:
        loader.forget()  # the folder's vocabulary may be what is wrong, and must not pass to the next run
        raise
    # Format 1's checkpoints name no method, and one with fewer networks would resume from them.
    unnamed = folder.exists() and folder.format_version() == 1 and run.in_last_stage
    if unnamed and (latest := folder.checkpoints.latest()):
        folder.check_weights(latest[1].weights(), method)
    if run.step > run.stages[run.stage_index].steps:
        raise AgrError(f"{folder.path} is already at step {run.step}. --steps can be raised, not lowered.")
    if config.agent_from and run.stages[0].name == "agent":
        _take_agent(run, folder.read_config()[0].agent_from if folder.exists() else "")
    if run.step and not run.finished:
        log.info("%s resumes at %s step %d.", folder.path, run.stages[run.stage_index].name, run.step)
    if config.warm_start and not run.step and (cold := left_cold(method, config, data.facts.sizes)):
        log.warning(
            "--warm_start does not reach the networks %s, which start at random. It copies the "
            "agent's encoder into others of its kind. joint_method(..., encoder=) gives the agent yours.",
            ", ".join(cold),
        )
    return run


def _write_config(run: SavedRun) -> None:
    """A finished run that has not changed is left as it is, in the format that it has."""
    folder, named = run.folder, run.config.given["method"]
    if run.finished and folder.read_config() == (Config(**run.config.as_dict()), run.data.facts):
        return
    built_in = run.method is methods.METHODS.get(run.method.name)
    source = named if ":" in named else "" if built_in else "python"
    folder.write_config(run.config, run.data.facts, source)


@contextmanager
def opened(
    workdir: str | os.PathLike[str], asked: Config, own: Method | None, loader: Loader
) -> Iterator[SavedRun]:
    """A run with its judge, under the folder's lock."""
    folder = RunFolder(workdir)
    with ExitStack() as lock:
        with folder.writing(), ExitStack() as starting:
            with devices.all_hosts_or_none():
                _settings(folder, asked, own, loader)  # a mistake leaves no folder behind
                lock.enter_context(devices.writer_only(folder.locked()))
                starting.enter_context(devices.writer_only(folder.starting()))
                run = _ready_run(folder, *_settings(folder, asked, own, loader), loader)
            if not devices.same_on_all_hosts(*run.position, len(run.data.train), run.config.seed):
                raise AgrError(
                    f"The hosts see different runs in {folder.path}. Give all of them the same flags, "
                    "and a --workdir on a disk that they share."
                )
            with devices.all_hosts_or_none():
                if devices.is_writer():
                    _write_config(run)
            starting.close()
            if not run.finished:
                runtime.announce(run.config)
            attach_linear_models(run)
            attach_judge(run)
            attach_sections(run)
        yield run


def train_run(
    workdir: str | os.PathLike[str],
    config: Config,
    method: Method | None = None,
    loader: Loader | None = None,
) -> Method:
    """Trains to the end. Returns the method, which opens the folder again."""
    with opened(workdir, config, method, loader or Loader()) as run:
        if run.finished:
            log.warning(
                "%s is finished, at step %d, so nothing was trained. To train on, raise --steps. To start "
                "anew, as after editing a method, choose another --workdir.",
                run,
                run.step,
            )
        train_together([run])
        if run.error:
            raise run.error
    return run.method
