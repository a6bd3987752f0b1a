"""Fitting what stays the same while a run's networks train, once for all the runs that share their data."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from agr_jax.core.cache import sha256
from agr_jax.core.progress import working
from agr_jax.inference.estimates import best_shift
from agr_jax.inference.fitting import row_weights
from agr_jax.models.players.ngrams import WordNgrams
from agr_jax.models.players.sections import Sections
from agr_jax.models.players.tfidf import Tfidf, TfidfScorer
from agr_jax.training import devices
from agr_jax.training.runs.judge import judge_weights
from agr_jax.training.runs.saved_run import SavedRun

# This caches what was fitted, by training set. It also keeps that set with its sections added, since a sweep
# stacks only runs that share one such object.
_made: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _once(run: SavedRun, key: Any, make: Callable[[], Any]) -> Any:
    made = _made.setdefault(run.data.train, {})
    if key not in made:
        made[key] = make()
    return made[key]


def _stored(run: SavedRun, name: str, activity: str, fit: Callable[[], Any]) -> dict[str, Any]:
    """The arrays in the folder's file of that name, which are fitted if there is none."""
    if (file := run.folder.arrays(name)).exists():
        return file.read()
    with working(activity):
        fitted = _once(run, (name, run.config.class_weight, run.config.section_steps), fit)
    arrays = {key: value for key, value in fitted._asdict().items() if value is not None}
    file.write(arrays)
    return arrays


def _row_weights(run: SavedRun) -> np.ndarray:
    return row_weights(run.data.train_examples, run.data.train.labels, bool(run.config.class_weight))


def _tfidf(run: SavedRun, reads_text: bool) -> Tfidf:
    """Fits the TF-IDF baseline. For multi-label data it gets thresholds from dev, as the model does."""
    data, dev = run.data, run.dev
    texts: Iterable[Sequence[str]] = (e.query_tokens + e.tokens * reads_text for e in data.train_examples)
    model = Tfidf.fit(texts, data.train.labels, _row_weights(run), data.facts.multi_label)
    if not data.facts.multi_label:
        return model
    logits = TfidfScorer(model, data.facts.targets, reads_text)(dev.documents, dev.documents.whole())
    shifts = [best_shift(*each) for each in dev.of_each_label(logits)]
    return model._replace(shifts=np.transpose(shifts))


def _linear_models(run: SavedRun) -> dict[str, Any]:
    sizes, found = run.data.facts.sizes, {}
    if not run.folder.description().is_bare:  # a finished folder of format 1 is left as it is
        for name in ("baseline", "query_baseline")[: 1 + sizes.paired]:
            found[name] = _stored(run, name, "Fitting TF-IDF", partial(_tfidf, run, name == "baseline"))
    if run.config.decode == "sufficient":
        classes = sum(sizes.targets) or sizes.classes
        fit = partial(WordNgrams.fit, run.data.train, classes, _row_weights(run))
        found["ngrams"] = _stored(run, "ngrams", "Fitting the n-grams", fit)
    return found


def _sections(run: SavedRun) -> dict[str, Any]:
    """The sections' arrays. One host fits them, and all read its file, since all train with them."""
    data, activity = run.data, "Finding which parts of the texts speak of which target"
    with devices.all_hosts_or_none():
        if devices.is_writer():
            fit = partial(
                Sections.fit, data.train, data.facts.targets, data.vocabulary, run.config.section_steps
            )
            with run.folder.writing():
                _stored(run, "sections", activity, fit)
    with devices.all_hosts_or_none():
        run.folder.fetch()
        return run.folder.arrays("sections").read()


def complete(run: SavedRun, share_judge: bool) -> None:
    """Gives a run its linear models, judge and sections. Only the host that evaluates gets the first two."""
    with devices.all_hosts_or_none():
        arrays = _linear_models(run) if devices.is_writer() else {}
    arrays["judge"] = judge_weights(run, share_judge)
    if run.config.competition:
        sections = arrays["sections"] = _sections(run)
        key = sha256(run.folder.arrays("sections").path)
        train = _once(run, key, lambda: Sections(**sections).with_log_odds(run.data.train))
        run.data = replace(run.data, train=train)
    run.parts = replace(run.parts, arrays={**run.parts.arrays, **arrays})
    with devices.all_hosts_or_none():
        if devices.is_writer() and not run.finished:
            run.dev.documents.prepared(run.parts.features)  # An unreadable text fails now, not later.
