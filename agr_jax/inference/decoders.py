"""The two ways from a ranking to a rationale: a share of all tokens, or as many as each label needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from agr_jax.core.facts import log_frequencies
from agr_jax.core.levels import LEVELS
from agr_jax.inference import sufficient
from agr_jax.inference.absence import Absence
from agr_jax.inference.protocol import Documents, Masks, Ranking
from agr_jax.inference.reader import Reader
from agr_jax.inference.removals import Removal
from agr_jax.inference.shares import ShareTable
from agr_jax.inference.spans import Shape, ranking_of, shapes_of, spread, standardised
from agr_jax.inference.sufficient import Order

UNITS = ("token", "sentence")


class Selections(NamedTuple):
    """For N documents, each with one target."""

    levels: Sequence[np.ndarray]
    masks: Masks
    logits: np.ndarray  # [N, C], from the masks
    evidence: Sequence[np.ndarray] = ()  # each token's evidence, if the whole text gave the label
    removals: Sequence[Sequence[Removal]] = ()  # the removals that were tried to find that evidence


def in_units(unit: str, documents: Documents, rankings: Sequence[Ranking]) -> Sequence[Ranking]:
    """Rankings by `unit`. A sentence's tokens get its mean level, and the best sentence is always kept."""
    if unit == "token":
        return rankings
    found, shapes = [], documents.prepared(shapes_of)
    for (levels, _), row in zip(rankings, documents.rows, strict=True):
        sentence, words, _ = shapes[row]
        means = (np.bincount(sentence, levels) // np.bincount(sentence)).astype(np.int32)[sentence]
        best = sentence[np.argmax(means + LEVELS * words)] if len(means) else 0
        found.append(Ranking(means, sentence == best))
    return found


def _unspread(evidence: np.ndarray, shape: Shape) -> Ranking:
    return ranking_of(spread(standardised(evidence), shape, decay=0), shape)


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

    def thresholds(self, targets: np.ndarray) -> np.ndarray:
        tables, (distinct, places) = self.tables[self.unit], np.unique(targets, return_inverse=True)
        return np.array([tables[a % len(tables)].threshold(self.sparsities[a]) for a in distinct])[places]

    def fitted_on(self, reader: Reader, parts: Iterable[tuple[Documents, np.ndarray]]) -> "Share":
        """A copy whose tables are fitted on these documents, each with its target."""
        tables = [ShareTable.empty()] * len(self.sparsities)
        for documents, targets in parts:
            rankings = in_units(self.unit, documents, reader.rankings(documents, targets))
            for target in np.unique(targets):
                own = (rankings[row].priorities() for row in np.flatnonzero(targets == target).tolist())
                tables[target] = tables[target].with_more(own)
        return replace(self, tables={self.unit: tables})

    def select(self, reader: Reader, documents: Documents, targets: np.ndarray, _: object) -> Selections:
        return self.above(reader, documents, targets, reader.rankings(documents, targets))

    def above(
        self, reader: Reader, documents: Documents, targets: np.ndarray, rankings: Sequence[Ranking]
    ) -> Selections:
        """`select`, from the tokens' rankings."""
        rankings = in_units(self.unit, documents, rankings)
        masks = self.masks(rankings, targets)
        logits = reader.logits(documents, masks)[np.arange(len(targets)), targets]
        return Selections([ranking.levels for ranking in rankings], masks, logits)

    def masks(self, rankings: Sequence[Ranking], targets: np.ndarray) -> Masks:
        """The tokens above each target's threshold, from rankings by its unit."""
        each = zip(rankings, self.thresholds(targets), strict=True)
        return [ranking.priorities() >= threshold for ranking, threshold in each]


@dataclass(frozen=True, eq=False)
class Sufficient:
    """Takes the best evidence for the whole text's verdict, and adds more until it alone gets that verdict.

    Attributes:
        start: selects tokens that a rationale has in any case, since people would mark them.
        starts_with_best: by sentence, a rationale starts with the best one alone, as most queries need one.
    """

    unit: str = "token"
    start: Share | None = None
    starts_with_best: bool = False

    reads_whole: ClassVar[bool] = True

    def select(
        self, reader: Reader, documents: Documents, targets: np.ndarray, whole: np.ndarray
    ) -> Selections:
        """`whole` are the [N, C] logits of the whole texts."""
        shifts = reader.calibration.shifts_for(documents.folds, targets, whole.shape[-1])
        classes = reader.explained_classes((whole + shifts).argmax(axis=1))
        evidence, tried = reader.evidence(documents, targets, whole, classes)
        shapes = [*map(documents.prepared(shapes_of).__getitem__, documents.rows)]
        # A label alone changes at few tokens, and says nothing of their neighbours. So those gain nothing.
        is_bare = reader.gives == "labels"
        ranked = (
            [*map(_unspread, evidence, shapes)] if is_bare else reader.ranker(documents, targets, evidence)
        )
        rankings = in_units(self.unit, documents, ranked)
        priorities = [ranking.priorities() for ranking in rankings]
        by_sentence, logits_of = self.unit == "sentence", partial(reader.logits_for, documents, targets)
        orders = [Order.of(*each, by_sentence) for each in zip(priorities, evidence, shapes, strict=True)]
        firsts = [order.first_mask() for order in orders]
        if is_bare:
            firsts = [*map(Order.deciding_mask, orders, evidence, shapes)]
        if self.starts_with_best and by_sentence:
            orders = sufficient.confirmed(logits_of, whole, classes, orders, [each.best for each in rankings])
            firsts = [each.best & order.may_show for each, order in zip(rankings, orders, strict=True)]
        if self.start:
            thresholds = replace(self.start, unit=self.unit).thresholds(targets)
            for mask, own, threshold in zip(firsts, priorities, thresholds, strict=True):
                mask |= own >= threshold
        every = np.arange(len(targets))
        reads = np.full(len(every), np.inf)
        if reader.budget:
            _, reads, is_enough = reader.budget.shares(documents)
            firsts = [mask | ~own for mask, own in zip(firsts, is_enough, strict=True)]
        is_verdict = (whole + shifts).argmax(axis=1) == classes
        begun = sufficient.Begun(firsts, logits_of(every, firsts), np.flatnonzero(is_verdict), reads)
        # A model that has learned how common a class is gives that class to almost any word. So a rationale
        # must also get its class once that knowledge is taken away.
        corrections = np.stack(
            [shifts, shifts if is_bare else shifts - log_frequencies(reader.targets)[targets]]
        )
        grow = partial(sufficient.grown, logits_of, whole, classes, corrections, orders)
        if self.start:  # People mark words for every class, so no rationale is emptied here.
            masks, found = grow(begun)
        else:
            absence = Absence(whole, logits_of(every, [np.zeros_like(mask) for mask in firsts]), shifts)
            begun = absence.before_growth(logits_of, begun, is_contrast=reader.versus is not None)
            masks, found = absence.after_growth(*grow(begun), orders)
        levels = [
            sufficient.parted(ranking.levels, mask) for ranking, mask in zip(rankings, masks, strict=True)
        ]
        return Selections(levels, masks, found, evidence, tried)


Decoder = Share | Sufficient
