"""Reading texts without a few of their tokens: to check the evidence, and to find what changes a verdict."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.protocol import Masks

LogitsOf = Callable[[np.ndarray, Masks], np.ndarray]  # from some rows and a mask for each, to [rows, C]

CHECKED = 2  # This many of a text's strongest tokens are really removed, since estimates err most on them.
_FEW = 3  # A flip may remove this many tokens even from a short text.
MOST_REMOVED = 24  # A flip never removes more tokens than this.
_SHARE = 0.3  # Between those two limits, a flip may remove this share of its text.
_HOPELESS = 1 / 2  # No flip is tried unless the removable evidence reaches this share of the verdict's lead.
_AMPLY = 1.25  # A try removes tokens until their evidence is this many times the verdict's lead.


class Removal(NamedTuple):
    mask: np.ndarray  # [T], the tokens that were removed
    logits: np.ndarray  # [C] without them


def _mask(length: int, places: Sequence[int] | np.ndarray) -> np.ndarray:
    mask = np.zeros(length, bool)
    mask[places] = True
    return mask


def tried(logits_of: LogitsOf, count: int, asked: Sequence[tuple[int, np.ndarray]]) -> list[list[Removal]]:
    found: list[list[Removal]] = [[] for _ in range(count)]
    if asked:
        logits = logits_of(np.array([row for row, _ in asked]), [~mask for _, mask in asked])
        for (row, mask), own in zip(asked, logits, strict=True):
            found[row].append(Removal(mask, own))
    return found


def of_strongest(
    logits_of: LogitsOf, documents: Sequence[Document], estimates: Sequence[np.ndarray]
) -> list[list[Removal]]:
    """Reads each text without each of its strongest tokens. A repeated token is skipped: it shares credit."""
    asked = []
    for row, (document, own) in enumerate(zip(documents, estimates, strict=True)):
        tokens = [*map(str.lower, document.tokens)]
        strongest = np.argsort(-np.abs(own), kind="stable")[: 2 * CHECKED].tolist()
        places = [place for place in strongest if tokens.count(tokens[place]) == 1][:CHECKED]
        asked += [(row, _mask(len(own), [place])) for place in places]
    return tried(logits_of, len(estimates), asked)


def flips(
    logits_of: LogitsOf,
    changes: Callable[[int, Removal], bool],
    leads: np.ndarray,
    support: Sequence[np.ndarray],
    seen: Sequence[Sequence[Removal]],
) -> list[Removal | None]:
    """For each text, the smallest removal seen to change its verdict. It tries one new removal at most.

    Args:
        changes: whether a removal changes a row's verdict.
        leads: [N] each verdict's log-odds against the next class.
        support: each token's evidence for the verdict.
        seen: the removals that were tried already.
    """
    limits = [min(max(_FEW, int(_SHARE * len(own))), MOST_REMOVED, len(own) - 1) for own in support]

    def smallest(row: int, removals: Sequence[Removal]) -> Removal | None:
        found = (each for each in removals if each.mask.sum() <= limits[row] and changes(row, each))
        return min(found, key=lambda each: int(each.mask.sum()), default=None)

    asked = []
    for row, own in enumerate(support):
        known, order = smallest(row, seen[row]), np.argsort(-own, kind="stable")
        most = min(known.mask.sum() - 1 if known else limits[row], np.sum(own > 0))
        held = own[order[: max(most, 0)]].cumsum()
        least = 1 + any(each.mask.sum() == 1 and each.mask[order[0]] for each in seen[row])
        if most >= least and held[-1] >= _HOPELESS * leads[row]:
            size = np.clip(1 + np.searchsorted(held, _AMPLY * leads[row]), least, most)
            asked.append((row, _mask(len(own), order[:size])))
    more = tried(logits_of, len(support), asked)
    return [smallest(row, [*own, *seen[row]]) for row, own in enumerate(more)]
