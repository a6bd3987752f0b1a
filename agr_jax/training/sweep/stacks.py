"""Trains and scores members in this process. Those that differ only in traced settings are vmapped."""

import math
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax

from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.evaluation import scores, test_sets
from agr_jax.training.runs.default_run import DefaultRun
from agr_jax.training.runs.launch import opened, train_alike
from agr_jax.training.runs.loader import Loader
from agr_jax.training.runs.saved_run import SavedRun
from agr_jax.training.sweep.members import Member

Failures = dict[str, str]  # a member's name -> the cause
_T = TypeVar("_T")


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


@dataclass
class Trainer:
    workdir: str
    calibrate: str
    _loader: Loader = field(default_factory=Loader)

    def train(self, stack: Sequence[Member]) -> Failures:
        """Trains or resumes each member, and writes its evaluation.json."""
        failures: Failures = {}
        with ExitStack() as locks:
            runs = []
            for name, config, own in ((member.name, member.config, member.own) for member in stack):
                with _failing(failures, [name]):
                    runs.append(
                        locks.enter_context(opened(f"{self.workdir}/{name}", config, own, self._loader))
                    )
                    runs[-1].label = name
                    if runs[-1].finished:
                        log.info("%s is finished.", runs[-1])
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
