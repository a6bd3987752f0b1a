"""Writes the `--results` file of ERASER's scorer, with a line for each text and target."""

import json
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, TextIO

from agr_jax.core.documents import Document
from agr_jax.core.masks import spans_of
from agr_jax.evaluation import erasure
from agr_jax.inference.results import Result, TargetResult


def _by_document(result: TargetResult, name: str) -> Iterator[dict[str, Any]]:
    documents = (*(result.document.parts or [(name, 0)]), ("", len(result.mask)))
    for (document, first), (_, last) in pairwise(documents):
        spans = spans_of(result.mask[first:last])
        yield {
            "docid": document,
            "hard_rationale_predictions": [{"start_token": start, "end_token": end} for start, end in spans],
            "soft_rationale_predictions": result.scores[first:last].tolist(),
        }


def _verdict(result: TargetResult) -> dict[str, Any]:
    if result.probability is None:
        return {"classification": result.label}
    scores = dict(zip(result.classes, result.probabilities.tolist(), strict=True))
    return {"classification": result.label, "classification_scores": scores}


def _erased(found: erasure.Erasure) -> dict[str, Any]:
    """The probabilities without the rationale and from it alone, and the same at each threshold."""
    classes = found.result.classes
    of_rationale, *curve = (
        {
            "comprehensiveness_classification_scores": dict(zip(classes, without, strict=True)),
            "sufficiency_classification_scores": dict(zip(classes, alone, strict=True)),
        }
        for alone, without in zip(found.alone.tolist(), found.without.tolist(), strict=True)
    )
    points = [{"threshold": x / 100, **point} for x, point in zip(erasure.PERCENTS, curve, strict=False)]
    return of_rationale | ({"thresholded_scores": points} if points else {})


def _write(out: TextIO, name: str, target: str, rationales: list[Any], verdict: dict[str, Any]) -> None:
    line = {"annotation_id": f"{name}/{target}" if target else name, "rationales": rationales}
    out.write(json.dumps(line | verdict) + "\n")


def write_eraser(results: Iterable[Result], out: TextIO) -> None:
    for number, by_target in enumerate(erasure.of_each(results), 1):
        for target, found in by_target.items():
            own, name = found.result, found.result.document.id or str(number)
            erased = {} if own.probability is None else _erased(found)
            _write(out, name, target, [*_by_document(own, name)], _verdict(own) | erased)


def write_verdicts(rows: Iterable[tuple[int, Document, Result | None]], out: TextIO) -> None:
    """Writes no rationales. A row has the text's place from 0. Without a result, its line only names it."""
    for place, document, result in rows:
        each = {target: _verdict(own) for target, own in result.shown().items()} if result else {}
        for target, verdict in (each or {"": {}}).items():
            _write(out, document.id or str(place + 1), target, [], verdict)
