"""A trained run, loaded to explain texts."""

import copy
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from agr_jax.config import SETTINGS
from agr_jax.core import decoding
from agr_jax.core.errors import AgrError
from agr_jax.core.records import PRETRAINED
from agr_jax.data.batching import Texts
from agr_jax.data.corpus import DataSpec
from agr_jax.data.examples import Classes, Example, Record, Targets
from agr_jax.data.formats.names import matching
from agr_jax.data.labels import listing
from agr_jax.inference import several
from agr_jax.inference.calibration import Calibration
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.predictor import Reading
from agr_jax.inference.runner import Ranking, Runner
from agr_jax.inference.sections import Sections
from agr_jax.inference.selection import Selector
from agr_jax.linear.ngrams import Ngrams
from agr_jax.methods.framework.method import Method
from agr_jax.settings.groups import NO_QUERY
from agr_jax.store.checkpoints import Checkpoint
from agr_jax.store.folder import RunFolder
from agr_jax.tasks import task_of

log = logging.getLogger("agr_jax")


def check_calibrate(calibrate: str) -> None:
    if calibrate not in ("dev", "input"):
        raise AgrError(f"Unknown calibrate {calibrate!r}. Choose from: dev, input.")


class LoadedRun:
    """A run folder at one checkpoint: what the commands work with. Users get a Rationalizer."""

    def __init__(self, workdir: str | os.PathLike[str], checkpoint: str = "last", own: Method | None = None):
        self.folder = RunFolder(workdir)
        stored, self.facts = self.folder.read_config()
        self.method, self.task = self.folder.method(own), task_of(self.facts.sizes)
        self.config = stored.for_method(self.method)
        # How later files are read. They need no environments.
        query_column = self.config.query_column or "query" if self.facts.sizes.paired else NO_QUERY
        self.spec = spec = replace(DataSpec.of(self.config), environment_column="", query_column=query_column)
        if not spec.train_file:  # on lists, where it has served its turn
            self.spec = replace(spec, multi_label=False)
        self.vocabulary = self.folder.read_vocabulary()
        saved = self._checkpoint(checkpoint)
        self.step: int = saved.notes["step"]
        self.from_lists = not (spec.dataset or spec.train_file)
        params = saved.weights()
        self.folder.check_weights(params, self.method)
        self.pretrained = self.folder.read_pretrained() if self.config.pretrained_model else None
        params |= {PRETRAINED: self.pretrained.weights} if self.pretrained else {}
        self.runner = Runner(self.method, self.config, self.facts.sizes, params, self.vocabulary.vectors)
        ngrams = Ngrams(**self.folder.ngrams.read()) if self.config.decode == "sufficient" else None
        self._selectors = several.restored(
            several.predictors(self.runner, self.facts, ngrams), saved.nested()
        )
        self._asked_decoding: str | None = None
        self._sections = Sections(**self.folder.sections.read()) if self.config.competition else None
        self.targets = tuple(target.name for target in self.facts.targets)
        self.target: int | None = None  # in a run that is read for one of several

    @property
    def selector(self) -> Selector:
        return self._selectors[(self.target or 0) % len(self._selectors)]

    @property
    def is_joint(self) -> bool:
        """Whether it is read for several targets at once."""
        return bool(self.targets) and self.target is None

    @property
    def classes(self) -> Classes:
        """What the labels of a later file are read as."""
        if not self.targets:
            return self.facts.classes
        classes = {name: own for name, own, _ in self.facts.targets}
        return Targets(
            classes, self.facts.multi_label, "" if self.target is None else self.targets[self.target]
        )

    def of_target(self, name: str | None) -> "LoadedRun":
        """A copy that reads like a run of that one label. None leaves the run as it is."""
        if name is None:
            return self
        if not (found := matching(self.targets, str(name))):
            remedy = (
                f"Choose from {listing(self.targets, 50)}."
                if self.targets
                else "It has one label: leave --target out."
            )
            raise AgrError(f"{self.folder.path} has no target {name!r:.40}. {remedy}")
        run, index = copy.copy(self), self.targets.index(found[0])
        run.target, run.facts, run.task = index, self.facts.of_target(index), task_of(self.facts.sizes, index)
        if share := several.shares_of(self.facts)[index]:
            run.config = self.config.replace(sparsity=share)
        return run

    def decoding(self, decode: str | None, unit: str | None) -> "LoadedRun":
        """A copy that decodes so. None is the run's own way."""
        run, unit = copy.copy(self), SETTINGS["unit"].checked(unit or self.config.unit)
        run._asked_decoding = decode and SETTINGS["decode"].checked(decode)
        run._selectors = [replace(selector, unit=unit) for selector in self._selectors]
        return run

    def decode(self, sparsity: float | None, calibrate: str) -> str:
        """Which decoding these ask for. A share is meant by whoever gives one, or says where to find it."""
        check_calibrate(calibrate)
        if sparsity is None and calibrate == "dev":
            return self._asked_decoding or self.config.decode
        if self._asked_decoding == "sufficient":
            raise AgrError("--sparsity and --calibrate=input go with --decode=share. Leave one of them out.")
        return "share"

    def finds_labels_at_once(self, sparsity: float | None, calibrate: str) -> bool:
        """A rationale that is enough gets the whole text's verdict, so an absent label then needs none."""
        return (
            self.facts.multi_label and self.decode(sparsity, calibrate) == self.config.decode == "sufficient"
        )

    def _checkpoint(self, which: str) -> Checkpoint:
        if which not in ("last", "best"):
            raise AgrError(f"Unknown checkpoint {which!r}. Choose from: last, best.")
        latest = self.folder.checkpoints.latest()
        if latest is None or not (latest[1].tree("calibration") or latest[1].tree("targets")):
            raise AgrError(f"{self.folder.path} has no trained generator yet. Resume it with `agr train`.")
        name, saved = latest
        self.finished = saved.notes["step"] >= self.config.steps
        if not self.finished:
            log.warning(
                "%s is unfinished: step %d of %d.", self.folder.path, saved.notes["step"], self.config.steps
            )
        best = saved.notes["best"] or name
        return self.folder.checkpoints.load(best) if which == "best" and best != name else saved

    def probabilities(self, records: Sequence[Record], masks: Sequence[np.ndarray]) -> np.ndarray:
        """[N, C]: the predictor's verdict on what the masks show."""
        if not records:
            return np.zeros((0, len(self.facts.classes)))
        texts = self.encode([record.example for record in records])
        return self.selector.probabilities(Reading(self.selector.predictor, texts).verdicts(masks))

    def encode(self, examples: Sequence[Example], max_length: int | None = None) -> Texts:
        labels = self.task.encode([example.label for example in examples], self.facts.classes)
        texts = Texts.encode((each.tokens for each in examples), self.vocabulary, labels, None, max_length)
        if self.facts.sizes.paired:
            if any(example.query is None for example in examples):
                raise AgrError(
                    f"{self.folder.path} was trained on pairs, so each text needs its query. Give --query "
                    "with --text, a file's column with --query_column, or queries= in Python."
                )
            texts = texts.with_queries(examples, self.vocabulary)
        if self.pretrained:
            texts = texts.with_pieces(examples, self.pretrained.splitter, self.config.window)
        return self.aimed(self._sections.with_claims(texts) if self._sections else texts)

    def aimed(self, texts: Texts) -> Texts:
        """To be read for this run's target."""
        return (
            texts
            if self.target is None
            else replace(texts, targets=np.full(len(texts), self.target, np.int32))
        )

    def require_pairs(self, given: str) -> None:
        """For a query that the user gave by name, which must not be passed over."""
        if not self.facts.sizes.paired:
            raise AgrError(f"{self.folder.path} was trained without queries. Leave {given} out.")

    def predictions(self, records: Sequence[Record], texts: Texts, threshold: int | None) -> list[Prediction]:
        """`texts` are the records, encoded."""
        found, decode = self.selector.select(texts, threshold), "sufficient" if threshold is None else "share"
        each = zip(
            records, found.masks, found.levels, self.selector.probabilities(found.verdicts), strict=True
        )
        return [
            Prediction(record, mask, decoding.from_levels(levels), chances, self.facts.classes, decode)
            for record, mask, levels, chances in each
        ]

    def threshold(self, sparsity: float | None, calibrate: str, inputs: Iterable[Texts]) -> int | None:
        """None where each text finds its own. `inputs` is read only when it is to be found on them."""
        if self.decode(sparsity, calibrate) == "sufficient":
            return None
        sparsity = self.config.sparsity if sparsity is None else SETTINGS["sparsity"].checked(sparsity)
        if calibrate == "dev":
            return self.selector.threshold(sparsity)
        rankings = (each for texts in inputs for each in self.selector.rankings(texts))
        return Calibration.fit(map(Ranking.priorities, rankings)).threshold(sparsity)
