"""Training from Python, with no flags."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agr_jax.api.label_types import labels_by_target, types_of
from agr_jax.api.model import Rationalizer, model_of
from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.methods.framework.method import Method
from agr_jax.training.runs.launch import train_run
from agr_jax.training.runs.loader import Loader


def train(
    config: Config,
    texts: Iterable[Any] | None = None,
    labels: Iterable[Any] | None = None,
    *,
    workdir: str | os.PathLike[str],
    dev_texts: Iterable[Any] | None = None,
    dev_labels: Iterable[Any] | None = None,
    environments: Iterable[Any] | None = None,
    rationales: Iterable[Any] | None = None,
    queries: Iterable[Any] | None = None,
    dev_queries: Iterable[Any] | None = None,
    sample_weight: Iterable[float] | None = None,
    corrections: Mapping[Any, Any] | None = None,
    method: Method | str | None = None,
    optimizer: Any = None,
) -> Rationalizer:
    """Trains a run, or resumes it, and returns the model. One that is finished is returned with a warning.

    Args:
        config: the settings. Without `texts`, it also names the data.
        texts: N strings, or N lists of tokens, in a list, a NumPy array or a Series.
        labels: N labels. Rows without one are skipped. For several targets, a DataFrame or a dictionary of
            columns; for multi-label data, a list of labels for each text.
        workdir: the run folder, which is made if need be.
        dev_texts: the texts that evaluations read. Default: a tenth of each class is held out.
        dev_labels: their labels.
        environments: N values, for INVRAT.
        rationales: N human rationales, as `model.evaluate` takes them. They are read only under `supervise`.
        queries: N second texts, which are always read and never selected.
        dev_queries: those of the dev texts.
        sample_weight: N numbers: how much each text counts. One of weight 0 is left out.
        corrections: the right label of each text that the model must get right. They replace training rows
            of the same text. For pairs, a key is `(text, query)`.
        method: a Method of your own, or its "package.module:NAME", in place of `config.method`.
        optimizer: any `optax.GradientTransformation`, in place of clipping and Adam at the config's rates.
            Each stage starts it anew. Pass it again to resume.

    Raises:
        AgrError: for bad data or settings, or a `workdir` that holds a run with others.
    """
    if not isinstance(config, Config):
        raise AgrError("The first argument is the settings: train(Config(...), texts, labels, workdir=...).")
    lists = dev_texts, dev_labels, environments, rationales, queries, dev_queries, sample_weight
    corpus = None
    if texts is not None and labels is not None:
        labels = [*labels] if isinstance(labels, Iterator) else labels  # they are read twice
        corpus = corpus_from_lists(texts, labels, *lists, config.multi_label, config.keep_overlap)
        config = config.replace(label_types=types_of(labels_by_target(labels, corpus.multi_label)))
    elif any(given is not None for given in (texts, labels, *lists)):
        raise AgrError("Training on lists needs both texts and labels.")
    config = config if optimizer is None else config.replace(optimizer=optimizer)
    return trained(workdir, config, method, Loader(corpus, corrections=corrections))


def trained(
    workdir: str | os.PathLike[str], config: Config, method: Method | str | None, loader: Loader
) -> Rationalizer:
    if isinstance(method, str):
        config, method = config.replace(method=method), None
    named = config.given.get("method", "")
    return model_of(train_run(workdir, config, method, loader), method or (named if ":" in named else None))
