"""Scores of one target's rationales: their size, and how well they match people's."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.masks import spans_of
from agr_jax.core.sentences import ends_and_words
from agr_jax.core.text.overlap import best_sentence, overlap
from agr_jax.evaluation import baselines, metrics
from agr_jax.inference.protocol import Masks
from agr_jax.inference.results import TargetResult


def _share(masks: Masks) -> float:
    tokens = np.concatenate(masks)
    return float(tokens.sum() / max(len(tokens), 1))


def nearest_to_query(document: Document) -> np.ndarray:
    """The mask of the sentence of most word overlap."""
    breaks, words = ends_and_words(document)
    return best_sentence(overlap(document.tokens, breaks, document.query_tokens)[1], breaks, words)


def _scored(predictions: Sequence[TargetResult]) -> list[TargetResult]:
    """The predictions to score: those with a human rationale, unless the verdict rests on no word."""
    return [each for each in predictions if each.document.rationale is not None and not each.no_evidence]


def of(predictions: Sequence[TargetResult]) -> dict[str, Any]:
    found = {
        "sparsity": _share([each.mask for each in predictions]),
        "spans_per_text": float(np.mean([len(spans_of(each.mask)) for each in predictions])),
    }
    if predictions[0].findings:
        found["no_evidence"] = sum(each.no_evidence for each in predictions)
    if not (marked := _scored(predictions)):
        return found
    masks, scores, gold = zip(*((each.mask, each.scores, each.gold) for each in marked), strict=True)
    low, high = metrics.f1_interval(masks, gold)
    found |= {"marked": len(marked), "human_sparsity": _share(gold), **metrics.token_scores(masks, gold)}
    found |= {"f1_low": low, "f1_high": high, **baselines.every(gold, _share(masks))}
    if marked[0].document.query is not None:
        found["f1_overlap"] = metrics.token_scores([nearest_to_query(x.document) for x in marked], gold)["f1"]
    return found | metrics.iou_scores(masks, gold) | metrics.ranking_scores(scores, gold)


def f1_by_class(predictions: Sequence[TargetResult]) -> dict[str, float]:
    """The token F1 of each class's marked rows."""
    marked = defaultdict(list)
    for each in _scored(predictions):
        if each.document.label is not None:
            marked[each.document.label].append((each.mask, each.gold))
    return {name: metrics.token_scores(*zip(*own, strict=True))["f1"] for name, own in marked.items()}
