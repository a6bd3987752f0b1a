"""The default model's linear part: a weight for each piece, and for each run (n-gram) of pieces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from agr_jax.inference.protocol import Documents, Masks
from agr_jax.models.default.head import fit_of, side_by_side
from agr_jax.models.default.pieces import Encoded, Tokenizer, of_tokens
from agr_jax.models.ngrams import Runs, length_factor, places_in, presence, shared_out

# N-grams are hashed. Hundreds share a bucket, yet a phrase that several texts have can still be read back.
BUCKETS = 2**22
PRIME = 2**31 - 1  # The hash of an n-gram is taken modulo this prime.
MIXER = 1_000_003  # The hash is multiplied by this after each piece.
EDGE = -1  # This id stands before and after each text.


def _reduced(values: Any) -> Any:
    return values % np.uint32(PRIME)


def _mixed(values: Any) -> Any:
    """values · MIXER % PRIME, in the 32 bits that JAX has. Modulo PRIME, a shift is a rotation of 31 bits."""
    total = 0 * values
    for shift in (0, 11, 22):
        part = (values >> shift & 2047) * MIXER
        total = _reduced(total + ((part << shift & PRIME) | part >> (31 - shift)))
    return total


def bucket_of(side: int, *ids: Any) -> Any:
    """The hash bucket of each n-gram, for NumPy or JAX ids. `side` is 0 in a text and 1 in a query."""
    mixed: Any = np.uint32(1 + side)
    for each in ids:
        mixed = _mixed(_reduced((each + 2).astype(np.uint32) + mixed))
    return (_mixed(mixed) % BUCKETS).astype(np.int32)


def joined(texts: Sequence[np.ndarray]) -> np.ndarray:
    edge = np.array([EDGE], np.int32)
    return np.concatenate([edge, *(part for text in texts for part in (text, edge))])


def candidates(ids: Any, longest: int, side: int = 0) -> Iterator[tuple[Any, Any, Any]]:
    """By length from 1, for each start in `joined` ids: its text, whether an n-gram fits, and its bucket.

    An n-gram may begin or end at an edge. The shapes do not depend on the values, so JAX can trace this.
    """
    is_edge = ids == EDGE
    rows = is_edge.cumsum(dtype=np.int32) - 1
    for size in range(1, longest + 1):
        count = max(len(ids) - size + 1, 0)
        is_run = ~is_edge if size == 1 else rows[:count] == rows[size - 2 :][:count]
        yield rows[:count], is_run, bucket_of(side, *(ids[step:][:count] for step in range(size)))


def runs_of(ids: np.ndarray, longest: int, side: int = 0) -> list[Runs]:
    each = candidates(ids, longest, side)
    return [Runs(rows[is_run], np.flatnonzero(is_run), buckets[is_run]) for rows, is_run, buckets in each]


def in_buckets(texts: Sequence[np.ndarray], longest: int, side: int) -> Any:
    """The [N, BUCKETS] `presence` of the n-grams of texts, or of queries."""
    return presence(runs_of(joined(texts), longest, side), np.array([*map(len, texts)], np.float32), BUCKETS)


def of_both_sides(encoded: Encoded, longest: int) -> Any:
    found = in_buckets(encoded.texts, longest, 0)
    return found if encoded.queries is None else found + in_buckets(encoded.queries, longest, 1)


class Ngrams(NamedTuple):
    """The weights of G hashed n-grams. They have a first axis of fits, as a KernelHead's do."""

    buckets: np.ndarray  # [G + 1] rising, with the sentinel
    weights: np.ndarray  # [fits, G + 1, K]
    bias: np.ndarray  # [fits, K]
    longest: Any  # the most pieces in an n-gram

    def places(self, buckets: Any) -> Any:
        return places_in(self.buckets, buckets)

    def known(self, inputs: Any) -> Any:
        """[N, G + 1]: the columns of [N, BUCKETS] inputs, mapped to the model's own buckets."""
        shape = inputs.shape[0], len(self.buckets)
        return sparse.csr_matrix((inputs.data, self.places(inputs.indices), inputs.indptr), shape)

    def inputs(self, encoded: Encoded) -> Any:
        return self.known(of_both_sides(encoded, int(self.longest)))

    def logits(self, encoded: Encoded, fits: np.ndarray) -> np.ndarray:
        """[N, K], each text's from its own one of the fits."""
        inputs, logits = self.inputs(encoded), self.bias[fits]
        for fit in np.unique(fits):
            logits[fits == fit] += inputs[fits == fit] @ self.weights[fit]
        return logits  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class NgramScorer:
    model: Ngrams
    tokenizer: Tokenizer
    columns: np.ndarray

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        fits = fit_of(documents, len(self.model.bias))
        return self.model.logits(self.tokenizer.of(documents, masks), fits)[:, self.columns]

    @cached_property
    def _ranges(self) -> np.ndarray:
        """[fits, G + 1, A]: how far each n-gram's weights for a target's classes lie apart."""
        return np.ptp(self.model.weights[:, :, self.columns], axis=-1)  # type: ignore[no-any-return]

    def sizes(self, documents: Documents, targets: np.ndarray) -> Iterator[np.ndarray]:
        """How much each token's n-grams weigh, for whichever class. So it knows nothing of the verdict."""
        model, encoded, owners = self.model, self.tokenizer.of(documents), self.tokenizer.owners_of(documents)
        ids, fits = joined(encoded.texts), fit_of(documents, len(model.bias))
        found = np.zeros(len(ids))
        for length, (rows, starts, buckets) in enumerate(runs_of(ids, int(model.longest)), 1):
            shares = self._ranges[fits[rows], model.places(buckets), targets[rows]] / length
            for step in range(length):
                found[starts + step] += shares
        each = np.split(found[ids != EDGE], encoded.lengths.cumsum()[:-1])
        return map(of_tokens, each, owners, (len(document.tokens) for document in documents))

    def evidence(self, documents: Documents, targets: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        """The weights of a token's n-grams, less that of the pair which its neighbours form without it."""
        model, encoded, owners = self.model, self.tokenizer.of(documents), self.tokenizer.owners_of(documents)
        ids, tokens, fits = joined(encoded.texts), joined(owners), fit_of(documents, len(model.bias))
        directions = side_by_side(self.columns, targets, directions)

        def worth(rows: np.ndarray, buckets: np.ndarray) -> np.ndarray:
            weights = model.weights[fits[rows], model.places(buckets)]
            return np.einsum("nk,nk->n", weights, directions[rows])

        begins = np.r_[True, tokens[1:] != tokens[:-1]]
        runs = runs_of(ids, int(model.longest))
        found, totals = shared_out(runs, worth, begins, len(encoded))
        rows, places, _ = runs[0]
        # In a shorter text the other n-grams count more.
        found[places] -= totals[rows] / (2 * encoded.lengths[rows] + 2)
        rows, firsts = rows[begins[places]], places[begins[places]]
        following = np.flatnonzero(begins)[begins.cumsum()[firsts]]
        found[firsts] -= worth(rows, bucket_of(0, ids[firsts - 1], ids[following]))
        each = np.split(found[places], encoded.lengths.cumsum()[:-1])
        return [
            of_tokens(own * length_factor(len(own)), whose, len(document.tokens))
            for own, whose, document in zip(each, owners, documents, strict=True)
        ]
