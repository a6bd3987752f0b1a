"""The default model's head, which is linear in a vector and in the sizes of its random projections.

The projections stand in for a kernel, with no training vector to keep. A fine-tuned encoder needs none.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.core import program_cache
from agr_jax.core.arrays import Array
from agr_jax.core.packing import batch_size_for
from agr_jax.inference.protocol import Aim, Documents, Masks
from agr_jax.inference.words import words_of
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.generator import WordReader
from agr_jax.models.default.pieces import of_tokens

STRAIGHT = 1e-4  # With this value of `bend`, `bent` leaves the scores practically unchanged.
# Each of these batch sizes is compiled. With few rows, reading the weights dominates.
_ROWS_AT_ONCE = (8, 40, 128)
UNBENT = 4.0  # `bent` leaves this score unchanged at any bend.
# This is added to the sum of keyword shares, so that words all far from their text get little.
UNSHARED = 0.05
_ROUNDING = 1e-4  # Directions that differ by less than this are the same.
# These five weigh the estimate of evidence. They were fitted to removals in dev queries, tweets and reviews.
OF_GRADIENT = 1.9  # This weighs the gradient.
OF_BLUR = 0.45  # This weighs the blur: any removal brings a text's logits towards 0.
BLURRED_PIECES = 48  # In a text of more pieces than this, the blur fades.
OF_LEAD = 0.6  # This weighs a keyword's share of the whole text's logits.
OF_WORD = 0.2  # This weighs a keyword's logits when it is read alone.


class KernelHead(NamedTuple):
    """A head over F features and D projections, for the K classes of all targets side by side.

    `weights` and `bias` have a first axis of fits. The first fit serves new texts, and the last never saw the
    dev texts. There is only one unless the final fit included the dev texts. An audit has one for each fold.
    """

    centre: Any  # [F]
    mixing: Any  # [F, F], which leans the projections to where the training vectors vary
    signs: Any  # [F, D / 8] uint8: the random signs of the projections, packed as bits
    weights: Any  # [fits, F + D, K]
    bias: Any  # [fits, K]
    bend: Any = np.float32(STRAIGHT)  # as `bent` takes it
    # A text's typicality is its best logit times `sureness`, plus its vector's product with `usual`.
    sureness: Any = np.zeros(())
    usual: Any = np.zeros(1)

    def projections(self) -> np.ndarray:
        """[F, D]."""
        return self.mixing @ (np.unpackbits(self.signs, axis=1) * np.float32(2) - 1)


def unit(vectors: Any) -> Any:
    return vectors / ((vectors * vectors).sum(axis=-1, keepdims=True) + 1e-12) ** 0.5


def bent(scores: Any, bend: Any) -> Any:
    """Compresses large scores. Among many classes, a regression gives probabilities more than logits."""
    arcsinh = scores.__array_namespace__().arcsinh
    return UNBENT * arcsinh(bend * scores) / arcsinh(bend * UNBENT)


def head_features(centre: Any, projections: Any, sums: Any) -> tuple[Any, Any]:
    """The [B, F] centred vectors and the [B, D] sizes of their projections, for NumPy or JAX arrays."""
    centred = unit(unit(sums) - centre)
    return centred, abs(centred @ projections)


def head_logits(head: tuple[Array, ...], sums: Array) -> Array:
    """[B, K] logits from [B, F] sums. `head` is one fit's centre, projections, bend, weights and bias."""
    centre, projections, bend, weights, bias = head
    with jax.default_matmul_precision("highest"):
        centred, sizes = head_features(centre, projections, sums)
        scores = centred @ weights[: len(centre)] + sizes @ weights[len(centre) :] + bias
    return bent(scores, bend)


_logits = jax.jit(head_logits)


@jax.jit
def _pulled_back(head: tuple[Array, ...], sums: Array, directions: Array, pieces: Array) -> Array:
    """[B, F]: how far the logits fall along `directions`, for each part of a sum that is taken away.

    The gradient alone misses that any removal blurs a text, and brings its logits towards 0. That effect is
    of the second order, so it fades in a text of more pieces.
    """
    leads, pull = jax.vjp(lambda sums: jnp.sum(head_logits(head, sums) * directions, axis=1), sums)
    centred = unit(sums) - head[0]
    lengths = jnp.sum(centred**2, axis=1) * jnp.linalg.norm(sums, axis=1) + 1e-6
    blur = OF_BLUR * BLURRED_PIECES / jnp.maximum(pieces, BLURRED_PIECES) * leads / lengths
    return OF_GRADIENT * pull(jnp.ones_like(leads))[0] + blur[:, None] * centred


def side_by_side(columns: np.ndarray, targets: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[N, K], from [N, C] `directions` for one target each."""
    found = np.zeros((len(targets), columns.max() + 1), np.float32)
    np.add.at(found, (np.arange(len(targets))[:, None], columns[targets]), directions)
    return found


def fit_of(documents: Documents, fits: int) -> np.ndarray:
    return np.minimum(documents.folds, fits - 1)


@dataclass(frozen=True, eq=False)
class HeadScorer:
    """The encoder and its head. `columns` are those of `facts.columns_of`."""

    encoder: SentenceEncoder
    head: KernelHead
    columns: np.ndarray
    reader: WordReader | None = None  # the generator's, with which it shares the reading of whole texts

    @cached_property
    def placed(self) -> list[tuple[Array, ...]]:
        """What `head_logits` takes, for each fit."""
        shared = jax.device_put((self.head.centre, self.head.projections(), self.head.bend))
        return [
            (*shared, *jax.device_put(own)) for own in zip(self.head.weights, self.head.bias, strict=True)
        ]

    @program_cache.borrowed()
    def _map(self, function: Callable[..., Array], documents: Documents, *values: np.ndarray) -> np.ndarray:
        fits, parts = fit_of(documents, len(self.placed)), []
        order = np.argsort(fits, kind="stable")
        for fit, head in enumerate(self.placed):
            own = np.flatnonzero(fits == fit)
            size = batch_size_for(len(own), _ROWS_AT_ONCE)
            for rows in (own[start : start + size] for start in range(0, len(own), size)):
                filled = np.resize(rows, size)
                # Under each other precision that a caller has set, the same program would be compiled again.
                with jax.default_matmul_precision("highest"):
                    parts.append(np.asarray(function(head, *(each[filled] for each in values)))[: len(rows)])
        return np.concatenate(parts)[np.argsort(order)]

    def _of_whole(self, documents: Documents) -> tuple[np.ndarray, np.ndarray]:
        encoder = self.encoder
        sums = self.reader.sums(documents) if self.reader else encoder.sums(encoder.tokenizer.of(documents))
        return sums, self.of_sums(documents, sums)

    def of_sums(self, documents: Documents, sums: np.ndarray) -> np.ndarray:
        """[N, K] logits. Equal rows, such as the empty texts of a search, are computed once."""
        keys = zip(documents.folds.tolist(), map(np.ndarray.tobytes, sums), strict=True)
        firsts: dict[tuple[int, bytes], int] = {}
        equals = [firsts.setdefault(key, row) for row, key in enumerate(keys)]
        rows, repeats = np.unique(equals, return_inverse=True)
        return self._map(_logits, documents.take(rows), sums[rows])[repeats]

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        if all(map(np.all, masks)):
            return self.of_whole(documents)[1][:, self.columns]
        sums = self.encoder.sums(self.encoder.tokenizer.of(documents, masks))
        return self.of_sums(documents, sums)[:, self.columns]

    def _pulled(self, documents: Documents, sums: np.ndarray, directions: np.ndarray) -> np.ndarray:
        lengths = self.encoder.tokenizer.of(documents).lengths
        return self._map(_pulled_back, documents, sums, directions, lengths)

    def _ahead(self, documents: Documents, target: int = 0, aim: Aim | None = None) -> dict[int, Any]:
        """By row, the directions that `aim` foresaw and the slopes along them."""
        if not (aim and self.reader):
            return {}
        foreseen: dict[int, np.ndarray] = {}

        def toward(rows: np.ndarray, sums: np.ndarray) -> np.ndarray:
            own = documents.take(rows)
            directions = aim(own, self.of_sums(own, sums)[:, self.columns])
            directions = side_by_side(self.columns, np.full(len(rows), target), directions)
            foreseen.update(zip(rows.tolist(), directions, strict=True))
            return self._pulled(own, sums, directions)

        slopes = self.reader.read(documents, toward).slopes
        return {row: (directions, slopes[row]) for row, directions in foreseen.items()}

    def read_ahead(self, documents: Documents, target: int, aim: Aim) -> None:
        """Takes the gradient while it first reads the texts, so that `evidence` need not read them again."""
        documents.prepared(self._ahead, target, aim)

    def _slopes(self, documents: Documents, directions: np.ndarray) -> list[np.ndarray]:
        """Each text's slopes along its row of the [N, K] directions."""
        ahead, found = documents.prepared(self._ahead), {}
        for place, row in enumerate(documents.rows.tolist()):
            if row in ahead and np.abs(ahead[row][0] - directions[place]).max() < _ROUNDING:
                found[place] = ahead[row][1]
        if len(places := np.setdiff1d(np.arange(len(documents)), [*found])):
            left = documents.take(places)
            pulled = self._pulled(left, self.of_whole(left)[0], directions[places])
            slopes = self.encoder.read(self.encoder.tokenizer.of(left), None, lambda rows, _: pulled[rows])
            found |= dict(zip(places.tolist(), slopes.slopes.values(), strict=True))
        return [found[place] for place in range(len(documents))]

    def evidence(self, documents: Documents, targets: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        """Each token's evidence, from the gradient by its weight in the attention and the pooling."""
        directions = side_by_side(self.columns, targets, directions)
        slopes, owners = self._slopes(documents, directions), self.encoder.tokenizer.owners_of(documents)
        found = map(of_tokens, slopes, owners, (len(each.tokens) for each in documents))
        return [*map(np.add, found, self._of_keywords(documents, directions))]

    def _of_keywords(self, documents: Documents, directions: np.ndarray) -> Iterator[np.ndarray | float]:
        """Extra evidence for a short text's keywords, to which the gradient is blind.

        Such a text's vector already points at its keywords, so weighing them more hardly turns it.
        """
        (words, places), logits = words_of(documents), self.of_whole(documents)[1]
        for whole, own, shares, direction in zip(
            logits, places, self.keywords(documents), directions, strict=True
        ):
            if own is None:
                yield 0.0
            else:
                leads = words.prepared(self._of_whole)[1][own] @ direction
                yield shares * (OF_LEAD * whole @ direction + OF_WORD * (leads[:-1] - leads[-1]))

    def keywords(self, documents: Documents) -> Iterator[np.ndarray]:
        """For each token of a short text: how much of the text's vector is that word's own."""
        (words, places), sums = words_of(documents), self.of_whole(documents)[0]
        vectors = unit(words.prepared(self._of_whole)[0]) if len(words) else np.zeros((0, sums.shape[1]))
        for whole, own in zip(unit(sums), places, strict=True):
            nearness = np.zeros(1) if own is None else vectors[own] @ whole
            shares = np.maximum(nearness[:-1] - nearness[-1], 0) ** 2
            yield shares / (shares.sum() + UNSHARED)

    def of_whole(self, documents: Documents) -> tuple[np.ndarray, np.ndarray]:
        """The whole texts' [N, F] sums and [N, K] logits, which are computed once."""
        sums, logits = documents.prepared(self._of_whole)
        return sums[documents.rows], logits[documents.rows]
