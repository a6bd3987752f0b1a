"""Training a run or a sweep from Python, with no flags."""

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
from agr_jax.training.sweep.launch import Plan, require_success, sweep
from agr_jax.training.sweep.members import members_of


def _settings(config: Config, optimizer: Any, usage: str) -> Config:
    if not isinstance(config, Config):
        raise AgrError(f"The first argument is the settings: {usage}.")
    return config if optimizer is None else config.replace(optimizer=optimizer)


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
    config = _settings(config, optimizer, "train(Config(...), texts, labels, workdir=...)")
    lists = dev_texts, dev_labels, environments, rationales, queries, dev_queries, sample_weight
    corpus = None
    if texts is not None and labels is not None:
        labels = [*labels] if isinstance(labels, Iterator) else labels  # they are read twice
        corpus = corpus_from_lists(texts, labels, *lists, config.multi_label, config.keep_overlap)
        config = config.replace(label_types=types_of(labels_by_target(labels, corpus.multi_label)))
    elif any(given is not None for given in (texts, labels, *lists)):
        raise AgrError("Training on lists needs both texts and labels.")
    return trained(workdir, config, method, Loader(corpus, corrections=corrections))


def trained(
    workdir: str | os.PathLike[str], config: Config, method: Method | str | None, loader: Loader
) -> Rationalizer:
    if isinstance(method, str):
        config, method = config.replace(method=method), None
    named = config.given.get("method", "")
    return model_of(train_run(workdir, config, method, loader), method or (named if ":" in named else None))


def run_sweep(
    config: Config,
    *,
    workdir: str | os.PathLike[str],
    seeds: Iterable[int] = (0, 1, 2),
    grid: Mapping[str, Iterable[Any]] | None = None,
    method: Method | str | None = None,
    calibrate: str = "dev",
    workers: int | None = None,
    optimizer: Any = None,
) -> list[dict[str, Any]]:
    """Trains and scores each seed for each cell of a grid, as `agr sweep` does. The same call resumes.

    Args:
        config: the settings that all the runs share. It names the data.
        workdir: gets a run folder for each member, and summary.csv.
        seeds: in place of `config.seed`.
        grid: the values of some settings, or of the method's options: `{"sparsity": [0.1, 0.2]}`.
        method: a Method of your own, or its "package.module:NAME".
        calibrate: where the threshold is found for scoring: on the "dev" texts, or on the "input".
        workers: the most processes on a CPU. Default: one a core. A Method object trains in this process.
        optimizer: any `optax.GradientTransformation` for all the runs, as in `train`.

    Returns:
        The rows of summary.csv, one for each cell: its values, `runs`, and `NAME_mean` and `NAME_sd` for each
        score.

    Raises:
        AgrError: for a mistake, before any training; or at the end, if a run failed.
    """
    config = _settings(config, optimizer, "run_sweep(Config(...), workdir=...)")
    if isinstance(method, str):
        config, method = config.replace(method=method), None
    members = members_of(config, seeds, grid or {}, method)
    rows, failures = sweep(workdir, members, Plan(calibrate=calibrate, workers=workers))
    require_success(failures, len(members))
    return rows
