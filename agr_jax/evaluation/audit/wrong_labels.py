"""How likely each label is to be wrong, under a model of the true class and of how labels stray from it.

The true class is a softmax of weighted held-out opinions. A label is that class, or one drawn at random, or a
class like it. Weights and shares are fitted together, so the wrong labels do not flatten the probabilities.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from agr_jax.evaluation.audit.held_out import HeldOut
from agr_jax.inference.calibration import log_softmax
from agr_jax.models.default.head import unit

# This prior counts imagined right, random and confused labels. A stronger one would hide many wrong ones.
_USUAL = np.array([6.0, 0.5, 0.5])
# Confusion of like classes counts only at this many times the random share. A fit always finds some.
_MOSTLY = 2
_STARTS = ((0.3, (94, 3, 3)), (1.0, (60, 35, 5)))  # The fit starts from few wrong labels, and from many.
_TO_FIT = 2_000_000  # The fit reads this many logits at most.
_NEAREST = 3  # A text's likeness to a class is the mean over this many nearest rows.
_OF_A_CLASS = 400  # They are looked for among at most this many rows of the class.
_COPY = 0.9999  # A row with a higher cosine is a copy of the text, and does not count.
_FEWEST_CONFUSED = 3  # Two classes are confused if at least this many rows of each are taken for the other.
_LEAST_CONFUSED = 0.02  # Those rows must also be this share of their class.
_MOST_PAIRS = 10  # At most this many confused pairs are listed.


class Doubts(NamedTuple):
    """[N, A] arrays: the chance that a label is wrong (0 if not judged), the best other class, the best."""

    scores: np.ndarray
    suggested: np.ndarray
    predicted: np.ndarray


def _bags(found: HeldOut) -> np.ndarray:
    """[N, F]: the mean embedding of each text's pieces, which keeps more of its tone than its vector does."""
    table, encoded = found.encoder.weights["embeddings"]["pieces"], found.encoder.tokenizer(found.documents)
    rows = np.repeat(np.arange(len(encoded)), encoded.lengths)
    pieces = np.concatenate(encoded.texts).clip(max=len(table))
    present = sparse.csr_matrix((np.ones(len(rows), bool), (rows, pieces)), (len(encoded), len(table) + 1))
    return unit(present[:, :-1].astype(np.float32) @ unit(table - table.mean(axis=0)))  # type: ignore[no-any-return]


def _means(vectors: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    places = labels, np.arange(len(labels))
    members = sparse.csr_matrix((np.ones(len(labels), np.float32), places), (classes, len(labels)))
    return members @ vectors / np.bincount(labels, minlength=classes).clip(1)[:, None]  # type: ignore[no-any-return]


def _nearness(
    vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray, known: np.ndarray, classes: int
) -> np.ndarray:
    """[N, C]: nearness to each class's mean over `known` rows of other folds. It is best on far classes."""
    found = np.zeros((len(vectors), classes), np.float32)
    for fold in np.unique(folds):
        others = known[folds[known] != fold]
        means = _means(vectors[others], labels[others], classes)
        found[folds == fold] = vectors[folds == fold] @ means.T - (means**2).sum(axis=1) / 2
    return found


def _neighbours(found: HeldOut, labels: np.ndarray, known: np.ndarray, classes: int) -> np.ndarray:
    """[N, C]: how like its nearest rows of each class a text is. Its own copies do not count."""
    result, known = np.zeros((len(labels), classes), np.float32), np.random.default_rng(0).permutation(known)
    for label in np.unique(labels[known]):
        members = found.vectors[known[labels[known] == label][:_OF_A_CLASS]]
        for rows in np.array_split(found.read, 1 + len(found.read) // 4096):
            alike = np.pad(found.vectors[rows] @ members.T, ((0, 0), (0, _NEAREST)))
            alike[alike > _COPY] = 0
            result[rows, label] = np.partition(alike, -_NEAREST)[:, -_NEAREST:].mean(axis=1)
    return result


def _whitened(vectors: np.ndarray) -> np.ndarray:
    """The vectors partly whitened, so that the nearest mean is a regularised linear discriminant."""
    spreads, axes = np.linalg.eigh(np.cov(vectors[:: -(-len(vectors) // 20_000)].T))
    return vectors @ np.float32(axes / np.sqrt(spreads + spreads.mean() + 1e-12))  # type: ignore[no-any-return]


def _ways(vectors: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """[3, true, given]: the chance of each label if it is right, random, or confused with a like class."""
    means, same = unit(_means(vectors, labels, classes)), np.eye(classes)
    alike = (1 + np.argsort(np.argsort(2 * same - means @ means.T))) ** -4.0 * (1 - same)
    # A very rare class is seldom given by mistake, or all of its rows would be in doubt.
    shares = np.bincount(labels, minlength=classes) / len(labels)
    drawn = shares if classes == 2 else np.minimum(shares, 0.25 / classes)
    return np.stack([same, drawn / drawn.sum() + 0 * same, alike / alike.sum(axis=1, keepdims=True)])


def _fitted(opinions: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of [P, N, C] opinions, and the shares of [3, N, C] chances of each row's label.

    Unsure opinions with few wrong labels explain the data almost as well as sure ones with many. Fitted in
    turns, the two would hardly move, so they are fitted at once.
    """
    count = len(opinions)

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, log_shares = point[:count], log_softmax(point[count:])
        classes, shares = np.exp(log_softmax(np.tensordot(weights, opinions, 1))), np.exp(log_shares)
        joint = classes * np.tensordot(shares, chances, 1)
        likelihood = joint.sum(axis=1, keepdims=True)
        of_weights = weights / 2 + np.tensordot(opinions, classes - joint / likelihood, 2)
        rows = shares * np.tensordot(chances, classes / likelihood, 2) + _USUAL
        surprise = weights @ weights / 4 - np.log(likelihood).sum() - _USUAL @ log_shares
        return surprise, np.r_[of_weights, shares * rows.sum() - rows]

    bounds = [(0, 30)] * count + [(-10, 10)] * 3
    starts = (np.r_[np.full(count, weight), np.log(shares)] for weight, shares in _STARTS)
    fits = [minimize(cost, start, jac=True, bounds=bounds, tol=1e-7) for start in starts]
    best = min(fits, key=attrgetter("fun")).x
    weights, shares = best[:count], np.exp(log_softmax(best[count:]))
    return weights, shares if shares[2] > _MOSTLY * shares[1] else np.array([shares[0], shares[1:].sum(), 0])


def _judged(
    opinions: Sequence[np.ndarray], labels: np.ndarray, ways: np.ndarray, among: np.ndarray, asked: np.ndarray
) -> Any:
    """The three columns of Doubts for the `asked` rows, by a fit on a sample of `among`."""
    among = np.random.default_rng(0).permutation(among)[: _TO_FIT // len(ways[0])]
    some = np.stack([each[among] - each[among].mean(axis=1, keepdims=True) for each in opinions])
    scales = some.std(axis=(1, 2)) + 1e-9
    weights, shares = _fitted(some / scales[:, None, None], ways.transpose(0, 2, 1)[:, labels[among]])
    classes = np.exp(log_softmax(np.tensordot(weights / scales, [each[asked] for each in opinions], 1)))
    joint = classes * np.tensordot(shares, ways, 1).T[labels[asked]]
    others = joint * (np.arange(joint.shape[1]) != labels[asked, None])
    return others.sum(axis=1) / joint.sum(axis=1), others.argmax(axis=1), classes.argmax(axis=1)


def doubts(found: HeldOut) -> Doubts:
    folds, bags = found.documents.folds, _whitened(_bags(found))
    result = Doubts(np.zeros(found.labels.shape), found.labels.copy(), found.labels.copy())
    for target, (labels, about) in enumerate(zip(found.labels.T, found.explainer.targets, strict=True)):
        count, known = len(about.classes), np.flatnonzero(labels >= 0)
        sampled, judged = np.intersect1d(found.sampled, known), known[folds[known] > 0]
        each = {name: logits[:, target, :count] for name, logits in found.parts.items()}
        of_read = [each.pop("head"), _nearness(found.vectors, labels, folds, sampled, count)]
        of_read.append(_neighbours(found, labels, sampled, count))
        of_all = [*each.values(), _nearness(bags, labels, folds, known, count)]
        ways, is_read = _ways(found.vectors[sampled], labels[sampled], count), np.isin(judged, found.read)
        for opinions, asked in ((of_all + of_read, judged[is_read]), (of_all, judged[~is_read])):
            if len(asked) and len(among := sampled[folds[sampled] > 0]):
                for column, values in zip(result, _judged(opinions, labels, ways, among, asked), strict=True):
                    column[asked, target] = values
    return result


def confused_pairs(labels: np.ndarray, predicted: np.ndarray, count: int) -> list[tuple[int, int, int, int]]:
    """Two classes, and how many rows of each are taken for the other. The worst come first."""
    taken = np.zeros((count, count), int)
    np.add.at(taken, (labels[labels >= 0], predicted[labels >= 0]), 1)
    shares = (taken >= _FEWEST_CONFUSED) * taken / taken.sum(axis=1, keepdims=True)
    both = np.triu(np.minimum(shares, shares.T), 1)
    pairs = sorted(np.argwhere(both >= _LEAST_CONFUSED).tolist(), key=lambda pair: -both[*pair])
    return [
        (one, other, int(taken[one, other]), int(taken[other, one])) for one, other in pairs[:_MOST_PAIRS]
    ]
