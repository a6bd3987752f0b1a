"""The two ways from a ranking to a rationale: a share of all tokens, or as many as each label needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from agr_jax.core.levels import LEVELS
from agr_jax.inference.protocol import Documents, Masks, Ranking
from agr_jax.inference.shares import ShareTable
from agr_jax.inference.spans import shapes_of

UNITS = ("token", "sentence")


class Selections(NamedTuple):
    """For N documents, each with one target."""

    levels: Sequence[np.ndarray]
    masks: Masks
    logits: np.ndarray  # [N, C], from the masks


def in_units(unit: str, documents: Documents, rankings: Sequence[Ranking]) -> Sequence[Ranking]:
    """Rankings by `unit`. A sentence's tokens get its mean level, and the best sentence is always kept."""
    if unit == "token":
        return rankings
    found = []
    for (levels, _), (sentence, words, _) in zip(rankings, documents.each(shapes_of), strict=True):
        means = (np.bincount(sentence, levels) // np.bincount(sentence)).astype(np.int32)[sentence]
        best = sentence[np.argmax(means + LEVELS * words)] if len(means) else 0
        found.append(Ranking(means, sentence == best))
    return found


@dataclass(frozen=True, eq=False)
class Share:
    """Selects the tokens above a threshold, which gives each target its share of all tokens.

    Attributes:
        sparsities: each target's share.
        tables: by unit, one for each target or one for all. Without them, they are fitted on the input.
    """

    sparsities: Sequence[float]
    unit: str = "token"
    tables: Mapping[str, Sequence[ShareTable]] = field(default_factory=dict)

    reads_whole: ClassVar[bool] = False

    def masks(self, rankings: Sequence[Ranking], targets: np.ndarray) -> Masks:
        """The tokens above each target's threshold, from rankings by its unit."""
        tables, asked = self.tables[self.unit], targets.tolist()
        thresholds = {a: tables[a % len(tables)].threshold(self.sparsities[a]) for a in {*asked}}
        return [ranking.priorities() >= thresholds[a] for ranking, a in zip(rankings, asked, strict=True)]


@dataclass(frozen=True, eq=False)
class Sufficient:
    """Takes the best evidence for the whole text's verdict, and adds more until it alone gets that verdict.

    Attributes:
        start: selects tokens that a rationale has in any case, since people would mark them.
        starts_with_best: by sentence, a rationale starts with the best one or two, as most queries need one.
    """

    unit: str = "token"
    start: Share | None = None
    starts_with_best: bool = False

    reads_whole: ClassVar[bool] = True

    @property
    def answers_query(self) -> bool:
        return self.starts_with_best and self.unit == "sentence"
