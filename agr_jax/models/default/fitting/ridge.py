"""The head of a frozen encoder, by ridge regression on one-hot labels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from agr_jax.core.facts import columns_of, log_frequencies
from agr_jax.core.folds import dealt_by_class
from agr_jax.inference.calibration import log_softmax
from agr_jax.inference.estimates import likeliest_weights
from agr_jax.inference.evidence import log_odds
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.head import STRAIGHT, KernelHead, bent, unit

_RIDGES = (0.2, 1.0, 4.0, 16.0)  # These penalties are tried in turn, while the held-out error falls.
_BENDS = (STRAIGHT, 0.4, 1.2)  # These values of `bend` are tried, and the lowest held-out loss wins.
_SCALE = 8.0  # This factor brings a regression's scores to about the size of logits.
_OF_PROJECTIONS = 1.2  # The projected features are scaled to this length, beside a vector of length 1.
_PROJECTIONS = (2048, 16384)  # The number of random projections stays within these limits.
_FOR_EACH_CLASS = 256  # With many classes, the head takes this many projections for each.
_MOST_WEIGHTS = 4_000_000  # It takes fewer if projections times classes would exceed this.
_BLOCK = 11_000  # More rows are fitted in blocks of this size and averaged, so that the time stays linear.
_FOR_THREADS = 1000  # Fewer rows are solved on one thread, since more would mostly wait for each other.
_TO_LEAN = 100  # With fewer rows, neither the axes of the vectors nor a bend can be told from chance.
_AT_ONCE = 4096  # Features are computed this many at a time, to bound the memory.
_GAINS = np.geomspace(1, 8, 10)  # These gains are tried for each rare class.
_DOUBT = 0.25  # A gain costs this times its squared logarithm, so that a gain with no effect is not chosen.


class HeadInputs:
    """The centred features of a KernelHead: each vector, and the sizes of its random projections.

    They are centred on the vectors where `is_usual`, so that texts like those lean to no class.
    """

    def __init__(self, vectors: np.ndarray, is_usual: np.ndarray, classes: int, seed: int) -> None:
        centre = vectors[is_usual].mean(axis=0)
        self.centred = unit(vectors - centre)
        usual = self.centred[is_usual]
        spreads, axes = np.linalg.eigh(usual.T @ usual)
        # Only the main axes are kept, since all the axes of a few vectors would reveal those vectors. With
        # very few, even the main axes are chance, and would push all new texts towards one class.
        major = len(usual) // 4 if len(usual) >= _TO_LEAN else 0
        minor = slice(0, max(0, len(spreads) - major))
        spreads[minor] = spreads[minor].mean() if minor.stop else 0
        mixing = axes * spreads.clip(1e-9) ** 0.25 @ axes.T
        count = np.clip(min(max(4096, _FOR_EACH_CLASS * classes), _MOST_WEIGHTS // classes), *_PROJECTIONS)
        signs = np.random.default_rng(seed).integers(256, size=(len(centre), count // 8), dtype=np.uint8)
        projections = KernelHead(centre, mixing, signs, None, None).projections()
        sizes = np.abs(usual[:: -(-len(usual) // 2000)] @ projections)
        factor = np.float32(_OF_PROJECTIONS / np.sqrt(sizes.var(axis=0).sum() + 1e-6))
        self.head = KernelHead(centre, factor * mixing, signs, None, None)
        self._projections = factor * projections
        self.means = np.r_[np.zeros_like(centre), factor * sizes.mean(axis=0)]

    def parts(self, places: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the features of the vectors at `places`, a block of columns at a time."""
        yield (centred := self.centred[places])
        for start in range(0, self._projections.shape[1], _AT_ONCE):
            own, means = slice(start, start + _AT_ONCE), self.means[centred.shape[1] :]
            yield np.abs(centred @ self._projections[:, own]) - means[own]

    def products(self, places: np.ndarray) -> np.ndarray:
        total = np.zeros((len(places), len(places)), np.float32, order="F")
        for part in self.parts(places):
            total = linalg.blas.ssyrk(1.0, part.T, 1.0, total, trans=True, overwrite_c=True)
        for start in range(0, len(total), 512):  # BLAS fills the upper half
            total[start:, start : start + 512] += np.triu(total[start : start + 512, start:], 1).T
        return total


def loss_of(logits: np.ndarray, rows: Rows, places: np.ndarray) -> float:
    """The cross-entropy of [N, K] logits plus the log class frequencies, at about the best temperature."""
    columns, labels, weights = columns_of(rows.targets), rows.labels[places], rows.weights[places]
    repeated = np.diff(columns, prepend=-1) == 0
    logits, priors = logits[:, columns], np.where(repeated, -np.inf, log_frequencies(rows.targets))
    each = (log_softmax(scale * logits + priors) for scale in np.geomspace(0.25, 4, 9))
    return min(
        -float(np.sum(np.take_along_axis(own, labels.clip(0)[..., None], 2)[..., 0] * weights))
        for own in each
    )


def rare_gains(scores: np.ndarray, bend: Any, rows: Rows, held: np.ndarray) -> np.ndarray:
    """[K]: a factor on each class's scores, from the [N, K] scores of the held-out rows before the bend.

    The common classes decide how far the head is trusted. Where they are hard to tell apart, that is too
    little for a rare class ever to outweigh its low frequency, however distinct it is.
    """
    gains = np.ones(scores.shape[1], np.float32)
    for target, columns in enumerate(rows.columns):
        if not len(rare := np.unique(rows.labels[rows.boosts[:, target] > 1, target])):
            continue
        known = rows.labels[held, target] >= 0
        own, priors = scores[known][:, columns], np.log(rows.targets[target].frequencies)
        at, logits = (held[known], target), bent(own, bend)
        labels, weights, boosts = rows.labels[at], rows.weights[at], rows.boosts[at]
        both = np.stack([logits, priors + 0 * own])
        ((trust, _),) = likeliest_weights(both, labels, weights[None], np.ones(2))
        for label in rare:
            leads = log_odds(trust * logits + priors, np.full(len(own), label), None)
            leads = leads + trust * (bent(_GAINS[:, None] * own[:, label], bend) - logits[:, label])
            surprise = np.logaddexp(0, np.where(labels == label, -leads, leads)) @ (weights * boosts)
            gains[columns[label]] = _GAINS[np.argmin(surprise + _DOUBT * np.log(_GAINS) ** 2)]
    return gains


def _squared_error(scores: np.ndarray, rows: Rows, places: np.ndarray) -> float:
    total = 0.0
    for target, columns in enumerate(rows.columns):
        usual = rows.targets[target].frequencies
        wanted = (rows.labels[places, target, None] == np.arange(len(columns))) - usual / usual.sum()
        total += np.sum((scores[:, columns] / _SCALE - wanted) ** 2, axis=1) @ rows.weights[places, target]
    return total


class _Block(NamedTuple):
    """Some rows to fit on, and the held-out ones. `places` are those of both, among the features' vectors."""

    places: np.ndarray
    products: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # 0 in a row that is only held out
    sizes: Sequence[int]

    def duals(self, trial: np.ndarray, ridge: float) -> np.ndarray:
        """[N, K] dual weights from the trial's rows. Targets that weigh rows alike share the work."""
        weights = self.weights * np.isin(self.places, trial)[:, None]
        found = [np.zeros((len(weights), size), np.float32) for size in self.sizes]
        alike: dict[bytes, list[int]] = {}
        for target, column in enumerate(weights.T):
            alike.setdefault(column.tobytes(), []).append(target)
        for targets in alike.values():
            if not len(used := np.flatnonzero(counted := weights[:, targets[0]])):
                continue
            system = self.products.T[np.ix_(used, used)].T
            system[np.diag_indices(len(used))] += ridge / counted[used]
            factor = linalg.cho_factor(system, overwrite_a=True, check_finite=False)
            for target in targets:
                wanted = (self.labels[used, target, None] == np.arange(self.sizes[target])).astype(np.float32)
                wanted -= np.average(wanted, axis=0, weights=counted[used])
                found[target][used] = linalg.cho_solve(factor, wanted, check_finite=False)
        return _SCALE * np.hstack(found)

    def scores(self, folds: Sequence[np.ndarray], duals: Sequence[np.ndarray]) -> np.ndarray:
        of_folds = (self.products.T[np.searchsorted(self.places, fold)] for fold in folds)
        return np.concatenate([*map(np.matmul, of_folds, duals)])


def fit_head(
    rows: Rows,
    among: np.ndarray,
    folds: Sequence[np.ndarray],
    sums: Sequence[np.ndarray],
    names: np.ndarray,
    seed: int,
) -> tuple[KernelHead, np.ndarray]:
    """The fitted head, and the [V, N, K] logits of the folds' rows from fits that left their fold out.

    Args:
        among: the training rows to fit on.
        sums: the encoder's by row, for each of V views of the texts, such as whole and as a rationale.
        names: [C, F] those of a single label's class names, each of which counts as a row; or none.
    """
    every = rows.read(among)
    viewed = np.tile(every, len(sums))  # the row of each vector
    vectors = unit(np.concatenate([*(each[every] for each in sums), names]))
    is_usual = np.r_[~np.isin(viewed, rows.parts), np.ones(len(names), bool)]
    features = HeadInputs(vectors, is_usual, rows.size, seed)
    labels = np.concatenate([rows.labels[viewed], np.indices((len(names), len(rows.targets)))[0]])
    weights = np.concatenate([(rows.weights * rows.boosts)[viewed], np.ones((len(names), len(rows.targets)))])
    named, sizes = np.arange(len(viewed), len(labels)), [*map(len, rows.columns)]

    def in_all_views(some: np.ndarray) -> np.ndarray:
        return np.add.outer(np.searchsorted(every, some), np.arange(0, len(viewed), len(every))).ravel()

    apart, held = [*map(in_all_views, folds)], np.concatenate(folds).repeat(len(sums))
    trials = [np.r_[in_all_views(trial), named] for trial in rows.trials(among, folds)]
    fitted = np.setdiff1d(np.concatenate(trials), named)
    count = -(-len(fitted) // _BLOCK)
    blocks = dealt_by_class(labels[fitted], count)
    ridges: Sequence[float] = _RIDGES
    fits: Any = 0
    scores: Any = 0
    for own in (np.r_[fitted[blocks == number], named] for number in range(count)):
        places = np.union1d(own, np.concatenate(apart))
        counted = weights[places] * np.isin(places, own)[:, None]
        block, least = _Block(places, features.products(places), labels[places], counted, sizes), np.inf
        with threadpool_limits(1 if len(places) < _FOR_THREADS else None, "blas"):
            for ridge in ridges:
                tried = [block.duals(trial, ridge) for trial in trials[: len(folds)]]
                if (error := _squared_error(block.scores(apart, tried), rows, held)) >= least:
                    break
                least, duals, ridges = error, tried, [ridge]  # Later blocks reuse the first block's ridge.
            scores = scores + block.scores(apart, duals) / count
            kept = rows.kept(duals + [block.duals(trial, ridges[0]) for trial in trials[len(folds) :]])
        fits = fits + np.concatenate([part.T @ kept for part in features.parts(places)], axis=1) / count
    bends = _BENDS if len(held) >= len(sums) * _TO_LEAN else [STRAIGHT]
    bend = np.float32(min(bends, key=lambda bend: loss_of(bent(scores, bend), rows, held)))
    gains = rare_gains(scores, bend, rows, held)
    fits, scores = gains * fits, gains * scores
    head = features.head._replace(weights=fits, bias=-features.means @ fits, bend=bend)
    return head, bent(scores, bend).reshape(-1, len(sums), rows.size).swapaxes(0, 1)
