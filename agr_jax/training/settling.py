"""Completes the settings that were asked for with those that follow from the run's corpus."""

import numpy as np

from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import labels_of
from agr_jax.core.masks import mask_of
from agr_jax.data.corpus import Corpus
from agr_jax.methods.framework.method import Method
from agr_jax.nn import encoder_class
from agr_jax.training.for_data import completed
from agr_jax.training.for_targets import with_adjustment, with_competition, with_dev_size


def marked_share(corpus: Corpus, lengths: np.ndarray) -> float:
    marks = [
        mask_of(spans, length)
        for example, length in zip(corpus.train, lengths, strict=True)
        for target in corpus.targets
        if (spans := example.of_target(target.name).rationale) is not None
    ]
    if not any(map(np.any, marks)):
        raise AgrError(
            "--supervise needs human rationales, and no training row has one. "
            "Name their column with --rationale_column, or leave --supervise out."
        )
    return float(np.clip(np.concatenate(marks).mean().round(3), 0.001, 0.999))


def settled(config: Config, method: Method, corpus: Corpus) -> Config:
    """Returns the config with a value for every setting that was left to the data."""
    lengths = np.minimum([len(example.tokens) for example in corpus.train], config.max_length)
    config = with_dev_size(config, corpus)
    config = encoder_class(config).budgeted(config, method.token_budget, lengths, corpus.paired)
    if config.supervise:
        config = config.with_defaults({"sparsity": marked_share(corpus, lengths)})
    counts = []  # the rows of each class, if there is a single label
    if not corpus.targets[0].name:
        counts = np.bincount(labels_of(corpus.train, corpus.targets)[:, 0]).tolist()
    config = with_competition(with_adjustment(config, corpus), corpus, lengths)
    return completed(config, method, lengths, counts)
