"""From settings to a run that is ready to train: a new folder, or one that is checked and resumed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax

from agr_jax import methods
from agr_jax.config import SETTINGS, Config
from agr_jax.core import progress
from agr_jax.core.addresses import path_of
from agr_jax.core.errors import AgrError, as_typed
from agr_jax.core.extras import require_extra
from agr_jax.core.log import log
from agr_jax.core.redaction import digests_of
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.settings.usual_method import of_players_alone, usual_method
from agr_jax.data.spec import DataSpec
from agr_jax.data.vector_files import locate
from agr_jax.methods import default_model
from agr_jax.methods.framework.method import Method
from agr_jax.methods.framework.warm_start import left_cold
from agr_jax.models.default.fitting.start import checked_default
from agr_jax.nn import with_encoder
from agr_jax.store.description import Description
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import Snapshot
from agr_jax.training import devices, runtime
from agr_jax.training.for_data import settled_for_players
from agr_jax.training.loop import train_together
from agr_jax.training.runs.agent_from import settings_of_source, take_agent
from agr_jax.training.runs.default_run import DefaultRun
from agr_jax.training.runs.fixed_parts import complete
from agr_jax.training.runs.loader import Loader
from agr_jax.training.runs.saved_run import SavedRun


def _with_digests(asked: Config, source: Config | None) -> Config:
    """The config with --ignore as digests, joined with those that --agent_from's run ignores."""
    ignored = digests_of([*asked.ignore, *(source.ignore if source else ())])
    return asked.replace(ignore=ignored) if ignored else asked


def with_method(asked: Config, own: Method | None, from_lists: bool = False) -> tuple[Config, Method]:
    """What the user asked for, resolved for its method: `own`, or else the one that the config names."""
    source = settings_of_source(asked)
    asked = _with_digests(asked, source)
    usual = usual_method(asked.given, from_lists, source.method if source else "")
    if jax.process_count() > 1:  # The default model is fitted on one host.
        usual = "agr"
    named = asked.given.get("method", own.name if own else usual)
    method = methods.find(named, own) if own else methods.asked_for(named)
    is_default = method is default_model.METHOD
    of_players = of_players_alone(asked.given, asked.decode == "share")
    if unused := of_players if is_default else {"finetune"} & asked.given.keys():
        log.warning("--method=%s has no use for --%s.", method.name, ", --".join(unused))
    return asked.for_method(method), method


def checked(config: Config, from_lists: bool = False) -> Config:
    """The config with absolute paths, checked for every mistake that shows without reading data."""
    if config.steps and "epochs" in config.given:
        raise AgrError("--steps and --epochs both set the length of training. Give one of them.")
    if config.optimizer is True:
        raise AgrError(
            "This run trains with an optimizer of your own, which a folder cannot hold. Pass it again in "
            "Python, as in agr_jax.train(..., optimizer=)."
        )
    config = checked_default(config) if config.method == DEFAULT_METHOD else with_encoder(config)
    spec = DataSpec.of(config)
    if from_lists and spec != DataSpec(multi_label=spec.multi_label):
        raise AgrError("Texts were passed, and the config names data too. Give only one of them.")
    if config.vectors and not config.vectors.startswith("hf:"):
        config = config.replace(vectors=as_typed(path_of(config.vectors).absolute()))
        locate(config.vectors)
    if config.corrections_file:
        config = config.replace(corrections_file=as_typed(path_of(config.corrections_file).absolute()))
    if config.tensorboard:
        require_extra("tensorboard", "--tensorboard", "tensorboard")
    config = config if from_lists else config.replace(**vars(spec.resolved()))
    return config.replace(decode=config.decode or "sufficient")


def _resumed(asked: Config, own: Method | None, described: Description) -> tuple[Config, Method]:
    """The folder's settings, with those that may change. One that is not given keeps the folder's value."""
    folder, stored, named = described.folder, described.config, asked.given.get("method", "")
    method = with_method(asked, own)[1] if own or ":" in named else None
    if (name := method.name if method else named) not in ("", stored.method):
        raise _differs(folder, "method", stored.method, name)
    method = described.method(method)
    asked = _with_digests(asked, settings_of_source(asked)) if asked.ignore else asked
    asked, stored = asked.for_method(method), stored.for_method(method)
    is_default = method is default_model.METHOD
    for name in asked.given:
        was, value = getattr(stored, name), getattr(asked, name)
        was, value = (bool(was), bool(value)) if name == "optimizer" else (was, value)
        fixed = not SETTINGS[name].may_change or (name == "train_file" and stored.dataset)
        if fixed and name != "options" and str(value).lower() != str(was).lower():
            raise _differs(folder, name, was, value)
        if is_default and name in ("epochs", "agent_from") and value != was:  # It cannot train on.
            raise _differs(folder, name, was, value)
    for name, value in asked.given.get("options", {}).items():
        if value != stored.options[name]:
            raise _differs(folder, f"option={name}", stored.options[name], value)
    if is_default:
        return stored.replace(**asked.given), method
    length = {"steps": None, "epochs": None} if "epochs" in asked.given else {"epochs": None}
    return stored.replace(**length | asked.given | {"options": stored.options}).for_method(method), method


def _differs(folder: Path, flag: str, was: object, value: object) -> AgrError:
    if flag == "optimizer":
        how = "with an optimizer of your own. Pass it" if was else "with our optimizer. Leave optimizer= out"
        return AgrError(f"{folder} was trained {how} to resume, or choose another workdir.")
    if flag == "ignore":  # Its digests would tell a reader nothing.
        was, value = "(its list)", "(this list)"
    return AgrError(
        f"{folder} holds a run with --{flag}={was}, which differs from --{flag}={value}. "
        "Give the same settings to resume it, or choose another --workdir."
    )


def _ready_run(folder: RunFolder, config: Config, method: Method, loader: Loader) -> SavedRun:
    config = settled_for_players(config, method, loader.corpus(config, folder))
    data = loader.load(config, folder)
    method.require_suited(config, data.facts.sizes)
    if (fitting := devices.fitting_batch_size(config.batch_size)) != config.batch_size:
        raise AgrError(
            f"A batch of {config.batch_size} cannot be split over the {jax.device_count()} devices of all "
            f"hosts. Give a multiple of them, such as --batch_size={fitting}."
        )
    try:
        run = SavedRun(folder, config, method, data)
    except AgrError:
        loader.forget()  # The folder's vocabulary may be the fault, and must not reach the next run.
        raise
    if run.step > run.stages[run.stage_index].steps:
        raise AgrError(f"{folder.path} is already at step {run.step}. --steps can be raised, not lowered.")
    if config.agent_from and run.stages[0].name == "agent":
        take_agent(run)
    if run.step and not run.finished:
        log.info("%s resumes at %s step %d.", folder.path, run.stages[run.stage_index].name, run.step)
    if config.warm_start and not run.step and (cold := left_cold(method, config, data.facts.sizes)):
        log.warning(
            "--warm_start does not reach the networks %s, which start at random. It copies the "
            "agent's encoder into others of its kind. joint_method(..., encoder=) gives the agent yours.",
            ", ".join(cold),
        )
    return run


def _describe(run: SavedRun | DefaultRun) -> None:
    """Writes config.json, unless the run is finished and unchanged, so that it keeps its format."""
    folder, named = run.folder, run.config.given["method"]
    stored = folder.description() if run.finished else None
    if stored and (stored.config, stored.facts) == (Config(**run.config.as_dict()), run.facts):
        return
    built_in = run.method is methods.BUILT_IN.get(run.method.name)
    source = named if ":" in named else "" if built_in else "python"
    folder.write_description(Description(folder.path, run.config, run.facts, source))


def _stored(folder: RunFolder) -> Description | None:
    if folder.exists() and folder.description().packing is not None:
        raise AgrError(f"{folder.path} is a saved model, which cannot train on. Choose another --workdir.")
    return folder.description() if folder.exists() else None


@contextmanager
def opened(
    workdir: str | os.PathLike[str], asked: Config, own: Method | None, loader: Loader
) -> Iterator[SavedRun | DefaultRun]:
    """A run that is ready to train, under the folder's lock."""
    folder = RunFolder(workdir)
    progress.restart_clock()
    with ExitStack() as lock:
        with folder.writing(), ExitStack() as starting:
            with devices.all_hosts_or_none():
                # These checks precede the lock, so that a mistake leaves no folder behind.
                stored, from_lists = _stored(folder), loader.given is not None
                config, method = (
                    _resumed(asked, own, stored) if stored else with_method(asked, own, from_lists)
                )
                config = checked(config, from_lists)
                log.info("Method: %s.", method.name)
                if devices.is_writer():
                    lock.enter_context(folder.locked())
                folder.fetch()
                if _stored(folder) != stored:
                    raise AgrError(
                        f"Another process has just trained in {folder.path}. Run the command again."
                    )
                if devices.is_writer():
                    starting.enter_context(folder.starting())
                run: SavedRun | DefaultRun
                if method is default_model.METHOD:
                    run = DefaultRun(folder, config, loader.corpus(config, folder))
                else:
                    run = _ready_run(folder, config, method, loader)
            place = (*run.position, len(run.data.train)) if isinstance(run, SavedRun) else ()
            if not devices.same_on_all_hosts(*place, run.config.seed):
                raise AgrError(
                    f"The hosts see different runs in {folder.path}. Give all of them the same flags, "
                    "and a --workdir on a disk or a store that they share."
                )
            with devices.all_hosts_or_none():
                if devices.is_writer():
                    _describe(run)
            starting.close()
            if isinstance(run, SavedRun):
                complete(run, loader.shares_judge)
        yield run


def train_alike(runs: Sequence[SavedRun | DefaultRun]) -> None:
    """Trains runs that share data and static settings. Runs of players go in one vmapped program."""
    if unfinished := [run for run in runs if not run.finished]:
        runtime.announce(unfinished[0].config, len(unfinished))
    for run in unfinished:
        if isinstance(run, DefaultRun):
            run.train()
    train_together([run for run in runs if isinstance(run, SavedRun)])


def train_run(
    workdir: str | os.PathLike[str],
    config: Config,
    method: Method | None = None,
    loader: Loader | None = None,
) -> Snapshot:
    """Trains to the end, and returns what it trained."""
    with opened(workdir, config, method, loader or Loader()) as run:
        if run.finished:
            state, remedy = "finished", "To start anew"
            if isinstance(run, SavedRun):
                state = f"finished, at step {run.step}"
                remedy = "To train on, raise --steps. To start anew, as after editing a method"
            log.warning("%s is %s, so nothing was trained. %s, choose another --workdir.", run, state, remedy)
        train_alike([run])
        if run.error:
            raise run.error
        return run.snapshot()
