"""What a record says beside its rationale, where the label comes from the whole text."""

from functools import partial
from typing import NamedTuple

import numpy as np

from agr_jax.inference.decoders import Selections
from agr_jax.inference.evidence import log_odds
from agr_jax.inference.protocol import Documents
from agr_jax.inference.reader import Reader
from agr_jax.inference.removals import Removal, flips, tried
from agr_jax.inference.spans import main_against, shapes_of
from agr_jax.inference.sufficient import margins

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


def _against(
    reader: Reader,
    documents: Documents,
    targets: np.ndarray,
    whole: np.ndarray,
    found: Selections,
    classes: np.ndarray,
    is_wanted: np.ndarray,
) -> list[np.ndarray]:
    """The mask of each text's spans against its class. A span counts only if the class gains without it."""
    shapes, masks = documents.prepared(shapes_of), [np.zeros_like(mask) for mask in found.masks]
    spans = [
        (row, span)
        for row in np.flatnonzero(is_wanted).tolist()
        for span in main_against(found.evidence[row], found.masks[row], shapes[documents.rows[row]])
    ]
    known = {
        (row, each.mask.tobytes()): each.logits for row, own in enumerate(found.removals) for each in own
    }
    # Under a Budget no calls are left, and the evidence is already measured, so nothing new is checked.
    new = [] if reader.budget else [(row, span) for row, span in spans if (row, span.tobytes()) not in known]
    for row, own in enumerate(tried(partial(reader.logits_for, documents, targets), len(masks), new)):
        known |= {(row, each.mask.tobytes()): each.logits for each in own}
    for row, span in spans:
        # A label alone cannot show a gain for the class that the text already has.
        if (logits := known.get((row, span.tobytes()))) is not None and reader.gives != "labels":
            scale = reader.calibration.scales[documents.folds[row], targets[row]]
            before, after = log_odds(
                scale * np.stack([whole[row], logits]), classes[[row, row]], reader.versus
            )
            if after <= before:
                continue
        masks[row] |= span
    return masks


def findings_of(
    reader: Reader, documents: Documents, targets: np.ndarray, whole: np.ndarray, found: Selections
) -> list[Findings]:
    """`whole` are the [N, C] logits of the whole texts."""
    calibration, at = reader.calibration, (documents.folds, targets)
    logits_of = partial(reader.logits_for, documents, targets)
    shifts = calibration.shifts_for(*at, whole.shape[-1])
    rest = logits_of(np.arange(len(targets)), [~mask for mask in found.masks])

    verdicts = (whole + shifts).argmax(axis=1)

    def choice(row: int, removal: Removal) -> int:
        return int(np.argmax(removal.logits + shifts[row]))

    changing: list[Removal | None] = [None] * len(targets)
    if reader.finds_flips:
        leads = calibration.scales[at] * margins(whole + shifts, verdicts)
        if reader.gives == "labels":
            leads = np.full(len(leads), _LEAD_OF_A_LABEL)
        if reader.budget:  # No evidence reaches an endless lead, so no flip is tried without a call for it.
            leads[~reader.budget.shares(documents).is_enough] = np.inf
        # If another class is explained, the evidence against it is what supports the verdict.
        signs = np.where(reader.explained_classes(verdicts) == verdicts, 1, -1)
        support = [sign * own for sign, own in zip(signs, found.evidence, strict=True)]
        seen = [
            [*own, last] for own, last in zip(found.removals, map(Removal, found.masks, rest), strict=True)
        ]
        changing = flips(
            logits_of, lambda row, each: choice(row, each) != verdicts[row], leads, support, seen
        )
    # A verdict with an empty rationale shows no flip and no evidence against either.
    has_reasons = (reader.explained_classes(verdicts) != verdicts) | [mask.any() for mask in found.masks]
    flipped = [
        LabelChange(each.mask, choice(row, each)) if each and has_reasons[row] else None
        for row, each in enumerate(changing)
    ]
    against = _against(
        reader, documents, targets, whole, found, reader.explained_classes(verdicts), has_reasons
    )
    alone, without = (calibration.probabilities(each, *at) for each in (found.logits, rest))
    return [*map(Findings, found.evidence, against, alone, without, flipped)]
