"""What a record says beside its rationale, where the label comes from the whole text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agr_jax.inference.decoders import Selections
from agr_jax.inference.inquiry import MOST_REMOVED, Inquiry, Removal
from agr_jax.inference.protocol import Masks
from agr_jax.inference.spans import main_against
from agr_jax.inference.sufficient import margins

_FEW = 3  # A flip may remove this many tokens even from a short text.
_SHARE = 0.3  # Between that and MOST_REMOVED, a flip may remove this share of its text.
_HOPELESS = 1 / 2  # No flip is tried unless the removable evidence reaches this share of the verdict's lead.
_AMPLY = 1.25  # A try removes tokens until their evidence is this many times the verdict's lead.
_LEAD_OF_A_LABEL = 0.75  # The evidence for a label alone sums to 1, and a flip may have to remove nearly all.


class LabelChange(NamedTuple):
    mask: np.ndarray  # [T], the tokens to remove
    choice: int  # the class without them


class Findings(NamedTuple):
    """For one text and one target."""

    evidence: np.ndarray  # [T]
    against: np.ndarray  # [T] bool
    alone: np.ndarray  # [C] probabilities from the rationale
    without: np.ndarray  # [C] probabilities from the text without the rationale
    flip: LabelChange | None


def _most_removed(length: int) -> int:
    return min(max(_FEW, int(_SHARE * length)), MOST_REMOVED, length - 1)


def _smallest_flip(inquiry: Inquiry, row: int, removals: Sequence[Removal]) -> LabelChange | None:
    for mask, logits in sorted(removals, key=lambda each: np.count_nonzero(each.mask)):
        choice = int(np.argmax(logits + inquiry.shifts[row]))
        if choice != inquiry.verdicts[row] and mask.sum() <= _most_removed(len(mask)):
            return LabelChange(mask, choice)
    return None


def _flips(inquiry: Inquiry, masks: Masks, rest: np.ndarray) -> list[LabelChange | None]:
    """For each text, the smallest removal seen to change its verdict. It tries one new removal at most."""
    leads = inquiry.scales[:, 0] * margins(inquiry.whole + inquiry.shifts, inquiry.verdicts)
    if inquiry.reader.gives == "labels":
        leads[:] = _LEAD_OF_A_LABEL
    found, asked = [], []
    for row, evidence in enumerate(inquiry.evidence):
        seen = [*inquiry.removals[row], Removal(masks[row], rest[row])]
        known = _smallest_flip(inquiry, row, seen)
        found.append(known)
        # If another class is explained, the evidence against it is what supports the verdict.
        support = evidence if inquiry.classes[row] == inquiry.verdicts[row] else -evidence
        order = np.argsort(-support, kind="stable")
        most = min(known.mask.sum() - 1 if known else _most_removed(len(order)), np.sum(support > 0))
        least = 1 + any(each.mask.sum() == 1 and each.mask[order[0]] for each in seen)
        held = support[order[:most]].cumsum()
        # A flip that is known is worth another reading only if that is likely to cut it to a third.
        within, needed = (max(1, known.mask.sum() // 3), _AMPLY) if known else (most, _HOPELESS)
        if inquiry.calls.is_enough[row] and most >= least and held[:within][-1] >= needed * leads[row]:
            size = np.clip(1 + np.searchsorted(held, _AMPLY * leads[row]), least, most)
            asked.append((row, np.bincount(order[:size], minlength=len(order)) > 0))
    for (row, mask), logits in zip(asked, inquiry.without(asked), strict=True):
        found[row] = _smallest_flip(inquiry, row, [Removal(mask, logits)]) or found[row]
    return found


def _against(inquiry: Inquiry, masks: Masks, rows: Sequence[int]) -> list[np.ndarray]:
    """The mask of those rows' spans against their class. A span counts only if the class gains without it.

    That costs a reading, so a text that has one such span gets another only if it was read already.
    """
    spans = {row: main_against(inquiry.evidence[row], masks[row], inquiry.shapes[row]) for row in rows}
    known = {(row, mask.tobytes()): logits for row in rows for mask, logits in inquiry.removals[row]}
    found, leads = [np.zeros_like(mask) for mask in masks], inquiry.leads(inquiry.rows, inquiry.whole)
    is_bare = inquiry.reader.gives == "labels"  # A label alone cannot show that the text's own class gains.
    # Under a Budget no calls are left, and the evidence is already measured, so nothing new is checked.
    is_measured = bool(inquiry.reader.budget)
    for turn in range(max(map(len, spans.values()), default=0)):
        asked = [(row, own[turn]) for row, own in spans.items() if turn < len(own)]
        new = [(row, span) for row, span in asked if (row, span.tobytes()) not in known]
        new = [(row, span) for row, span in new if not (is_measured or found[row].any())]
        for (row, span), own in zip(new, inquiry.without(new), strict=True):
            known[row, span.tobytes()] = own
        for row, span in asked:
            if (logits := known.get((row, span.tobytes()))) is None:
                found[row] |= span & is_measured
            elif is_bare or inquiry.leads(np.array([row]), logits[None])[0] > leads[row]:
                found[row] |= span
    return found


def findings_of(inquiry: Inquiry, found: Selections) -> list[Findings]:
    reader, masks = inquiry.reader, found.masks
    rest = inquiry.logits(inquiry.rows, [~mask for mask in masks])
    # A verdict with an empty rationale shows no flip and no evidence against either.
    has_reasons = (inquiry.classes != inquiry.verdicts) | [mask.any() for mask in masks]
    flips = _flips(inquiry, masks, rest) if reader.finds_flips else [None] * len(masks)
    shown = [flip if is_shown else None for flip, is_shown in zip(flips, has_reasons, strict=True)]
    against = _against(inquiry, masks, np.flatnonzero(has_reasons).tolist())
    at = inquiry.documents.folds, inquiry.targets
    alone, without = (reader.calibration.probabilities(each, *at) for each in (found.logits, rest))
    return [*map(Findings, inquiry.evidence, against, alone, without, shown)]
