"""A trained run, loaded to explain texts."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from agr_jax import decoding, methods
from agr_jax.calibration import Calibration
from agr_jax.config import SETTINGS
from agr_jax.data.batching import Texts
from agr_jax.data.corpus import DataSpec, record_from_text
from agr_jax.data.examples import Example, Record
from agr_jax.data.vocabulary import Vocabulary
from agr_jax.errors import AgrError
from agr_jax.explanation import Explained, Explanations
from agr_jax.methods import agent
from agr_jax.methods.base import Method
from agr_jax.probabilities import class_probabilities
from agr_jax.reading import Reader, Reading, width_for
from agr_jax.store.checkpoints import Checkpoint
from agr_jax.store.folder import RunFolder
from agr_jax.types import Array, Batch, Params

log = logging.getLogger("agr_jax")

_CHUNK_TOKENS, _CHUNK_TEXTS = 200_000, 8192  # a stream holds three chunks at most


@dataclass(frozen=True)
class Agent:
    """A frozen full-text classifier: `apply(params, batch, mask)` is pure, and gives [B, C] logits."""

    apply: Callable[..., Array]
    params: Params

    def __call__(self, batch: Batch, mask: Array | None = None) -> Array:
        return self.apply(self.params, batch, mask)


def _chunks(records: Iterable[Record]) -> Iterator[list[Record]]:
    chunk, tokens = [], 0
    for record in records:
        chunk.append(record)
        tokens += len(record.tokens)
        if tokens >= _CHUNK_TOKENS or len(chunk) >= _CHUNK_TEXTS:
            yield chunk
            chunk, tokens = [], 0
    if chunk:
        yield chunk


def _overlapped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, on a thread that works on one item while this one makes the next and uses the last."""
    with ThreadPoolExecutor(1) as thread:
        pending = []
        for item in items:
            pending.append(thread.submit(function, item))
            if len(pending) > 1:
                yield pending.pop(0).result()
        yield from (last.result() for last in pending)


class LoadedRun:
    """A run folder at one checkpoint: what the commands work with. Users get a Rationalizer."""

    def __init__(self, workdir: str | os.PathLike[str], checkpoint: str = "last", own: Method | None = None):
        self.folder = RunFolder(workdir)
        self.config, self.facts = self.folder.read_config()
        spec = DataSpec(**{field.name: getattr(self.config, field.name) for field in fields(DataSpec)})
        self.spec = replace(
            spec, environment_column=""
        )  # how later files are read; they need no environments
        self.method = methods.find(self.config.method, own)
        self.vocabulary = Vocabulary.load(self.folder.path)
        saved = self._checkpoint(checkpoint)
        self.step: int = saved.notes["step"]
        self.from_lists = not (spec.dataset or spec.train_file)
        self.calibration = Calibration(**saved.tree("calibration"))
        params = saved.tree("average")
        self.reader = Reader(self.method, self.config, self.facts.sizes, params, self.vocabulary.vectors)

    def _checkpoint(self, which: str) -> Checkpoint:
        if which not in ("last", "best"):
            raise AgrError(f"Unknown checkpoint {which!r}. Choose from: last, best.")
        latest = self.folder.checkpoints.latest()
        if latest is None or not latest[1].tree("calibration"):
            raise AgrError(f"{self.folder.path} has no trained generator yet. Resume it with `agr train`.")
        name, saved = latest
        self.finished = saved.notes["step"] >= self.config.steps
        if not self.finished:
            log.warning(
                "%s is unfinished: step %d of %d.", self.folder.path, saved.notes["step"], self.config.steps
            )
        best = saved.notes["best"] or name
        return self.folder.checkpoints.load(best) if which == "best" and best != name else saved

    @cached_property
    def judge(self) -> Reader:
        return replace(self.reader, method=agent.JUDGE, params=self.folder.read_judge())

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return class_probabilities(logits, self.facts.class_counts)

    def judged(self, texts: Texts, masks: Sequence[np.ndarray]) -> np.ndarray:
        """[N, 3, C]: the judge's probabilities for each text, its rationale alone, and the rest alone."""
        views = (None, masks, [~mask for mask in masks])
        return np.stack([self.probabilities(self.judge.predict(texts, view)) for view in views], axis=1)

    def encode(self, examples: Sequence[Example], max_length: int | None = None) -> Texts:
        classes = {label: index for index, label in enumerate(self.facts.classes)}
        labels = [classes.get(example.label or "", -1) for example in examples]
        return Texts.encode(
            (example.tokens for example in examples), self.vocabulary, labels, None, max_length
        )

    def threshold(self, sparsity: float | None, calibrate: str, inputs: Iterable[Texts]) -> int:
        """`inputs` is read only when the threshold is to be found on it."""
        sparsity = self.config.sparsity if sparsity is None else SETTINGS["sparsity"].checked(sparsity)
        if calibrate not in ("dev", "input"):
            raise AgrError(f"Unknown calibrate {calibrate!r}. Choose from: dev, input.")
        if calibrate == "dev":
            return self.calibration.threshold(sparsity)
        levels = (text for texts in inputs for text in self.reader.priorities(texts))
        return Calibration.fit(levels).threshold(sparsity)

    def stream(
        self,
        records: Callable[[], Iterable[Record]],
        sparsity: float | None = None,
        calibrate: str = "dev",
        overlap: bool = False,
    ) -> Iterator[Explained]:
        """Explains whole texts in order, in flat memory. Calibrating on the input calls `records` twice.

        `overlap` keeps the devices busy while Python tokenises and prints. It is for the command alone,
        since a caller's JAX contexts do not reach another thread.
        """

        def encoded() -> Iterator[tuple[list[Record], Texts]]:
            for chunk in _chunks(records()):
                yield chunk, self.encode([record.example for record in chunk])

        threshold = self.threshold(sparsity, calibrate, (texts for _, texts in encoded()))

        def read(pair: tuple[list[Record], Texts]) -> tuple[list[Record], list[Reading]]:
            return pair[0], self.reader.read(pair[1], threshold)

        for chunk, readings in _overlapped(read, encoded()) if overlap else map(read, encoded()):
            chances = self.probabilities(np.array([reading.logits for reading in readings]))
            for record, reading, row in zip(chunk, readings, chances, strict=True):
                scores = decoding.from_levels(reading.levels)
                yield Explained(record, reading.mask, scores, row, self.facts.classes)


def _records(texts: Iterable[Any]) -> list[Record]:
    if isinstance(texts, str):
        raise AgrError("Pass a list of texts, not one string: explain([text]).")
    records = []
    for index, text in enumerate(texts):
        try:
            is_blank = isinstance(text, float) and text != text  # NaN is how pandas reads an empty cell
            records.append(record_from_text("" if is_blank else text))
        except AgrError as error:
            raise AgrError(f"texts[{index}]: {error}") from None
    return records


class Rationalizer:
    """A trained model. `agr_jax.load` and `agr_jax.train` return one."""

    def __init__(self, run: LoadedRun) -> None:
        self._run = run
        self.config = run.config
        self.classes = tuple(run.facts.classes)

    def explain(
        self, texts: Iterable[Any], sparsity: float | None = None, calibrate: str = "dev"
    ) -> Explanations:
        """A record for each text, which is a string or a list of tokens."""
        records = _records(texts)
        results = self._run.stream(lambda: records, sparsity, calibrate)
        return Explanations(result.explanation() for result in results)

    def batch(self, texts: Iterable[Any]) -> Batch:
        """The texts as padded arrays for `agent`. Its `valid` is the [B, T] mask of real tokens."""
        encoded = self._run.encode([record.example for record in _records(texts)])
        batch = Batch(*encoded.padded(np.arange(len(encoded)), width_for(encoded.lengths.max(initial=1))))
        return self._run.reader.with_vectors(batch)

    @cached_property
    def agent(self) -> Agent:
        """The frozen agent. Its logits weigh the classes equally, as they do in training."""
        reader = self._run.reader
        if not reader.params.keys() >= set(agent.GROUPS):
            raise AgrError(
                f"This {self.config.method} run has no agent. AGR runs and --warm_start runs have one."
            )
        params = {group: reader.params[group] for group in agent.GROUPS}
        return Agent(jax.jit(partial(_agent_logits, reader)), jax.device_put(params))


def _agent_logits(reader: Reader, params: Params, batch: Batch, mask: Array | None = None) -> Array:
    return agent.predict(agent.JUDGE.bind(params, reader.config, reader.sizes, batch), mask)


def load(
    workdir: str | os.PathLike[str], checkpoint: str = "last", method: Method | None = None
) -> Rationalizer:
    """Opens a run folder at its "last" or "best" checkpoint. `method` is for a method of your own."""
    return Rationalizer(LoadedRun(workdir, checkpoint, method))
