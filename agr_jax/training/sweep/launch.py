"""Runs a whole sweep: checks its members, trains them as suits the machine, and summarises their scores."""

import math
import os
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import jax

from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.wording import counted
from agr_jax.evaluation import scores, test_sets
from agr_jax.inference.explainer import check_calibrate
from agr_jax.store.folder import RunFolder
from agr_jax.store.sweep_folders import member_folders
from agr_jax.training import runtime
from agr_jax.training.runs.default_run import DefaultRun
from agr_jax.training.runs.launch import checked, opened, train_alike, with_method
from agr_jax.training.runs.loader import Loader
from agr_jax.training.runs.saved_run import SavedRun
from agr_jax.training.sweep import summary
from agr_jax.training.sweep.members import Failures, Member, shard_of
from agr_jax.training.sweep.workers import shared_out, train_in_workers

_T = TypeVar("_T")


@dataclass(frozen=True)
class Plan:
    """How a sweep is run. The fields are flags of `agr sweep`, except `set_up`, which workers call first."""

    calibrate: str = "dev"
    shard: str = "0/1"
    parallel: str = "auto"
    workers: int | None = None
    stack: int = 16
    set_up: Callable[[], None] = runtime.configure


def _grouped(items: Iterable[_T], key: Callable[[_T], Any]) -> list[list[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def stacks_of(members: Sequence[Member], most: int) -> Iterator[list[Member]]:
    """Groups the members that have the same static settings into even stacks of at most `most`."""
    for alike in _grouped(members, lambda member: jax.tree.structure(member.config)):
        is_default = alike[0].config.method == DEFAULT_METHOD and not alike[0].own
        size = 1 if is_default else math.ceil(len(alike) / math.ceil(len(alike) / most))
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _program_of(run: SavedRun | DefaultRun) -> Any:
    return run if isinstance(run, DefaultRun) else (jax.tree.structure(run.config), id(run.data.train))


class Trainer:
    """Trains and scores members in this process. Those that differ only in traced settings are vmapped."""

    def __init__(self, workdir: str, calibrate: str) -> None:
        self.workdir, self.calibrate, self._loader = workdir, calibrate, Loader()

    def train(self, stack: Sequence[Member]) -> Failures:
        """Trains or resumes each member, and writes its evaluation.json."""
        failures: Failures = {}
        with ExitStack() as locks:
            runs = []
            for member in stack:
                with _failing(failures, [member.name]):
                    folder = f"{self.workdir}/{member.name}"
                    run = locks.enter_context(opened(folder, member.config, member.own, self._loader))
                    run.label = member.name
                    runs.append(run)
                    if run.finished:
                        log.info("%s is finished.", run)
            # A resumed run keeps its stored settings where the command gives none, so a stack may split.
            for alike in _grouped(runs, _program_of):
                with _failing(failures, [run.label for run in alike]):
                    train_alike(alike)
            for run in runs:
                if run.label not in failures:
                    with _failing(failures, [run.label]):
                        self._score(run)
        return failures

    def _score(self, run: SavedRun | DefaultRun) -> None:
        if run.error:
            raise run.error
        if (run.folder.read_evaluation() or {}).get("calibrate") != self.calibrate:
            explainer = run.snapshot().explainer(run.method).with_options(calibrate=self.calibrate)
            found = scores.summary(explainer, scores.read(explainer, test_sets.load_examples(explainer)))
            with run.folder.writing():
                run.folder.write_evaluation(found | {"calibrate": self.calibrate})


@contextmanager
def _failing(failures: Failures, names: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever fails, even a device's memory, the other members go on.
        expected = isinstance(error, AgrError)
        failures.update(dict.fromkeys(names, str(error) if expected else repr(error)[:300]))
        log.warning("%s failed: %s", " and ".join(names), error if expected else traceback.format_exc())


def _train(trainer: Trainer, members: Sequence[Member], plan: Plan) -> Failures:
    on_cpu, cores = jax.default_backend() == "cpu", runtime.cores()
    workers = min(plan.workers or len(cores), len(members))
    if plan.parallel == "vmap" or (plan.parallel == "auto" and not on_cpu):
        most = plan.stack * jax.device_count()
    elif on_cpu and workers > 1 and not members[0].own:
        return train_in_workers(trainer.train, members, shared_out(cores, workers), plan.set_up)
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
