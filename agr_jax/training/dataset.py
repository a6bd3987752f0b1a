"""A corpus made ready for training, and the settings that follow from it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from agr_jax.config import Config
from agr_jax.data.batching import Texts
from agr_jax.data.corpus import Corpus, DataSpec
from agr_jax.data.examples import Example
from agr_jax.data.vocabulary import Vocabulary
from agr_jax.errors import AgrError
from agr_jax.methods.base import Method
from agr_jax.store.folder import DataFacts
from agr_jax.types import Sizes

log = logging.getLogger("agr_jax")

_EPOCHS = 8
_FEWEST_STEPS = 300
_AGENT_TOKEN_BUDGET = 6_000_000
_TOKENS_A_BATCH = 4096
# Both shrink in step with texts shorter than _FULL_LENGTH, or selections would be all or nothing.
_SWITCH_COST, _SPAN_LENGTH, _FULL_LENGTH = 8.0, 24, 100


@dataclass(frozen=True, eq=False)
class Dataset:
    facts: DataFacts
    vocabulary: Vocabulary
    train: Texts
    dev: Texts


def data_spec(config: Config) -> DataSpec:
    return DataSpec(**{field.name: getattr(config, field.name) for field in fields(DataSpec)})


def with_method_defaults(config: Config, method: Method) -> Config:
    if config.steps and config.epochs:
        raise AgrError("--steps and --epochs both set the length of training. Give one of them.")
    config = config.with_defaults(method.ablations.get(config.ablation, {}))
    if config.preset == "paper":
        config = config.with_defaults(method.paper).with_defaults(_PUBLISHED_PROTOCOL)
    config = config.with_defaults(method.defaults)
    if config.vectors and not config.vectors.startswith("hf:"):
        config = config.replace(vectors=Path(config.vectors).expanduser().absolute())
    return config.with_defaults({"max_length": 1024 if config.dataset == "movies" else 256})


# What the published code of this family has in common: none of our additions.
_PUBLISHED_PROTOCOL = {
    "warm_start": False,
    "averaging": 0.0,
    "switch_cost": 0.0,
    "centring": 0.0,
    "agent_hiding": 0.0,
    "batch_size": 128,
}


def with_data_defaults(config: Config, method: Method, train: Texts) -> Config:
    """A few passes over the data, within a budget of tokens that keeps a run to minutes on a CPU."""
    length = float(train.lengths.mean())
    batch_size, scale = config.batch_size or suited_batch_size(train), min(1, length / _FULL_LENGTH)

    def steps_within(tokens: int, batch_size: int) -> int:
        wanted = max(_FEWEST_STEPS, _EPOCHS * len(train) / batch_size)
        return 50 * math.ceil(min(wanted, tokens / (length * batch_size)) / 50)

    steps = config.steps or (
        math.ceil(config.epochs * len(train) / batch_size)
        if config.epochs
        else steps_within(method.token_budget, batch_size)
    )
    return config.with_defaults(
        {
            "batch_size": batch_size,
            "steps": steps,
            "schedule_steps": steps,
            "agent_steps": steps_within(_AGENT_TOKEN_BUDGET, suited_batch_size(train)),
            "switch_cost": round(_SWITCH_COST * scale, 2),
            "span_length": math.ceil(_SPAN_LENGTH * scale),
        }
    )


def suited_batch_size(train: Texts) -> int:
    return int(np.clip(2 ** round(math.log2(_TOKENS_A_BATCH / train.lengths.mean())), 16, 64))


def encoded(corpus: Corpus, vocabulary: Vocabulary, config: Config, vectors_hash: str) -> Dataset:
    classes = {label: index for index, label in enumerate(corpus.classes)}
    names = sorted({example.environment or "" for example in corpus.train})
    environments = {name: index for index, name in enumerate(names)}

    def texts(examples: Sequence[Example]) -> Texts:
        return Texts.encode(
            (example.tokens for example in examples),
            vocabulary,
            [classes[str(example.label)] for example in examples],
            [environments.get(example.environment or "", 0) for example in examples],
            config.max_length,
        )

    if cut := sum(len(example.tokens) > config.max_length for example in corpus.train):
        log.info(
            "%d of %d training texts are cut at --max_length=%d.", cut, len(corpus.train), config.max_length
        )
    train = texts(corpus.train)
    kept = np.sort(np.random.default_rng(0).permutation(len(corpus.dev))[: config.dev_examples])
    if vocabulary.vectors is None:
        sizes = Sizes(len(classes), len(names), config.embedding_size, len(vocabulary))
    else:
        sizes = Sizes(len(classes), len(names), vocabulary.vectors.shape[1], 0)
    counts = np.bincount(train.labels, minlength=len(classes)).tolist()
    facts = DataFacts(
        corpus.name,
        corpus.synthetic,
        [*classes],
        counts,
        sizes,
        corpus.fingerprint,
        vectors_hash,
        corpus.sources,
    )
    return Dataset(facts, vocabulary, train, texts([corpus.dev[row] for row in kept]))
