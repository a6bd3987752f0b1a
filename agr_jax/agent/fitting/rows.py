"""The rows that an agent is fitted on, and which of them each trial fit holds out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.facts import Target, labels_of
from agr_jax.inference.calibration import in_folds, text_keys
from agr_jax.inference.fitting import Dev, row_weights
from agr_jax.inference.protocol import Documents

_FOLDS = 9  # of the training rows, so each is as large as a dev set that was split from them
_ENOUGH_HELD_OUT = 1000  # for a calibration, and for the share on which it abstains
_FEW_LOGITS = 1_000_000


@dataclass(frozen=True, eq=False)
class Rows:
    """The training rows, and then the dev rows."""

    documents: Sequence[Document]
    targets: Sequence[Target]
    labels: np.ndarray  # [N, A]
    weights: np.ndarray  # [N, A]
    train: np.ndarray
    dev: np.ndarray
    refits: bool  # whether the fit for new texts takes the dev rows too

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
        labels, (first, second) = (
            labels_of(documents, targets),
            np.split(np.arange(len(documents)), [len(train)]),
        )
        return cls(
            documents, targets, labels, row_weights(documents, labels, balanced), first, second, refits
        )

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(each.tokens) for each in self.documents])

    @property
    def size(self) -> int:
        """The classes of all targets."""
        return sum(len(target.classes) for target in self.targets)

    def listed(self, rows: np.ndarray) -> list[Document]:
        return [self.documents[row] for row in rows.tolist()]

    def sample(self, rows: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
        """The first of a fixed order that the budget pays for, and a row of every class."""
        order = np.random.default_rng(0).permutation(rows)
        firsts = [order[np.unique(column, return_index=True)[1]] for column in self.labels[order].T]
        return np.union1d(order[costs[order].cumsum() <= budget], np.concatenate(firsts))

    def folds(self, among: np.ndarray) -> list[np.ndarray]:
        """The dev rows, and if those are few, folds of these training rows."""
        wanted, found = min(_ENOUGH_HELD_OUT, _FEW_LOGITS // self.size), [self.dev]
        if len(self.dev) >= wanted:
            return found
        _, first, copies = np.unique(text_keys(self.listed(among)), return_index=True, return_inverse=True)
        # Dealt out class by class. Copies of a text stay together.
        places = np.argsort(np.lexsort(self.labels[among[first]].T))[copies] % _FOLDS
        for fold in range(_FOLDS):
            held = places == fold
            for column in self.labels[among].T:
                held &= np.isin(column, [-1, *np.unique(column[~held])])
            if held.any() and sum(map(len, found)) < wanted:
                found.append(among[held])
        return found

    def trials(self, among: np.ndarray, folds: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The rows of each fold's fit. Then those of the fit for new texts, unless that is the first."""
        every = np.union1d(among, self.dev) if self.refits else among
        return [np.setdiff1d(every, fold) for fold in folds] + [every] * self.refits

    def kept(self, each: Sequence[np.ndarray]) -> np.ndarray:
        """From something for each trial, the `fits` that a model keeps."""
        return np.stack([each[-1], each[0]] if self.refits else each[:1])

    def held_out(self, rows: np.ndarray) -> Dev:
        """Only the dev texts are remembered as such, since the others are all fitted on."""
        documents = self.listed(rows)
        placed = Documents(in_folds(documents, text_keys(documents)))
        return Dev(placed, self.labels[rows], self.weights[rows], text_keys(self.listed(self.dev)))

    def without_refit(self) -> "Rows":
        return replace(self, refits=False)
