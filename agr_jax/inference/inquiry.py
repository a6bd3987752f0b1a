"""Asking a model what each token adds to a class, by reading texts with some of their tokens hidden."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.log import log
from agr_jax.inference.budget import Shares
from agr_jax.inference.evidence import evidence_of, log_odds, log_odds_directions
from agr_jax.inference.protocol import Documents, Masks
from agr_jax.inference.reader import Reader
from agr_jax.inference.search import searched
from agr_jax.inference.spans import Shape, shapes_of
from agr_jax.inference.words import MIX, words_of

CHECKED = 2  # This many of a text's strongest tokens are really removed, since estimates err most on them.
MOST_REMOVED = 24  # A flip never removes more tokens than this.


class Removal(NamedTuple):
    mask: np.ndarray  # [T], the tokens that were removed
    logits: np.ndarray  # [C] without them


def _joints(shape: Shape) -> np.ndarray:
    """How well a text splits before each token: best at a sentence, never in `was n't`."""
    begins_sentence, begins_word = (np.diff(each, prepend=-1) > 0 for each in (shape.sentences, shape.units))
    return np.select([begins_sentence, ~np.roll(shape.words, 1), begins_word], [1, 0.5, 0.2], 0)


class Inquiry:
    """N texts, each with one of the [N] `targets` to explain. Rationales and findings are made from it.

    Args:
        whole: [N, C] logits of the whole texts.
        label: the class to explain, or [N] classes, or None for each text's verdict.
    """

    def __init__(
        self, reader: Reader, documents: Documents, targets: np.ndarray, whole: np.ndarray, label: Any
    ) -> None:
        self.reader, self.documents, self.targets, self.whole = reader, documents, targets, whole
        self.rows = np.arange(len(targets))
        self.scales = reader.calibration.scales[documents.folds, targets, None]
        self.shifts = reader.calibration.shifts_for(documents.folds, targets, whole.shape[-1])
        self.verdicts = (whole + self.shifts).argmax(axis=1)
        self.classes = self.verdicts if label is None else np.full_like(self.verdicts, label)
        self.calls = reader.budget.shares(documents) if reader.budget else Shares.endless(len(targets))
        self.removals: list[list[Removal]] = [[] for _ in targets]  # those that finding the evidence tried

    @cached_property
    def shapes(self) -> list[Shape]:
        return self.documents.each(shapes_of)

    @property
    def directions(self) -> np.ndarray:
        """[N, C]: the gradient of the `leads` at the whole texts."""
        return self.scales * log_odds_directions(self.scales * self.whole, self.classes, self.reader.versus)  # type: ignore[no-any-return]

    def logits(self, rows: np.ndarray, masks: Masks) -> np.ndarray:
        """[rows, C], from what each mask shows."""
        return self.reader.logits_for(self.documents.take(rows), self.targets[rows], masks)

    def without(self, asked: Sequence[tuple[int, np.ndarray]]) -> np.ndarray:
        """[asked, C] logits, for pairs of a row and the mask of the tokens to remove from it."""
        return self.logits(np.array([row for row, _ in asked], int), [~mask for _, mask in asked])

    def gets_verdict(self, logits: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.equal((logits + self.shifts[rows]).argmax(axis=1), self.verdicts[rows])

    def leads(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """The calibrated log-odds of those rows' classes. With labels alone, gaining a label counts as 1."""
        found = log_odds(self.scales[rows] * logits, self.classes[rows], self.reader.versus)
        return np.sign(found) / 2 if self.reader.gives == "labels" else found

    @cached_property
    def evidence(self) -> list[np.ndarray]:
        """What each token adds to its text's lead."""
        reader = self.reader
        if reader.budget:
            return self._searched()
        estimates = evidence_of(reader.scorer, self.documents, self.targets, self.directions)
        found = [own.astype(float) for own in estimates]
        asked = [*self._strongest(found)]
        rows, logits = np.array([row for row, _ in asked], int), self.without(asked)
        falls = self.leads(rows, self.whole[rows]) - self.leads(rows, logits)
        for (row, mask), own, fall in zip(asked, logits, falls, strict=True):
            found[row][mask] = fall
            self.removals[row].append(Removal(mask, own))
        if reader.keywords:
            self._mix_in_words(found, reader.keywords(self.documents))
        return found

    def _strongest(self, estimates: Sequence[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        """A row and a mask for each of its strongest tokens. A repeated one is skipped: it shares credit."""
        for row, (document, own) in enumerate(zip(self.documents, estimates, strict=True)):
            tokens = [*map(str.lower, document.tokens)]
            sizes = np.abs(own)
            strongest = np.argsort(-sizes, kind="stable")[: 2 * CHECKED]
            strongest = strongest[sizes[strongest] >= self.reader.least_checked * sizes.sum()].tolist()
            for place in [place for place in strongest if tokens.count(tokens[place]) == 1][:CHECKED]:
                yield row, np.arange(len(own)) == place

    def _mix_in_words(self, evidence: list[np.ndarray], shares: Iterable[np.ndarray]) -> None:
        """In short texts, mixes three kinds of evidence: hiding a word, reading it alone, and its share."""
        words, places = words_of(self.documents)
        alone, leads = self.reader.logits(words), self.leads(self.rows, self.whole)
        for row, (own, share) in enumerate(zip(places, shares, strict=True)):
            if own is not None:
                *said, empty = self.leads(np.full(len(own), row), alone[own, self.targets[row]])
                evidence[row] = MIX @ [evidence[row], np.subtract(said, empty), share * (leads[row] - empty)]

    def _searched(self) -> list[np.ndarray]:
        """The evidence of a scorer that can only be asked. The search's parts are tokens or sentences."""
        by_token = self.reader.unit == "token"
        owners = [np.arange(len(each.words)) if by_token else each.sentences for each in self.shapes]
        joints = [_joints(each) if by_token else np.ones(len({*each.sentences})) for each in self.shapes]

        def values_of(rows: np.ndarray, masks: list[np.ndarray]) -> np.ndarray:
            masks = [mask[owners[row]] for row, mask in zip(rows, masks, strict=True)]
            logits = self.logits(rows, masks)
            for row, mask, own in zip(rows, masks, logits, strict=True):
                if 0 < np.count_nonzero(~mask) <= MOST_REMOVED:
                    self.removals[row].append(Removal(~mask, own))
            return self.leads(rows, logits)

        if not self.calls.is_enough.all():
            log.warning(
                "A text has too many labels for its calls, so each of its rationales is the whole text. "
                "Raise calls= or --calls, or name one label."
            )
        found = zip(searched(values_of, joints, self.calls.search.tolist()), owners, strict=True)
        return [(each.evidence / np.bincount(own))[own] for each, own in found]


def read_ahead(reader: Reader, documents: Documents, target: int) -> None:
    """Tells a scorer that has yet to read these texts which evidence an Inquiry will ask it for."""

    def aim(own: Documents, logits: np.ndarray) -> np.ndarray:
        whole = reader.normalised(logits, own)[:, target]
        return Inquiry(reader, own, np.full(len(own), target), whole, reader.label).directions

    if hasattr(reader.scorer, "read_ahead"):
        reader.scorer.read_ahead(documents, target, aim)
