"""Telling a verdict that rests on words from one that rests on the lack of any.

A class such as `neutral` or `other` is what a model says when nothing points elsewhere. Its best words are
then arbitrary, and showing them as reasons would mislead.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agr_jax.inference.evidence import log_odds
from agr_jax.inference.protocol import Masks
from agr_jax.inference.removals import LogitsOf
from agr_jax.inference.sufficient import Begun, Order


class Absence(NamedTuple):
    """What the model says of some texts, and of no text at all."""

    whole: np.ndarray  # [N, C] logits of the whole texts
    empty: np.ndarray  # [N, C] logits with every token hidden
    shifts: np.ndarray  # [N, C], added to logits before a verdict is taken

    def _gets_verdict(self, logits: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        ours, theirs = ((each + self.shifts[rows]).argmax(axis=1) for each in (logits, self.whole[rows]))
        return ours == theirs  # type: ignore[no-any-return]

    def _emptied(
        self, masks: Masks, logits: np.ndarray, rows: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        masks, logits = [*masks], logits.copy()
        for row in rows:
            masks[row], logits[row] = np.zeros_like(masks[row]), self.empty[row]
        return masks, logits

    def before_growth(self, logits_of: LogitsOf, begun: Begun, is_contrast: bool) -> Begun:
        """Empties each rationale whose words add little, if its verdict also holds without those words.

        They add little if the empty text has over half of the log-odds that they or the whole text get. Under
        `is_contrast` the user asked what tells two classes apart, so even a little is shown.
        """
        verdicts = (self.whole + self.shifts).argmax(axis=1)
        of_whole, of_best, of_empty = (
            log_odds(each + self.shifts, verdicts, None) for each in (self.whole, begun.logits, self.empty)
        )
        adds_little = (of_empty > 0) & (np.maximum(of_whole, of_best) < 2 * of_empty) & (not is_contrast)
        is_doubtful = self._gets_verdict(self.empty) & (
            adds_little | [not mask.any() for mask in begun.masks]
        )
        if not len(asked := begun.rows[is_doubtful[begun.rows]]):
            return begun
        rows = asked[self._gets_verdict(logits_of(asked, [~begun.masks[row] for row in asked]), asked)]
        reads = np.maximum(begun.reads - np.isin(np.arange(len(verdicts)), asked), 0)
        return Begun(*self._emptied(begun.masks, begun.logits, rows), np.setdiff1d(begun.rows, rows), reads)

    def after_growth(
        self, masks: Masks, logits: np.ndarray, orders: Sequence[Order]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Empties a rationale that ran out of supporting words, if the empty text gets its verdict."""
        has_run_out = [(mask & ~order.may_show).any() for mask, order in zip(masks, orders, strict=True)]
        return self._emptied(masks, logits, np.flatnonzero(self._gets_verdict(self.empty) & has_run_out))
