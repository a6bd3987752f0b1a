"""A corpus as arrays, ready for training."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from agr_jax.config import Config
from agr_jax.core.arrays import Batch
from agr_jax.core.documents import Document
from agr_jax.core.facts import DataFacts, labels_of
from agr_jax.core.log import log
from agr_jax.core.masks import mask_of
from agr_jax.core.sampling import name_code
from agr_jax.core.settings.groups import EncoderSettings, TextSettings
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.core.wording import agreeing, counted
from agr_jax.data.corpus import Corpus, facts_of
from agr_jax.methods.framework.method import Stage
from agr_jax.nn.base import Start
from agr_jax.training.sampler import Sampler, text_weights

# Under --supervise, marked texts are drawn at no less than these odds against the others.
_MARKED_ODDS = 1 / 15


@dataclass(frozen=True, eq=False)
class Dataset:
    facts: DataFacts
    vocabulary: Vocabulary
    train: EncodedTexts
    train_examples: Sequence[Document]  # the same rows, uncut
    dev_examples: Sequence[Document]
    max_length: int
    start: Start | None = None  # of a pretrained encoder

    first_weights = None

    def starting_from(self, start: Start | None, settings: EncoderSettings) -> "Dataset":
        inputs = start.inputs(self.train_examples, self.train, settings) if start else None
        train = replace(self.train, inputs=inputs)
        if train.inputs and (long := int(np.sum(train.inputs.lengths > settings.window))):
            texts = f"{long} of {counted(len(train), 'training text')} {agreeing(long, 'is', 'are')}"
            log.info("%s read in windows of %d pieces.", texts, settings.window)
        return replace(self, train=train, start=start)

    @property
    def constants(self) -> tuple[Any, Any]:
        vectors = self.vocabulary.vectors
        trained = None if vectors is None else vectors[: self.vocabulary.trained]
        return trained, self.start and self.start.weights

    def batches(self, config: Config, stage: Stage, is_last: bool, devices: int) -> Callable[[int], Batch]:
        weights = self.sampling_weights(supervised=bool(config.supervise) and is_last)
        drawing = config.seed, name_code(stage.name), devices, self.facts.targets
        return Sampler(self.train, weights, config.batch_size, *drawing).batch

    def sampling_weights(self, supervised: bool) -> np.ndarray:
        """How often each training text is drawn. Where few are marked, they come often enough to teach."""
        weights = text_weights(self.facts.targets, self.train.labels)
        weights = weights * [example.weight for example in self.train_examples]
        if not supervised or self.train.marks is None:
            return weights
        marked = (self.train.marks[self.train.starts] >= 0).any(axis=1)
        factor = _MARKED_ODDS * weights[~marked].sum() / weights[marked].sum()
        return np.where(marked, max(factor, 1) * weights, weights)


def supervised(data: Dataset) -> Dataset:
    """The data with the training rows' human rationales, which only a run under --supervise sees."""

    def marks_of(name: str) -> np.ndarray:
        spans = (example.of_target(name).rationale for example in data.train_examples)
        each = zip(spans, data.train.lengths, strict=True)
        return np.concatenate([np.full(n, -1) if own is None else mask_of(own, n) for own, n in each])

    marks = np.stack([marks_of(target.name).astype(np.int8) for target in data.facts.targets], axis=1)
    count = sum(example.is_marked for example in data.train_examples)
    log.info("Supervised by the rationales of %d of the %d training rows.", count, len(data.train))
    facts = replace(data.facts, marks_hash=hashlib.sha256(marks.tobytes()).hexdigest())
    return replace(data, facts=facts, train=replace(data.train, marks=marks))


def marks_digest(corpus: Corpus) -> str:
    marks = [(each.rationale, each.rationales) for each in corpus.train]
    return hashlib.sha256(ascii(marks).encode()).hexdigest()


def some_dev(corpus: Corpus, most: int) -> list[Document]:
    """A fixed sample of `most` dev rows, and up to a tenth more for a column that is mostly blank."""
    dev, order = corpus.dev, np.random.default_rng(0).permutation(len(corpus.dev)).tolist()
    kept = {*order[:most]}
    for name, *_ in corpus.targets:
        kept.update(islice((row for row in order if dev[row].label_of(name)), 1 + most // 10))
    return [dev[row] for row in sorted(kept)]


def encoded(corpus: Corpus, vocabulary: Vocabulary, config: TextSettings, vectors_hash: str) -> Dataset:
    examples, limit, vectors = corpus.train, config.max_length, vocabulary.vectors
    names = sorted({example.environment or "" for example in examples})
    environments, facts = {name: index for index, name in enumerate(names)}, facts_of(corpus, vectors_hash)
    sizes = facts.sizes._replace(
        environments=len(names),
        vector_size=config.embedding_size if vectors is None else vectors.shape[1],
        learned_words=len(vocabulary) if vectors is None else 0,
    )
    if cut := sum(len(example.tokens) > limit for example in examples):
        texts = f"{cut} of {counted(len(examples), 'training text')} {agreeing(cut, 'is', 'are')}"
        log.info("%s cut at --max_length=%d.", texts, limit)
    places = [environments[example.environment or ""] for example in examples]
    train = EncodedTexts.encode(examples, vocabulary, labels_of(examples, corpus.targets), places, limit)
    train = train.with_queries(examples, vocabulary) if corpus.paired else train
    dev = some_dev(corpus, config.dev_examples)
    return Dataset(replace(facts, sizes=sizes), vocabulary, train, examples, dev, limit)
