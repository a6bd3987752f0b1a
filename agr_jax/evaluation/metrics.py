"""Scores of rationales, by the definitions of ERASER (DeYoung et al., 2020).

`masks` and `gold` hold one boolean array for each text. A ratio with nothing to divide by is 0.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agr_jax.core.masks import spans_of
from agr_jax.evaluation import bootstrap
from agr_jax.inference.protocol import Masks

_LEAST_IOU = 0.5  # A span matches a marked one from this intersection over union on, as in ERASER.


def _ratio(part: Any, whole: Any) -> Any:
    return np.divide(part, whole, out=np.zeros(np.shape(part)), where=np.asarray(whole) > 0)


def _mean(values: Any) -> float:
    return float(np.mean(values)) if len(values) else 0.0


def _f1(hits: Any, selected: Any, wanted: Any) -> Any:
    return _ratio(2 * hits, selected + wanted)


def token_counts(masks: Masks, gold: Masks) -> np.ndarray:
    """[N, 3]: the tokens of each text that are in both, selected, and marked."""
    counts = [[np.count_nonzero(m) for m in (a & b, a, b)] for a, b in zip(masks, gold, strict=True)]
    return np.array(counts, np.int64).reshape(-1, 3)


def token_scores(masks: Masks, gold: Masks) -> dict[str, float]:
    """Micro scores pool all tokens. Macro scores average the texts that have a token selected or marked."""
    counts = token_counts(masks, gold)

    def scores(hits: Any, selected: Any, wanted: Any) -> dict[str, Any]:
        precision, recall = _ratio(hits, selected), _ratio(hits, wanted)
        return {"precision": precision, "recall": recall, "f1": _f1(hits, selected, wanted)}

    micro, each = scores(*counts.sum(axis=0)), scores(*counts[counts.any(axis=1)].T)
    return {name: float(value) for name, value in micro.items()} | {
        f"macro_{name}": _mean(values) for name, values in each.items()
    }


def f1_interval(masks: Masks, gold: Masks) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of micro F1, over texts. The same input gives the same one."""
    return bootstrap.interval([token_counts(masks, gold)[:, None]])


def _span_counts(mask: np.ndarray, gold: np.ndarray) -> tuple[int, int, int]:
    """Selected spans that match a marked one, selected spans, and marked spans."""
    ours, theirs = spans_of(mask), spans_of(gold)
    hits = sum(
        any(min(end, b) - max(start, a) >= _LEAST_IOU * (max(end, b) - min(start, a)) for a, b in theirs)
        for start, end in ours
    )
    return hits, len(ours), len(theirs)


def iou_scores(masks: Masks, gold: Masks) -> dict[str, float]:
    """F1 over spans, where one counts if its intersection over union with a marked span is half or more."""
    counts = np.array([_span_counts(*pair) for pair in zip(masks, gold, strict=True)]).reshape(-1, 3)
    hits, selected, wanted = counts.T
    precision, recall = (_mean(hits[spans > 0] / spans[spans > 0]) for spans in (selected, wanted))
    return {
        "iou_f1": float(_f1(*counts.sum(axis=0))),
        "macro_iou_f1": float(_f1(precision * recall, precision, recall)),
    }


def ranking_scores(scores: Sequence[np.ndarray], gold: Masks) -> dict[str, float]:
    """Areas under each text's precision-recall curve, averaged over the texts that have a marked token.

    `auprc` joins the points by straight lines, as ERASER does, which flatters tied scores.
    `average_precision` takes steps.
    """
    from sklearn.metrics import auc, precision_recall_curve  # It takes a second to import.

    texts = zip(gold, scores, strict=True)
    curves = [precision_recall_curve(marks, values)[:2] for marks, values in texts if marks.any()]
    return {
        "auprc": _mean([auc(recall, precision) for precision, recall in curves]),
        "average_precision": _mean([-np.diff(recall) @ precision[:-1] for precision, recall in curves]),
    }


def faithfulness(full: np.ndarray, rationale: np.ndarray, rest: np.ndarray) -> dict[str, float]:
    """From one classifier's [N, C] probabilities for the text, the rationale alone and the text without it.

    Each is the mean fall in the probability of the class that it gives to the whole text.
    """
    chosen = np.arange(len(full)), full.argmax(axis=1)
    return {
        "sufficiency": _mean((full - rationale)[chosen]),
        "comprehensiveness": _mean((full - rest)[chosen]),
    }
