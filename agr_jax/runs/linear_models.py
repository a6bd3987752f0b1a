"""Fitting a run's n-grams and its TF-IDF baseline, once for all the runs that share their data."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from agr_jax.data.examples import Example
from agr_jax.linear.ngrams import Ngrams
from agr_jax.linear.tfidf import Tfidf
from agr_jax.runs.saved_run import SavedRun
from agr_jax.store.array_file import ArrayFile
from agr_jax.tasks.several import best_shifts
from agr_jax.training import devices
from agr_jax.training.dataset import Dataset

_fitted: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()  # by training texts


def ensure(file: ArrayFile, run: SavedRun, fit: Callable[[], Any], variant: object = None) -> None:
    """`variant` is whatever the model depends on besides the data."""
    if not file.exists():
        models = _fitted.setdefault(run.data.train, {})
        if (key := (file.path.name, variant)) not in models:
            models[key] = fit()
        file.write(models[key])


def _tfidf(data: Dataset, read: Callable[[Example], Sequence[str]]) -> Tfidf:
    """The labels of multi-label data get thresholds from dev, as ours do."""
    model = Tfidf.fit(map(read, data.train_examples), data.train.labels, data.facts.multi_label)
    if data.facts.multi_label:
        logits = model.logits(map(read, data.dev_examples))
        model.bias[1::2] += best_shifts(logits[:, 1::2] - logits[:, ::2], data.dev.labels)
    return model


def attach_linear_models(run: SavedRun) -> None:
    """Only the host that evaluates needs them. A finished folder of format 1 is left as it is."""
    data, sizes, folder = run.data, run.data.facts.sizes, run.folder
    with devices.all_hosts_or_none():
        if devices.is_writer() and folder.format_version() > 1:
            ensure(folder.baseline, run, lambda: _tfidf(data, lambda e: e.query_tokens + e.tokens))
            if sizes.paired:
                ensure(folder.query_baseline, run, lambda: _tfidf(data, lambda e: e.query_tokens))
            if run.config.decode == "sufficient":
                ensure(
                    folder.ngrams, run, lambda: Ngrams.fit(data.train, sum(sizes.targets) or sizes.classes)
                )
                run.ngrams = Ngrams(**folder.ngrams.read())
