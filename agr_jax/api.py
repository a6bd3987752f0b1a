"""Training from Python, with no flags."""

import os
from collections.abc import Iterable
from typing import Any

from agr_jax.config import Config
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.errors import AgrError
from agr_jax.inference import Rationalizer, load
from agr_jax.methods.base import Method
from agr_jax.training.launch import Loader, train_run


def train(
    config: Config,
    texts: Iterable[Any] | None = None,
    labels: Iterable[Any] | None = None,
    *,
    workdir: str | os.PathLike[str],
    dev_texts: Iterable[Any] | None = None,
    dev_labels: Iterable[Any] | None = None,
    environments: Iterable[Any] | None = None,
    method: Method | None = None,
) -> Rationalizer:
    """Trains a run in `workdir`, or resumes it, and returns the model.

    The data is `texts` (strings or lists of tokens) with their `labels`, or else what the config names.
    `method` is a method of your own, in place of `config.method`.
    """
    if not isinstance(config, Config):
        raise AgrError("The first argument is the settings: train(Config(...), texts, labels, workdir=...).")
    corpus = None
    if texts is not None and labels is not None:
        corpus = corpus_from_lists(texts, labels, dev_texts, dev_labels, environments)
    elif any(given is not None for given in (texts, labels, dev_texts, dev_labels, environments)):
        raise AgrError("Training on lists needs both texts and labels.")
    if method:
        config = config.with_defaults({"method": method.name})
    train_run(workdir, config, method, Loader(corpus))
    return load(workdir, method=method)
