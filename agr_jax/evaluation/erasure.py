"""ERASER's faithfulness: what a model itself makes of a text with some tokens alone, and without them.

`agr explain --format=eraser` writes these probabilities, and `agr evaluate` averages them.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from agr_jax.inference.protocol import Documents, Masks, batches
from agr_jax.inference.results import Result, TargetResult

PERCENTS = (1, 5, 10, 20, 50)  # ERASER's curves take these shares of a text's best tokens.
_BATCH_TEXTS = 500  # A batch ends at this many texts, so that memory stays flat.
_BATCH_TOKENS = 30_000  # It also ends at this many tokens.
_SAMPLE_SHARE = 0.25  # A sample has this share of the tokens, since reading all adds half to an evaluation.
_FEWEST_SAMPLE_TOKENS = 5_000  # It has at least this many, which take seconds at most.
_MOST_SAMPLE_TEXTS = 500  # It has at most this many texts, since more would hardly move a mean.


class Erasure(NamedTuple):
    """For one text and one target. The first view is the rationale, and the others follow PERCENTS."""

    result: TargetResult
    alone: np.ndarray  # [views, C] probabilities from the view's tokens
    without: np.ndarray  # [views, C] probabilities from all the other tokens


def _best(scores: np.ndarray, percent: int) -> np.ndarray:
    """The mask of the highest scores. The count is rounded up, and the earlier token wins a tie."""
    mask = np.zeros(len(scores), bool)
    mask[np.argsort(-scores, kind="stable")[: -(-percent * len(scores) // 100)]] = True
    return mask


def _targets(result: Result) -> dict[str, int]:
    """The targets that its record shows. An evaluation finds no rationale for one that the row lacks."""
    return {name: target for name, target in result.shown_targets().items() if target in result.rationales}


def _size(result: Result) -> int:
    return len(_targets(result)) * (len(result.document.tokens) + len(result.document.query_tokens))


def _load(result: Result) -> float:
    """Under a Budget nothing more is read, so a record that was paid for need not wait for others."""
    return np.inf if result.explainer.budget else _size(result)


def _erasures(asked: Sequence[tuple[Result, int]]) -> Iterator[Erasure]:
    if not asked:
        return
    reader, each = asked[0][0].explainer, [result.of(target) for result, target in asked]
    documents, targets = Documents([result.document for result, _ in asked]), [a for _, a in asked]

    def read(masks: Masks) -> np.ndarray:
        probabilities = reader.verdicts(documents, reader.logits(documents, masks))[1]
        return probabilities[np.arange(len(asked)), targets]

    if findings := [own.findings for own in each if own.findings]:
        alone, without = [np.array([x.alone for x in findings])], [np.array([x.without for x in findings])]
    else:  # The verdict itself came from the rationale alone.
        alone = [np.array([result.probabilities[target] for result, target in asked])]
        without = [read([~own.mask for own in each])]
    for percent in () if reader.budget else PERCENTS:  # The search may have spent all of a text's calls.
        masks = [_best(own.scores, percent) for own in each]
        alone.append(read(masks))
        without.append(read([~mask for mask in masks]))
    for own, *both in zip(each, np.stack(alone, 1), np.stack(without, 1), strict=True):
        yield Erasure(own, *(views[:, : len(own.classes)] for views in both))


def of_each(results: Iterable[Result]) -> Iterator[dict[str, Erasure]]:
    """For each result in order, the targets that its record shows, by name."""
    for batch in batches(results, _load, _BATCH_TEXTS, _BATCH_TOKENS):
        found = _erasures([(result, target) for result in batch for target in _targets(result).values()])
        yield from ({name: next(found) for name in _targets(result)} for result in batch)


def _sample(results: Sequence[Result]) -> Sequence[Result]:
    if results[0].explainer.budget:  # Nothing more is read, so all of them are free.
        return results
    shuffled = [results[row] for row in np.random.default_rng(0).permutation(len(results))]
    totals = np.cumsum([*map(_size, shuffled)])
    last = np.searchsorted(totals, max(_SAMPLE_SHARE * totals[-1], _FEWEST_SAMPLE_TOKENS))
    return shuffled[: min(last + 1, _MOST_SAMPLE_TEXTS)]


def scores(results: Sequence[Result], target: int | None = None) -> dict[str, Any]:
    """The means that ERASER's scorer gives, over a random sample. The same results give the same one.

    They are falls in a probability, so a model that gives none has no scores. `target` is the only one that
    counts, if it is given.
    """
    if target is not None:
        explained = (each for each in results if target in each.rationales)
        results = [each._replace(rationales={target: each.rationales[target]}) for each in explained]
    if not (shown := [*filter(_targets, results)]) or not shown[0].explainer.has_probabilities:
        return {}
    falls = [
        own.probabilities[own.choice] - np.array(both)[..., own.choice]
        for by_name in of_each(_sample(shown))
        for own, *both in by_name.values()
    ]
    found: dict[str, Any] = {"rationales": len(falls)}
    for name, means in zip(("sufficiency", "comprehensiveness"), np.mean(falls, axis=0), strict=True):
        found[name] = float(means[0])
        if len(means) > 1:
            found[f"{name}_aopc"] = float(means[1:].mean())
    return found


def pooled(each: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The `scores` of several targets together."""
    counts = [own["rationales"] for own in each]
    means = {key: float(np.average([own[key] for own in each], weights=counts)) for key in each[0]}
    return means | {"rationales": sum(counts)}
