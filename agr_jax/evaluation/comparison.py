"""Runs side by side: each score's spread over seeds, and a test of each difference."""

import hashlib
import logging
import statistics
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from agr_jax.data.examples import Example, record_of
from agr_jax.evaluation import bootstrap, joint_scores, metrics
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.loaded import LoadedRun

log = logging.getLogger("agr_jax")

SCORES = ("accuracy", "label_f1", "sparsity", "f1")
_TESTED = ("accuracy", "label_f1", "f1")


class Scored(NamedTuple):
    seed: int
    tallies: Mapping[str, bootstrap.Tally]
    test_set: str  # a hash: only runs on the same texts, labels and marks can be paired


def _counts(run: LoadedRun, results: Sequence[Prediction]) -> dict[str, np.ndarray]:
    """[N, G, 3] for each score that the rows have the labels or the marks for."""
    labels = run.task.encode([each.record.example.label for each in results], run.facts.classes)
    classes = np.arange(len(run.facts.classes))
    wanted = labels[:, None] == classes
    guessed = (np.array([each.probabilities.argmax() for each in results])[:, None] == classes) & (
        labels >= 0
    )[:, None]
    by_class = np.stack([wanted & guessed, guessed, wanted], axis=-1)
    # A share is the F1 of counts whose predicted and wanted are the same.
    found = {"sparsity": np.array([[[each.mask.sum(), len(each.mask), len(each.mask)]] for each in results])}
    if wanted.any():
        found["accuracy"] = by_class.sum(axis=1, keepdims=True)
        found["label_f1"] = by_class[:, 1:] if run.facts.multi_label else by_class
    if any(each.gold is not None for each in results):
        pairs = [(each.mask[:0],) * 2 if each.gold is None else (each.mask, each.gold) for each in results]
        found["f1"] = metrics.token_counts(*zip(*pairs, strict=True))[:, None]
    return found


def _tallied(
    view: LoadedRun, examples: Sequence[Example], rows: Sequence[int], sparsity: float | None, calibrate: str
) -> dict[str, np.ndarray]:
    """Only `rows` are read. Any other that has a label is rightly said to lack it."""
    labelled = np.array([example.is_labelled for example in examples], np.int32)
    found = {"accuracy": np.tile(labelled[:, None, None], 3)} if labelled.any() else {}
    if view.facts.multi_label and labelled.any():
        found["label_f1"] = 0 * found["accuracy"]
    if own := [examples[row] for row in rows]:
        texts = view.encode(own, view.config.max_length)
        results = view.predictions(
            [*map(record_of, own)], texts, view.threshold(sparsity, calibrate, [texts])
        )
        for name, counts in _counts(view, results).items():
            found.setdefault(name, np.zeros((len(examples), *counts.shape[1:]), np.int32))[[*rows]] = counts
    return found


def scored(run: LoadedRun, examples: Sequence[Example], sparsity: float | None, calibrate: str) -> Scored:
    """The figures of `agr evaluate`, text by text."""
    tallies: dict[str, list[np.ndarray]] = {}
    digest = hashlib.sha256()
    each = (
        joint_scores.chosen(run, examples, sparsity, calibrate)
        if run.is_joint
        else [joint_scores.Chosen(run, range(len(examples)))]
    )
    for name, (view, rows, _) in zip(run.targets if run.is_joint else [""], each, strict=True):
        own = [example.of_target(name) for example in examples] if name else examples
        digest.update(ascii([(e.tokens, e.query, e.label, e.rationale) for e in own]).encode())
        for score, counts in _tallied(view, own, rows, sparsity, calibrate).items():
            tallies.setdefault(score, []).append(counts)
    return Scored(run.config.seed, tallies, digest.hexdigest())


def _summary(name: str, runs: Sequence[Scored]) -> dict[str, Any]:
    found: dict[str, Any] = {"name": name, "seeds": [run.seed for run in runs]}
    for score in (score for score in SCORES if all(score in run.tallies for run in runs)):
        values = [bootstrap.value(run.tallies[score]) for run in runs]
        spread = statistics.stdev(values) if values[1:] else None
        found[score] = {"mean": statistics.fmean(values), "sd": spread, "values": values}
    return found


def compared(entries: Mapping[str, Sequence[Scored]]) -> dict[str, Any]:
    """What `agr compare --format=json` prints. Each entry is the runs of one setting."""
    differences = []
    for first, second in combinations(entries, 2):
        runs = [*entries[first], *entries[second]]
        if len({run.test_set for run in runs}) > 1:
            log.warning("%s and %s have other test rows, so their difference is not tested.", first, second)
            continue
        for score in (score for score in _TESTED if score in runs[0].tallies):
            sides = ([run.tallies[score] for run in entries[name]] for name in (first, second))
            test = bootstrap.paired_test(*sides)
            differences.append({"first": first, "second": second, "score": score, **test._asdict()})
    return {"entries": [_summary(*entry) for entry in entries.items()], "differences": differences}
