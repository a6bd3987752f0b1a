"""The default model's linear part: a weight for each piece, and for each run (n-gram) of pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from agr_jax.inference.protocol import Documents, Masks
from agr_jax.models.default.head import fit_of, side_by_side
from agr_jax.models.default.pieces import Encoded, Tokenizer, of_tokens

# N-grams are hashed. Hundreds share a bucket, yet a phrase that several texts have can still be read back.
BUCKETS = 2**22
PRIME = 2**31 - 1  # The hash of an n-gram is taken modulo this prime.
MIXER = 1_000_003  # The hash is multiplied by this after each piece.
EDGE = -1  # This id stands before and after each text.


class Ngrams(NamedTuple):
    """The weights of G hashed n-grams. They have a first axis of fits, as a KernelHead's do."""

    buckets: np.ndarray  # [G + 1] rising; the last is above all others, and has no weight
    weights: np.ndarray  # [fits, G + 1, K]
    bias: np.ndarray  # [fits, K]
    longest: Any  # the most pieces in an n-gram

    def places(self, buckets: Any) -> Any:
        """The row of the weights for each bucket, or the last if it has none. NumPy or JAX arrays."""
        arrays = buckets.__array_namespace__()
        found = arrays.searchsorted(self.buckets, buckets)
        return arrays.where(self.buckets[found] == buckets, found, len(self.buckets) - 1)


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


def length_factor(pieces: Any) -> Any:
    """The factor by which an n-gram counts less in a text of more pieces."""
    return (pieces + 1) ** -0.5


class Runs(NamedTuple):
    """Every run of one length in some texts, which lie end to end with an edge between them."""

    rows: np.ndarray
    starts: np.ndarray
    buckets: np.ndarray


def joined(texts: Sequence[np.ndarray]) -> np.ndarray:
    edge = np.array([EDGE], np.int32)
    return np.concatenate([edge, *(part for text in texts for part in (text, edge))])


def runs_of(ids: np.ndarray, longest: int, side: int = 0) -> list[Runs]:
    """The n-grams of `joined` ids, for each length from 1. An n-gram may begin or end at an edge."""
    is_edge, found = ids == EDGE, []
    rows = np.cumsum(is_edge, dtype=np.int32) - 1
    for size in range(1, longest + 1):
        starts = np.arange(max(len(ids) - size + 1, 0), dtype=np.int32)
        starts = starts[~is_edge if size == 1 else rows[starts] == rows[starts + size - 2]]
        found.append(Runs(rows[starts], starts, bucket_of(side, *(ids[starts + n] for n in range(size)))))
    return found


def presence(encoded: Encoded, longest: int) -> Any:
    """[N, BUCKETS]: a run counts once in a text, and less in a longer one."""
    total = None
    for side, texts in enumerate((encoded.texts, encoded.queries)):
        if texts is not None:
            rows, _, buckets = map(np.concatenate, zip(*runs_of(joined(texts), longest, side), strict=True))
            found = sparse.csr_matrix((np.ones(len(rows), bool), (rows, buckets)), (len(texts), BUCKETS))
            scales = np.repeat(length_factor(np.array([*map(len, texts)], np.float32)), np.diff(found.indptr))
            found = sparse.csr_matrix((scales, found.indices, found.indptr), found.shape)
            total = found if total is None else total + found
    return total


def known(inputs: Any, model: Ngrams) -> Any:
    """[N, G + 1]: the columns of a `presence` matrix, mapped to the model's own buckets."""
    shape = inputs.shape[0], len(model.buckets)
    return sparse.csr_matrix((inputs.data, model.places(inputs.indices), inputs.indptr), shape)


def ngram_logits(model: Ngrams, encoded: Encoded, fits: np.ndarray) -> np.ndarray:
    """[N, K], each text's from its own one of the model's fits."""
    inputs, logits = known(presence(encoded, int(model.longest)), model), model.bias[fits]
    for fit in np.unique(fits):
        logits[fits == fit] += inputs[fits == fit] @ model.weights[fit]
    return logits  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class NgramScorer:
    model: Ngrams
    tokenizer: Tokenizer
    columns: np.ndarray

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        fits = fit_of(documents, len(self.model.bias))
        return ngram_logits(self.model, self.tokenizer.of(documents, masks), fits)[:, self.columns]

    def evidence(self, documents: Documents, targets: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        """The weights of a token's n-grams, less that of the pair which its neighbours form without it.

        An n-gram that occurs several times in a text shares its weight among those places.
        """
        model, encoded, owners = self.model, self.tokenizer.of(documents), self.tokenizer.owners_of(documents)
        ids, tokens, fits = joined(encoded.texts), joined(owners), fit_of(documents, len(model.bias))
        directions = side_by_side(self.columns, targets, directions)

        def worth(rows: np.ndarray, buckets: np.ndarray) -> np.ndarray:
            weights = model.weights[fits[rows], model.places(buckets)]
            return np.einsum("nk,nk->n", weights, directions[rows])

        begins = np.r_[True, tokens[1:] != tokens[:-1]]
        found, totals, runs = np.zeros(len(ids)), np.zeros(len(encoded)), runs_of(ids, int(model.longest))
        for size, (rows, starts, buckets) in enumerate(runs, 1):
            _, same, counts = np.unique(rows * np.int64(BUCKETS) + buckets, False, True, True)
            shares = worth(rows, buckets) / counts[same]
            totals += np.bincount(rows, shares, len(totals))
            for step in range(size):  # once for each token that the run touches
                found[starts + step] += shares * (begins[starts + step] | (step == 0))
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
