"""Signed evidence: what each token adds to a label's log-odds. It is Eq. 5, with all other tokens as Z."""

import numpy as np

from agr_jax.inference.calibration import log_softmax
from agr_jax.inference.protocol import Documents, Scorer

_MOST_BLOCKS = 128  # A text of more tokens is hidden a block at a time, in this many blocks.


def _rivals(count: int, classes: np.ndarray, versus: int | None) -> np.ndarray:
    every = np.arange(count)
    return np.where(
        (classes == versus)[:, None] | (versus is None), every != classes[:, None], every == versus
    )


def log_odds(logits: np.ndarray, classes: np.ndarray, versus: int | None) -> np.ndarray:
    """[N]: of each row's class, against all the rest or against `versus` alone."""
    rivals = np.where(_rivals(logits.shape[1], classes, versus), logits, -np.inf)
    return logits[np.arange(len(classes)), classes] - np.logaddexp.reduce(rivals, axis=1)


def log_odds_directions(logits: np.ndarray, classes: np.ndarray, versus: int | None) -> np.ndarray:
    """[N, C]: the gradient of `log_odds`."""
    rivals = np.where(_rivals(logits.shape[1], classes, versus), logits, -np.inf)
    return (np.arange(logits.shape[1]) == classes[:, None]) - np.exp(log_softmax(rivals))


def evidence_of(
    scorer: Scorer, documents: Documents, targets: np.ndarray, directions: np.ndarray
) -> list[np.ndarray]:
    """Each token's evidence: a `Weigher`'s own estimate, or else from hiding each token in turn."""
    if hasattr(scorer, "evidence"):
        return [*scorer.evidence(documents, targets, directions)]
    found = []
    for row, (document, target) in enumerate(zip(documents, targets, strict=True)):
        length = len(document.tokens)
        count = min(length, _MOST_BLOCKS)
        blocks = np.arange(length) * count // max(length, 1)
        masks = [blocks != hidden for hidden in range(-1, count)]  # the first shows everything
        logits = np.asarray(scorer(documents.take(np.full(len(masks), row)), masks))[:, target]
        used = np.flatnonzero(directions[row])
        leads = logits[:, used] @ directions[row, used]
        found.append((leads[0] - leads[1:])[blocks] / np.bincount(blocks)[blocks])
    return found
