"""Fitting what stays the same while a run's networks train, once for all the runs that share their data."""

import hashlib
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from agr_jax.config import Config
from agr_jax.core.arrays import Params
from agr_jax.core.cache import cache_dir, sha256
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.progress import working
from agr_jax.inference.estimates import best_shift
from agr_jax.inference.fitting import row_weights
from agr_jax.methods.agent import JUDGE
from agr_jax.models.players.ngrams import WordNgrams
from agr_jax.models.players.sections import Sections
from agr_jax.models.players.tfidf import Tfidf, TfidfScorer
from agr_jax.models.players.trained import judge_config
from agr_jax.store import upgrade
from agr_jax.store.folder import RunFolder
from agr_jax.training import devices
from agr_jax.training.for_data import completed, suited_batch_size
from agr_jax.training.loop import train_together
from agr_jax.training.runs.saved_run import SavedRun

_RECIPE = 1  # Raise this when the judge's training changes, so that cached judges are not used.
_STEPS_FOR_EACH = 8  # Beside a pretrained encoder, the judge takes at most this many times --agent_steps.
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
    texts = (each.query_tokens + each.tokens * reads_text for each in data.train_examples)
    model = Tfidf.fit(texts, data.train.labels, _row_weights(run), data.facts.multi_label)
    if not data.facts.multi_label:
        return model
    logits = TfidfScorer(model, data.facts.targets, reads_text)(dev.documents, dev.documents.whole())
    shifts = [best_shift(*each) for each in dev.of_each_label(logits)]
    return model._replace(shifts=np.transpose(shifts))


def _linear_models(run: SavedRun) -> dict[str, Any]:
    sizes, found = run.facts.sizes, {}
    for name in upgrade.baselines(run.folder.description().version, sizes.paired):
        found[name] = _stored(run, name, "Fitting TF-IDF", partial(_tfidf, run, name == "baseline"))
    if run.config.decode == "sufficient":
        classes = sum(sizes.targets) or sizes.classes
        fit = partial(WordNgrams.fit, run.data.train, classes, _row_weights(run))
        found["ngrams"] = _stored(run, "ngrams", "Fitting the n-grams", fit)
    return found


def _cached_folder(run: SavedRun, config: Config) -> Path | None:
    """The judge's cache folder, or None if that cannot be written or may differ between hosts."""
    data = run.data
    sizes = data.facts.sizes._replace(sparsities=())
    key = _RECIPE, data.facts.fingerprint, data.vocabulary.fingerprint, sizes, run.config.max_length
    digest = hashlib.sha256(repr((*key, config.agent_steps, config.hidden_size)).encode()).hexdigest()
    path = cache_dir() / "judges" / digest[:32]
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        return None
    return path if jax.process_count() == 1 else None


def _opened_judge(folder: RunFolder, config: Config, run: SavedRun) -> SavedRun:
    data = run.data.starting_from(None, config)
    try:
        return SavedRun(folder, config, JUDGE, data)
    except AgrError:
        if jax.process_count() > 1:
            raise
    log.warning("The judge in %s is damaged, so it is trained again.", folder.path)
    shutil.rmtree(folder.checkpoints.directory)
    return SavedRun(folder, config, JUDGE, data)


def _trained_judge(folder: RunFolder, config: Config, run: SavedRun) -> Params:
    with folder.writing(), ExitStack() as stack:
        with devices.all_hosts_or_none():
            if devices.is_writer():
                stack.enter_context(folder.locked(wait=True))
            judge = _opened_judge(folder, config, run)
        if not judge.finished:
            log.info("Training the judge, once for all runs on this data.")
            train_together([judge])
    if judge.error:
        raise judge.error
    return judge.weights()


def _judge(run: SavedRun, shared: bool) -> Params:
    """The judge's weights, which are kept in the run's folder. A host that does not evaluate may get none.

    A new judge is a run of its own, so it is locked and resumes like any other. It trains in the cache folder
    if it is `shared` with other runs, and otherwise in the run's.
    """
    batch_size = devices.fitting_batch_size(suited_batch_size(run.data.train.lengths))
    config = judge_config(run.config).replace(batch_size=batch_size, eval_every=run.config.eval_every)
    if run.data.start:  # A pretrained agent's --agent_steps are far too few for the judge, which is a GRU.
        plain = Config(decode=run.config.decode, vectors=run.config.vectors)
        usual = completed(plain, JUDGE, run.data.train.lengths)
        config = config.replace(agent_steps=min(usual.agent_steps, _STEPS_FOR_EACH * run.config.agent_steps))
    params, file, own_folder = None, run.folder.arrays("judge"), run.folder.path / ".judge"
    if not devices.on_any_host(devices.is_writer() and file.exists()):
        path = (shared and _cached_folder(run, config)) or own_folder
        params = _trained_judge(RunFolder(path), config, run)
    with devices.all_hosts_or_none():
        if params and devices.is_writer():
            file.write(params)
            shutil.rmtree(own_folder, ignore_errors=True)
        return params or (file.read() if devices.is_writer() else {})


def _sections(run: SavedRun) -> dict[str, Any]:
    """The sections' arrays. One host fits them, and all read its file, since all train with them."""
    data, activity = run.data, "Finding which parts of the texts speak of which target"
    fit = partial(Sections.fit, data.train, data.facts.targets, data.vocabulary, run.config.section_steps)
    with devices.all_hosts_or_none():
        if devices.is_writer():
            with run.folder.writing():
                _stored(run, "sections", activity, fit)
    with devices.all_hosts_or_none():
        run.folder.fetch()
        return run.folder.arrays("sections").read()


def complete(run: SavedRun, share_judge: bool) -> None:
    """Gives a run its linear models, judge and sections. Only the host that evaluates gets the first two."""
    with devices.all_hosts_or_none():
        arrays = _linear_models(run) if devices.is_writer() else {}
    arrays["judge"] = _judge(run, share_judge)
    if run.config.competition:
        sections = arrays["sections"] = _sections(run)
        key = sha256(run.folder.arrays("sections").path)
        train = _once(run, key, lambda: Sections(**sections).with_log_odds(run.data.train))
        run.data = replace(run.data, train=train)
    run.parts = replace(run.parts, arrays={**run.parts.arrays, **arrays})
    with devices.all_hosts_or_none():
        if devices.is_writer() and not run.finished:
            run.dev.documents.prepared(run.parts.features)  # An unreadable text fails now, not later.
