"""What a record says beside its rationale, where the label comes from the whole text."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from agr_jax.inference.decoders import Selections
from agr_jax.inference.protocol import Documents
from agr_jax.inference.removals import Removal, flips
from agr_jax.inference.spans import main_against, shapes_of
from agr_jax.inference.sufficient import margins

if TYPE_CHECKING:
    from agr_jax.inference.explainer import Explainer


class Flip(NamedTuple):
    mask: np.ndarray  # [T], the tokens to remove
    choice: int  # the class without them


class Findings(NamedTuple):
    """For one text and one target."""

    evidence: np.ndarray  # [T]
    against: np.ndarray  # [T] bool
    alone: np.ndarray  # [C] probabilities from the rationale
    without: np.ndarray  # [C] and from all the rest
    flip: Flip | None


def findings_of(
    explainer: "Explainer", documents: Documents, targets: np.ndarray, whole: np.ndarray, found: Selections
) -> list[Findings]:
    """`whole` are the [N, C] logits of the whole texts."""
    calibration, at = explainer.calibration, (documents.folds, targets)
    logits_of = partial(explainer.logits_for, documents, targets)
    shifts = calibration.shifts_for(*at, whole.shape[-1])
    rest = logits_of(np.arange(len(targets)), [~mask for mask in found.masks])

    verdicts = (whole + shifts).argmax(axis=1)

    def choice(row: int, removal: Removal) -> int:
        return int(np.argmax(removal.logits + shifts[row]))

    changing: list[Removal | None] = [None] * len(targets)
    if explainer.finds_flips:
        leads = calibration.scales[at] * margins(whole + shifts, verdicts)
        # For a class that was not predicted, it is the evidence against that stands in its way.
        signs = np.where(explainer.explained_classes(verdicts) == verdicts, 1, -1)
        support = [sign * own for sign, own in zip(signs, found.evidence, strict=True)]
        seen = [
            [*own, last] for own, last in zip(found.removals, map(Removal, found.masks, rest), strict=True)
        ]
        changing = flips(
            logits_of, lambda row, each: choice(row, each) != verdicts[row], leads, support, seen
        )
    flipped = [each and Flip(each.mask, choice(row, each)) for row, each in enumerate(changing)]
    shapes = map(documents.prepared(shapes_of).__getitem__, documents.rows)
    against = map(main_against, found.evidence, found.masks, shapes)
    alone, without = (calibration.probabilities(each, *at) for each in (found.logits, rest))
    return [*map(Findings, found.evidence, against, alone, without, flipped)]
