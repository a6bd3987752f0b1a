"""The default model, fitted once without each of five folds, so that no fit judges a row that it saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.core.folds import dealt_by_class
from agr_jax.core.progress import working
from agr_jax.data.corpus import Corpus, facts_of
from agr_jax.inference import fitting
from agr_jax.inference.blend import Blend
from agr_jax.inference.calibration import FOLDS, log_softmax, text_keys
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.fitting.recipe import Recipe
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.fitting.start import for_texts, with_model
from agr_jax.models.default.head import unit
from agr_jax.nn.transformer.encoder import Transformer

_TO_CHOOSE = 1000  # The ridge penalty is chosen on at most this many held-out rows.
_TO_CALIBRATE = 3000  # The blend is calibrated on about this many rows.
# The encoder also reads the rows that the n-grams doubt most, up to this share of its budget.
_OF_DOUBTFUL = 0.4
_AT_ONCE = 8192  # The n-grams score this many rows at a time.


@dataclass(frozen=True, eq=False)
class _Crossed(Rows):
    """Rows for cross-validation by each document's `fold`. A document in fold 0 is in every fit."""

    def _in(self, fold: int, among: np.ndarray) -> np.ndarray:
        return np.array([self.documents[row].fold == fold for row in among.tolist()])

    def folds(self, among: np.ndarray) -> list[np.ndarray]:
        """A sample of the first fold alone, which is enough to choose the ridge penalty."""
        return [np.sort(np.random.default_rng(0).permutation(among[self._in(1, among)])[:_TO_CHOOSE])]

    def trials(self, among: np.ndarray, folds: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [among[~self._in(fold, among)] for fold in range(1, 1 + FOLDS)]

    def firsts(self, rows: np.ndarray) -> np.ndarray:
        return self.sample(rows, np.ones(len(self.documents)), 0)

    def sample(self, rows: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
        """A sample in which every fold's fit has a row of each class."""
        found = super().sample(rows, costs, budget)
        for fold in range(1, 1 + FOLDS) if budget else ():
            found = np.union1d(found, self.firsts(rows[~self._in(fold, rows)]))
        return found

    def kept(self, each: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([np.mean(each, axis=0), *each])

    def held_out(self, rows: np.ndarray) -> fitting.Dev:
        return fitting.Dev(Documents(self.listed(rows)), self.labels[rows], self.weights[rows], text_keys([]))


class HeldOut(NamedTuple):
    explainer: Explainer
    linear: Explainer  # its n-grams alone
    encoder: SentenceEncoder
    documents: Documents  # each in its fold
    labels: np.ndarray  # [N, A]
    parts: dict[str, np.ndarray]  # the [N, A, C] logits of each part of the blend
    read: np.ndarray  # the rows that the encoder read. The others have no logits of the head
    sampled: np.ndarray  # those of them that were drawn at random, and not for being doubtful
    vectors: np.ndarray  # [N, F], filled in for the rows that were read
    budget: float  # the tokens that a frozen fit would read


def _folds(rows: Rows) -> np.ndarray:
    """Each row's fold, dealt class by class. Copies stay together, and a class's only text gets fold 0."""
    copies = rows.copies(rows.train)
    folds = 1 + dealt_by_class(rows.labels[rows.train], FOLDS, copies)
    for fold in range(1, 1 + FOLDS):
        for column in rows.labels.T:
            last = ~np.isin(column, [-1, *np.unique(column[folds != fold])])
            folds[np.isin(copies, copies[last])] = 0
    if not np.any(folds == 1):
        raise AgrError(
            "There are too few texts of each class to hold any out. Add rows, or check --label_column."
        )
    return folds


def held_out(config: Config, corpus: Corpus) -> HeldOut:
    """Fits the default model on the corpus's training rows, and scores each by the fit without its fold."""
    config, facts = with_model(config, corpus), facts_of(corpus)
    plain = Rows.of(corpus.train, [], facts.targets, False, False)
    folds = _folds(plain)
    documents = [replace(each, fold=fold) for each, fold in zip(corpus.train, folds.tolist(), strict=True)]
    rows, every = _Crossed.of(documents, [], facts.targets, False, False), Documents(documents)
    start = for_texts(Transformer.fetch(config), config, documents)
    recipe = Recipe(config, facts, rows, start, working)
    among = rows.sample(rows.train, recipe.costs, recipe.budget)
    trial = recipe.frozen(rows, among)
    with working("Judging each row by the fit without it"):
        unfitted = recipe.parts(trial).explainer()
        parts: Any = unfitted.scorer.parts  # type: ignore[attr-defined]
        chunks = map(every.take, np.array_split(rows.train, -(-len(every) // _AT_ONCE)))
        linear = np.concatenate([parts["ngrams"](Documents([*each]), each.whole()) for each in chunks])
        logits = {"ngrams": linear, "frequencies": parts["frequencies"](every, []), "head": 0 * linear}
        some = np.sort(np.random.default_rng(0).permutation(among)[:_TO_CALIBRATE])
        some = np.union1d(some, rows.firsts(among))

        def blended(*names: str) -> Explainer:
            plain = replace(unfitted, scorer=Blend({name: parts[name] for name in names}))
            own = {name: logits[name][some] for name in names}
            return fitting.with_blend(plain, rows.held_out(some), own)[0]

    chances = log_softmax(linear + logits["frequencies"] / 2)
    given = np.take_along_axis(chances, rows.labels.clip(0)[..., None], 2)[..., 0]
    doubtful = np.argsort(np.where(rows.labels >= 0, given, 0).min(axis=1), kind="stable")
    doubtful = doubtful[~np.isin(doubtful, among)]
    read = np.union1d(among, doubtful[recipe.costs[doubtful].cumsum() <= _OF_DOUBTFUL * recipe.budget])
    sums, budget = recipe.sums(read), min(recipe.budget, recipe.costs.sum())
    logits["head"][read] = parts["head"].of_sums(every.take(read), sums[read])[:, parts["head"].columns]
    both = blended(*parts), blended("ngrams", "frequencies")
    return HeldOut(*both, trial.encoder, every, rows.labels, logits, read, among, unit(sums), budget)
