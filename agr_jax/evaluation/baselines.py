"""What stands beside each F1: its ceiling at a sparsity, and the scores of random and of the first words."""

from collections.abc import Sequence

import numpy as np

from agr_jax.core.masks import spans_of
from agr_jax.evaluation import metrics
from agr_jax.inference.protocol import Masks


def _first_words(gold: Masks, sparsity: float) -> Masks:
    # Rounding the running sum keeps the overall share exact, however short the texts.
    counts = np.diff(np.round(np.cumsum([sparsity * len(mask) for mask in gold])), prepend=0)
    return [np.arange(len(mask)) < count for mask, count in zip(gold, counts, strict=True)]


def micro(gold: Masks, sparsity: float) -> dict[str, float]:
    """The three baselines of micro token F1. The random one is an expectation, not a draw."""
    budget, marked = sparsity * sum(map(len, gold)), sum(map(np.count_nonzero, gold))
    per_hit = 2 / (budget + marked) if marked else 0.0
    return {
        "f1_ceiling": float(per_hit * min(budget, marked)),
        "f1_random": float(per_hit * sparsity * marked),
        "f1_first_k": metrics.token_scores(_first_words(gold, sparsity), gold)["f1"],
    }


def _most_worth(items: Sequence[tuple[int, float]], budget: float) -> float:
    """The most worth that `budget` tokens buy of (tokens, worth) items, if the last may be split."""
    ordered = sorted(items, key=lambda item: item[0] / item[1])
    return float(np.interp(budget, *np.cumsum([(0, 0.0), *ordered], axis=0).T))


def _ceilings(gold: Masks, budget: float) -> dict[str, float]:
    """Upper bounds on the macro and span F1s: what `budget` tokens score if all go to marked ones."""
    texts = [spans for mask in gold if (spans := spans_of(mask))]
    sizes = [sum(end - start for start, end in spans) for spans in texts]
    # A text's F1 is 2h / (h + size) with h hits, so each hit is worth less than the one before.
    tokens = [(1, 2 * size / ((h + size) * (h + size + 1))) for size in sizes for h in range(size)]
    halves = [(-((start - end) // 2), len(spans)) for spans in texts for start, end in spans]
    recall = _most_worth([(cost, 1 / len(halves)) for cost, _ in halves], budget)
    macro_recall = _most_worth([(cost, 1 / (among * len(texts))) for cost, among in halves], budget)
    return {
        "macro_f1": _most_worth(tokens, budget) / max(len(texts), 1),
        "iou_f1": 2 * recall / (1 + recall),
        "macro_iou_f1": 2 * macro_recall / (1 + macro_recall),
    }


def every(gold: Masks, sparsity: float) -> dict[str, float]:
    """`micro`, and the same for macro and span F1, where random is one fixed draw."""
    first, random = _first_words(gold, sparsity), np.random.default_rng(0)
    ceilings = _ceilings(gold, sparsity * sum(map(len, gold)))
    scores = micro(gold, sparsity) | {f"{name}_ceiling": min(value, 1.0) for name, value in ceilings.items()}
    for baseline, masks in (("random", [random.permutation(mask) for mask in first]), ("first_k", first)):
        found = metrics.token_scores(masks, gold) | metrics.iou_scores(masks, gold)
        scores |= {f"{name}_{baseline}": found[name] for name in ceilings}
    return scores
