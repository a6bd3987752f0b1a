"""The rows that the default model is fitted on, and which of them each trial fit holds out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from agr_jax.core.copies import split_keys
from agr_jax.core.documents import Document, Present
from agr_jax.core.facts import Target, columns_of, labels_of
from agr_jax.core.folds import dealt_by_class
from agr_jax.inference.calibration import as_numbers, text_keys
from agr_jax.inference.fitting import Dev, dealt, row_weights
from agr_jax.inference.protocol import Documents

_FOLDS = 9  # With nine folds of the training rows, each is as large as a dev set that was split off.
_ENOUGH_HELD_OUT = 1000  # This many held-out rows are enough to calibrate, and to set when to abstain.
# With many classes fewer rows are held out, so that they have about this many logits.
_FEW_LOGITS = 1_000_000
_RARE = 0.05  # A class is rare below this share of the commonest, and its rows are counted up to that share.
_MOST_BOOST = 20  # A row that counted for more would decide too much alone.
# A correction is unusual, and is made to hold afterwards. At full weight it would move unrelated texts too.
_OF_CORRECTION = 0.3
_OF_A_RARE_CLASS = 10  # A sample has this many rows of a rare class, if there are as many.


@dataclass(frozen=True, eq=False)
class Rows:
    """The training rows, then the dev rows, and then any parts that were cut from marked training rows."""

    documents: Sequence[Document]
    targets: Sequence[Target]
    labels: np.ndarray  # [N, A]
    weights: np.ndarray  # [N, A]
    train: np.ndarray
    dev: np.ndarray
    refits: bool  # whether the fit for new texts takes the dev rows too
    wholes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # the row that each part is from

    @classmethod
    def of(
        cls,
        train: Sequence[Document],
        dev: Sequence[Document],
        targets: Sequence[Target],
        balanced: bool,
        refits: bool,
    ) -> Self:
        documents = [*train, *dev]
        labels, every = labels_of(documents, targets), np.arange(len(documents))
        weights = row_weights(documents, labels, balanced)
        weights[[each.is_correction for each in documents]] *= _OF_CORRECTION
        return cls(documents, targets, labels, weights, every[: len(train)], every[len(train) :], refits)

    @property
    def parts(self) -> np.ndarray:
        return np.arange(len(self.train) + len(self.dev), len(self.documents))

    @cached_property
    def corrections(self) -> np.ndarray:
        return np.flatnonzero([each.is_correction for each in self.documents])

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(each.tokens) for each in self.documents])

    @property
    def size(self) -> int:
        """The number of classes of all targets together, K."""
        return sum(len(target.classes) for target in self.targets)

    @cached_property
    def columns(self) -> list[np.ndarray]:
        """For each target, the places of its classes among those K."""
        return [*map(np.unique, columns_of(self.targets))]

    @cached_property
    def boosts(self) -> np.ndarray:
        """[N, A]: how often each row counts in a head's fit, so that a rare class is not ignored."""
        found = np.ones(self.labels.shape)
        if isinstance(self.documents[0].labels, Present):  # Each of these labels has a threshold of its own.
            return found
        for boosts, labels, weights in zip(found.T, self.labels.T, self.weights.T, strict=True):
            known = labels >= 0
            known[self.parts] = False
            masses = np.bincount(labels[known], weights[known])
            boosts[known] = np.clip(_RARE * masses.max() / masses[labels[known]], 1, _MOST_BOOST)
        return found

    def listed(self, rows: np.ndarray) -> list[Document]:
        return [self.documents[row] for row in rows.tolist()]

    def sample(self, rows: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
        """Random rows up to `budget` in `costs`, a row of each class, more of a rare one, and corrections."""
        order = np.random.default_rng(0).permutation(rows)
        firsts = [order[np.unique(column, return_index=True)[1]] for column in self.labels[order].T]
        for labels, boosts in zip(self.labels[order].T, self.boosts[order].T, strict=True):
            firsts += [order[labels == label][:_OF_A_RARE_CLASS] for label in np.unique(labels[boosts > 1])]
        return np.union1d(order[costs[order].cumsum() <= budget], np.concatenate([*firsts, self.corrections]))

    def copies(self, among: np.ndarray) -> np.ndarray:
        """A number for each of those rows, which copies and near-copies share."""
        return as_numbers(split_keys(self.listed(among)))

    def folds(self, among: np.ndarray) -> list[np.ndarray]:
        """The sets of rows to hold out: the dev rows and, if those are few, some folds of `among`."""
        wanted, found = min(_ENOUGH_HELD_OUT, _FEW_LOGITS // self.size), [self.dev]
        if len(self.dev) >= wanted:
            return found
        places = dealt_by_class(self.labels[among], _FOLDS, self.copies(among))
        for fold in range(_FOLDS):
            held = (places == fold) & ~np.isin(among, self.corrections)
            for column in self.labels[among].T:
                held &= np.isin(column, [-1, *np.unique(column[~held])])
            if held.any() and sum(map(len, found)) < wanted:
                found.append(among[held])
        return found

    def trials(self, among: np.ndarray, folds: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The rows to fit on for each fold and, if the model refits, all rows for its final fit."""
        every = np.r_[np.union1d(among, self.dev) if self.refits else among, self.parts]
        with_parts = (np.r_[fold, self.parts[np.isin(self.wholes, fold)]] for fold in folds)
        return [np.setdiff1d(every, fold) for fold in with_parts] + [every] * self.refits

    def read(self, among: np.ndarray) -> np.ndarray:
        """Every row that the trials on `among` fit on or hold out, in order."""
        return np.r_[np.union1d(among, self.dev), self.parts]

    def kept(self, each: Sequence[np.ndarray]) -> np.ndarray:
        """Stacks the trials' arrays that a model keeps: for new texts, and without the dev rows."""
        return np.stack([each[-1], each[0]] if self.refits else each[:1])

    def held_out(self, rows: np.ndarray) -> Dev:
        """These rows as a Dev. Only the dev rows' keys are kept, since the model is fitted on the rest."""
        placed = Documents(dealt(self.listed(rows)))
        return Dev(placed, self.labels[rows], self.weights[rows], text_keys(self.listed(self.dev)))
