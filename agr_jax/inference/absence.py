"""Telling a verdict that rests on words from one that rests on the lack of any.

A class such as `neutral` or `other` is what a model says when nothing points elsewhere. Its best words are
then arbitrary, and showing them as reasons would mislead.
"""

import numpy as np

from agr_jax.inference.evidence import log_odds
from agr_jax.inference.removals import LogitsOf
from agr_jax.inference.sufficient import Begun


def without_absences(
    logits_of: LogitsOf, begun: Begun, whole: np.ndarray, shifts: np.ndarray, is_contrast: bool
) -> Begun:
    """Empties the rationale of each verdict that rests on absence of evidence.

    The empty text must get the verdict too. It must have over half of the log-odds that the whole text or its
    best words get. And the text must keep the verdict without those words.

    Args:
        whole: [N, C] logits of the whole texts.
        shifts: [N, C], added to logits before a verdict is taken.
        is_contrast: whether the user asked what tells the verdict from one other class.
    """
    masks, logits, rows, reads = [*begun.masks], begun.logits.copy(), begun.rows, begun.reads.copy()
    empty = logits_of(np.arange(len(masks)), [np.zeros_like(mask) for mask in masks])
    verdicts = (whole + shifts).argmax(axis=1)
    of_whole, of_best, of_empty = (log_odds(each + shifts, verdicts, None) for each in (whole, logits, empty))
    adds_little = (of_empty > 0) & (np.maximum(of_whole, of_best) < 2 * of_empty) & (not is_contrast)
    is_doubtful = ((empty + shifts).argmax(axis=1) == verdicts) & (adds_little | [not x.any() for x in masks])
    if not len(asked := rows[is_doubtful[rows]]):
        return begun
    rest = logits_of(asked, [~masks[row] for row in asked]) + shifts[asked]
    reads[asked] = np.maximum(reads[asked] - 1, 0)
    absences = asked[rest.argmax(axis=1) == verdicts[asked]]
    for row in absences:
        masks[row], logits[row] = np.zeros_like(masks[row]), empty[row]
    return Begun(masks, logits, np.setdiff1d(rows, absences), reads)
