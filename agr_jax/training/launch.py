"""From settings to a run that is ready to train: a new folder, or one that is checked and resumed."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agr_jax import methods
from agr_jax.config import SETTINGS, Config
from agr_jax.data.corpus import Corpus, DataSpec, load_corpus
from agr_jax.data.streams import require_file, sha256
from agr_jax.data.vocabulary import Vocabulary, build_vocabulary
from agr_jax.errors import AgrError
from agr_jax.methods import agent
from agr_jax.methods.base import Method
from agr_jax.store import tensorboard
from agr_jax.store.folder import DataFacts, RunFolder
from agr_jax.training import dataset, devices
from agr_jax.training.judge import attach_judge
from agr_jax.training.loop import train_together
from agr_jax.training.run import Run

log = logging.getLogger("agr_jax")


@dataclass
class Loader:
    """Keeps the last data set that it read, since the members of a sweep mostly share it."""

    given: Corpus | None = None  # from Python lists, in place of the data settings
    _corpus: dict[DataSpec, Corpus] = field(default_factory=dict)
    _dataset: dict[Any, tuple[dataset.Dataset, Path]] = field(default_factory=dict)

    def corpus(self, spec: DataSpec) -> Corpus:
        if spec not in self._corpus:
            self._corpus = {spec: self.given or load_corpus(spec)}
        return self._corpus[spec]

    def load(self, config: Config, folder: RunFolder) -> dataset.Dataset:
        """Also puts the vocabulary in a new folder: as links, where another folder has the same files."""
        corpus, vectors = self.corpus(dataset.data_spec(config)), config.vectors
        key = (corpus.fingerprint, vectors, config.max_length, config.dev_examples, config.embedding_size)
        if key not in self._dataset:
            vectors_hash = vectors if vectors.startswith("hf:") or not vectors else sha256(Path(vectors))
            vocabulary = (
                Vocabulary.load(folder.path) if folder.exists() else build_vocabulary(corpus, vectors)
            )
            self._dataset = {key: (dataset.encoded(corpus, vocabulary, config, vectors_hash), folder.path)}
        data, first_folder = self._dataset[key]
        if devices.is_writer() and not folder.exists():
            try:
                os.link(first_folder / "vocabulary.json", folder.path / "vocabulary.json")
                if data.vocabulary.vectors is not None:
                    os.link(first_folder / "vectors.npy", folder.path / "vectors.npy")
            except OSError:
                data.vocabulary.save(folder.path)
        return data


def checked(config: Config, method: Method, from_lists: bool = False) -> Config:
    """With the method's defaults and absolute paths. Finds every mistake that needs no data to be read."""
    config = dataset.with_method_defaults(config, method)
    spec = dataset.data_spec(config)
    if from_lists and spec != DataSpec():
        raise AgrError("Texts were passed, and the config names data too. Give only one of them.")
    if config.vectors and not config.vectors.startswith("hf:"):
        require_file(config.vectors)
    if config.tensorboard:
        tensorboard.writer_class()
    return config if from_lists else config.replace(**vars(spec.resolved()))


def _resumed(asked: Config, stored: Config, folder: RunFolder) -> Config:
    """The folder's settings, with those that may change. One that is not given keeps the folder's value."""
    for name, value in asked.given.items():
        was = getattr(stored, name)
        if not SETTINGS[name].may_change and str(value).lower() != str(was).lower():
            raise AgrError(
                f"{folder.path} holds a run with --{name}={was}, which differs from --{name}={value}. "
                "Give the same settings to resume it, or choose another --workdir."
            )
    length = {"steps": None, "epochs": None} if asked.steps or asked.epochs else {"epochs": None}
    return stored.replace(**length | asked.given)


def _require_same_data(facts: DataFacts, stored: DataFacts, folder: RunFolder, remedy: str) -> None:
    for name, what in (("fingerprint", "training or dev data"), ("vectors_hash", "word vectors")):
        if getattr(facts, name) != getattr(stored, name):
            raise AgrError(f"The {what} differ from those that {folder.path} was trained on. {remedy}")


def _take_agent(run: Run) -> None:
    """Starts the run after its agent stage, with the agent of --agent_from."""
    source = RunFolder(run.config.agent_from)
    config, facts = source.read_config()
    remedy = "Give --agent_from a run on the same data."
    _require_same_data(run.data.facts, facts, source, remedy)
    if (facts.sizes, config.hidden_size) != (run.data.facts.sizes, run.config.hidden_size):
        raise AgrError(
            f"The networks of {source.path} have other sizes. Give --agent_from a run like this one."
        )
    latest = source.checkpoints.latest()
    params = latest[1].tree("average") if latest and latest[1].notes["stage_index"] else {}
    if not params.keys() >= set(agent.GROUPS):
        raise AgrError(
            f"{source.path} has no pretrained agent. Give --agent_from a run that has trained one."
        )
    run.first_params, run.stage_index = {group: params[group] for group in agent.GROUPS}, 1


@contextmanager
def opened(
    workdir: str | os.PathLike[str], asked: Config, own: Method | None, loader: Loader
) -> Iterator[Run]:
    """A run with its judge, under the folder's lock."""
    folder = RunFolder(workdir)

    def settings() -> tuple[Config, Method, DataFacts | None]:
        stored, facts = folder.read_config() if folder.exists() else (None, None)
        config = _resumed(asked, stored, folder) if stored else asked
        method = methods.find(config.method, own)
        return checked(config, method, loader.given is not None), method, facts

    settings()  # a mistake leaves no folder behind
    with folder.writing(), devices.writer_only(folder.locked()):
        config, method, stored_facts = settings()
        devices.on_any_host(False)  # every host has looked at the folder before the first changes it
        data = loader.load(config, folder)
        data = replace(
            data, facts=replace(data.facts, sources=loader.corpus(dataset.data_spec(config)).sources)
        )
        config = dataset.with_data_defaults(config, method, data.train)
        if stored_facts:
            _require_same_data(data.facts, stored_facts, folder, "Restore them, or choose another --workdir.")
        if method.needs_environments and data.facts.sizes.environments < 2:
            raise AgrError(
                f"{method.name} needs two or more environments. Name them with --environment_column."
            )
        run = Run(folder, config, method, data)
        if run.step > run.stages[run.stage_index].steps:
            raise AgrError(
                f"{folder.path} is already at step {run.step}. --steps can be raised, not lowered."
            )
        if config.agent_from and run.stages[0].name == "agent" and run.model() is None:
            _take_agent(run)
        if run.step:
            place = f"{run.stages[run.stage_index].name} step {run.step}"
            log.info("%s %s at %s.", folder.path, "is finished" if run.finished else "resumes", place)
        devices.on_any_host(False)
        if devices.is_writer():
            folder.write_config(config, data.facts)
        attach_judge(run)
        yield run


def train_run(
    workdir: str | os.PathLike[str],
    config: Config,
    method: Method | None = None,
    loader: Loader | None = None,
) -> None:
    with opened(workdir, config, method, loader or Loader()) as run:
        if not run.finished:
            train_together([run])
        if run.error:
            raise run.error
