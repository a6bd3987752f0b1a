"""A corpus as arrays, ready for training."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.masks import mask_of
from agr_jax.core.records import DataFacts, Sizes, Target
from agr_jax.data.batching import Texts
from agr_jax.data.corpus import Corpus
from agr_jax.data.examples import Example, Targets
from agr_jax.data.text.vocabulary import Vocabulary
from agr_jax.encoders.transformer.pretrained import Pretrained
from agr_jax.settings.groups import TextSettings
from agr_jax.tasks import task_of
from agr_jax.tasks.several import TargetDraws
from agr_jax.tasks.single_label import SingleLabel

log = logging.getLogger("agr_jax")

_MARKED_ODDS = 1 / 15


@dataclass(frozen=True, eq=False)
class Dataset:
    facts: DataFacts
    vocabulary: Vocabulary
    train: Texts
    dev: Texts
    train_examples: Sequence[Example] = ()  # the same rows, uncut
    dev_examples: Sequence[Example] = ()
    pretrained: Pretrained | None = None
    target_draws: TargetDraws | None = None

    def with_pieces(self, pretrained: Pretrained, window: int) -> "Dataset":
        train = self.train.with_pieces(self.train_examples, pretrained.splitter, window)
        dev = self.dev.with_pieces(self.dev_examples, pretrained.splitter, window)
        if long := int(np.sum(train.extents > window)):
            log.info("%d of %d training texts are read in windows of %d pieces.", long, len(train), window)
        return replace(self, train=train, dev=dev, pretrained=pretrained)

    def without_pieces(self) -> "Dataset":
        train, dev = (replace(texts, pieces=None) for texts in (self.train, self.dev))
        return replace(self, train=train, dev=dev, pretrained=None)

    def sampling_weights(self, supervised: bool) -> np.ndarray:
        """How often each training text is drawn. Where few are marked, they come often enough to teach."""
        draws, task = self.target_draws, task_of(self.facts.sizes)
        weights = draws.text_weights() if draws else task.sampling_weights(self.train.labels)
        if not supervised or self.train.marks is None:
            return weights
        marked = (self.train.marks[self.train.starts] >= 0).reshape(len(weights), -1).any(axis=1)
        factor = _MARKED_ODDS * weights[~marked].sum() / weights[marked].sum()
        return np.where(marked, max(factor, 1) * weights, weights)


def _marks(examples: Iterable[Example], lengths: np.ndarray) -> np.ndarray:
    each = zip(examples, lengths, strict=True)
    return np.concatenate(
        [
            np.full(n, -1) if example.rationale is None else mask_of(example.rationale, n)
            for example, n in each
        ]
    ).astype(np.int8)


def supervised(data: Dataset) -> Dataset:
    """With the training rows' human rationales, which no other run is shown."""
    examples, lengths = data.train_examples, data.train.lengths
    count = sum(example.is_marked for example in examples)
    each = [_marks((e.of_target(name) for e in examples), lengths) for name, *_ in data.facts.targets]
    marks = np.stack(each, axis=1) if each else _marks(examples, lengths)
    if not (marks > 0).any():
        raise AgrError(
            "--supervise needs human rationales, and no training row has one. "
            "Name their column with --rationale_column, or leave --supervise out."
        )
    log.info("Supervised by the rationales of %d of the %d training rows.", count, len(data.train))
    facts = replace(data.facts, marks_hash=hashlib.sha256(marks.tobytes()).hexdigest())
    return replace(data, facts=facts, train=replace(data.train, marks=marks))


def encoded_labels(examples: Sequence[Example], targets: Mapping[str, Sequence[str]]) -> np.ndarray:
    """[N, A] classes, with -1 where one is unknown."""
    labels = np.empty((len(examples), len(targets)), np.int16)
    for column, (name, classes) in zip(labels.T, targets.items(), strict=True):
        given = [each.label_of(name) for each in examples]
        column[:] = SingleLabel(len(classes)).encode(given, classes)
    return labels


def _some(dev: Sequence[Example], most: int, targets: Iterable[str]) -> list[Example]:
    """A fixed sample. A column that is mostly blank adds rows of its own, up to a tenth as many."""
    order = np.random.default_rng(0).permutation(len(dev)).tolist()
    kept = {*order[:most]}
    for name in targets:
        kept.update(islice((row for row in order if dev[row].label_of(name)), 1 + most // 10))
    return [dev[row] for row in sorted(kept)]


def encoded(corpus: Corpus, vocabulary: Vocabulary, config: TextSettings, vectors_hash: str) -> Dataset:
    several, limit = corpus.classes if isinstance(corpus.classes, Targets) else None, config.max_length
    classes = [] if several else [*corpus.classes]
    names = sorted({example.environment or "" for example in corpus.train})
    environments = {name: index for index, name in enumerate(names)}
    if vocabulary.vectors is None:
        sizes = Sizes(len(classes), len(names), config.embedding_size, len(vocabulary))
    else:
        sizes = Sizes(len(classes), len(names), vocabulary.vectors.shape[1], 0)
    task, sizes = task_of(sizes), sizes._replace(paired=corpus.paired)
    if several:
        counts, kind = tuple(map(len, several.values())), "multi_label" if several.multi_label else sizes.task
        sizes = sizes._replace(classes=max(counts), task=kind, targets=counts)

    def texts(examples: Sequence[Example]) -> Texts:
        labels = (
            encoded_labels(examples, several)
            if several
            else task.encode([e.label for e in examples], classes)
        )
        places = [environments.get(example.environment or "", 0) for example in examples]
        made = Texts.encode((example.tokens for example in examples), vocabulary, labels, places, limit)
        return made.with_queries(examples, vocabulary) if corpus.paired else made

    if cut := sum(len(example.tokens) > limit for example in corpus.train):
        log.info("%d of %d training texts are cut at --max_length=%d.", cut, len(corpus.train), limit)
    train = texts(corpus.train)
    dev = _some(corpus.dev, config.dev_examples, several or ())
    targets = tuple(
        Target(name, [*own], np.bincount(labels[labels >= 0]).tolist())
        for (name, own), labels in zip((several or {}).items(), train.labels.T, strict=False)
    )
    about = corpus.name, corpus.synthetic, classes, [] if several else task.counts(train.labels), sizes
    facts = DataFacts(*about, corpus.fingerprint, vectors_hash, corpus.sources, targets=targets)
    draws = TargetDraws(targets, train.labels) if targets else None
    return Dataset(facts, vocabulary, train, texts(dev), corpus.train, dev, target_draws=draws)
