"""Runs side by side: each score's spread over seeds, and a test of each difference."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.facts import Target, labels_of
from agr_jax.core.log import log
from agr_jax.data.labels import plain
from agr_jax.evaluation import bootstrap, metrics
from agr_jax.evaluation.bootstrap import Spread
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.results import Result

SCORES = ("accuracy", "label_f1", "sparsity", "f1")
_TESTED = ("accuracy", "label_f1", "f1")


class Scored(NamedTuple):
    seed: int
    tallies: Mapping[str, bootstrap.Tally]
    test_set: str  # a hash: only runs on the same texts, labels and marks can be paired


def _counts(explainer: Explainer, results: Sequence[Result], target: int) -> dict[str, np.ndarray]:
    """[N, G, 3] for each score that the rows have the labels, the rationales or the marks for."""
    documents, (name, known, *_) = [result.document for result in results], explainer.targets[target]
    # A class that only another model has still counts, and this model gets its rows wrong.
    names = [*dict.fromkeys([*known, *filter(None, (each.label_of(name) for each in documents))])]
    labels, classes = labels_of(documents, [Target(name, names)]), np.arange(len(names))
    choices = np.array([result.choices[target] for result in results])
    wanted, guessed = labels == classes, (choices[:, None] == classes) & (labels >= 0)
    by_class = np.stack([wanted & guessed, guessed, wanted], axis=-1)
    found = {name: np.zeros((len(results), 1, 3), int) for name in ("sparsity", "f1")}
    for row, result in enumerate(results):
        if target in result.rationales:
            mask, gold = (own := result.of(target)).mask, own.gold
            found["sparsity"][row] = mask.sum(), len(mask), len(mask)  # The F1 of these counts is the share.
            found["f1"][row] = 0 if gold is None else metrics.token_counts([mask], [gold])
    found["accuracy"] = by_class.sum(axis=1, keepdims=True)
    found = {name: counts for name, counts in found.items() if counts.any()}
    if wanted.any():
        found["label_f1"] = by_class[:, 1:] if explainer.multi_label else by_class
    return found


def scored(explainer: Explainer, results: Sequence[Result]) -> Scored:
    """The figures of `agr evaluate`, text by text."""
    tallies: dict[str, list[np.ndarray]] = {}
    digest = hashlib.sha256()
    for target in explainer.read_targets:
        own = (result.document.of_target(explainer.targets[target].name) for result in results)
        rows = [(e.tokens, e.query, plain(e.label or ""), e.rationale) for e in own]
        digest.update(ascii(rows).encode())
        for score, counts in _counts(explainer, results, target).items():
            tallies.setdefault(score, []).append(counts)
    return Scored(explainer.history.config.seed if explainer.history else 0, tallies, digest.hexdigest())


def _summary(name: str, runs: Sequence[Scored]) -> dict[str, Any]:
    found: dict[str, Any] = {"name": name, "seeds": [run.seed for run in runs]}
    for score in (score for score in SCORES if all(score in run.tallies for run in runs)):
        values = [bootstrap.value(run.tallies[score]) for run in runs]
        found[score] = Spread.of(values)._asdict()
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
