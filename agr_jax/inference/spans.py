"""From the evidence of single tokens to spans that people can read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agr_jax.core.levels import LEVELS, to_levels
from agr_jax.core.masks import mask_of, spans_of
from agr_jax.core.sentences import sentence_ends
from agr_jax.core.text.overlap import sentence_numbers
from agr_jax.core.tokenizer import is_word
from agr_jax.inference.protocol import Documents, Ranking

_MOST_DECAY = 0.92  # In a very long text, evidence spreads to each next token with this factor.
_HALF_LENGTH = 10  # In a text of this many tokens, that factor is half as large.
_REACH = 24  # Evidence spreads over this many tokens at most.
_CLITICS = frozenset(
    each.replace("'", mark) for each in ["n't", "'s", "'m", "'d", "'re", "'ve", "'ll"] for mark in "'’`´"
)
_MAIN = 0.3  # A token counts as against if its score is below minus this share of the strongest score.
_LEAST_AGAINST = 0.1  # A span against is shown only if it has this much evidence, in log-odds.
_SPANS_AGAINST = 2  # At most this many spans against are shown.


class Shape(NamedTuple):
    """The structure of a text, with one entry for each token."""

    sentences: np.ndarray  # the number of its sentence
    words: np.ndarray  # whether it is a word
    units: np.ndarray  # equal for the two halves of `was n't`


def shapes_of(documents: Documents) -> list[Shape]:
    lengths = np.array([len(each.tokens) for each in documents])
    tokens = [token for each in documents for token in each.tokens]
    forms = {form: place for place, form in enumerate(dict.fromkeys(tokens))}
    ids = np.array([*map(forms.__getitem__, tokens)], np.int64)
    ends = sentence_ends(documents, lengths, tuple(forms), ids)
    words = np.array([*map(is_word, forms)], np.bool_)[ids]
    begins = np.array([form.lower() not in _CLITICS for form in forms], np.bool_)[ids]
    each = (np.split(values, lengths.cumsum()[:-1]) for values in (ends, words, begins))
    return [
        Shape(sentence_numbers(own, word), word, new.cumsum()) for own, word, new in zip(*each, strict=True)
    ]


def standardised(evidence: np.ndarray) -> np.ndarray:
    return evidence / np.sqrt(1e-12 + evidence @ evidence / max(len(evidence), 1))


def spread(values: np.ndarray, shape: Shape, decay: float | None = None) -> np.ndarray:
    """Each token gains from its neighbours in the sentence. By default, the more so in a longer text."""
    count = len(values)
    if not count:
        return values
    decay = _MOST_DECAY * count / (count + _HALF_LENGTH) if decay is None else decay
    weights = decay ** np.abs(np.arange(-_REACH, _REACH + 1))
    places = np.arange(count) + _REACH * shape.sentences  # so that sentences are out of each other's reach
    apart = np.bincount(places, values)
    found = np.convolve(apart, weights / np.linalg.norm(weights))[_REACH + places]
    return (np.bincount(shape.units, found) / np.sqrt(np.bincount(shape.units).clip(1)))[shape.units]


def ranking_of(scores: np.ndarray, shape: Shape) -> Ranking:
    """The Ranking by these scores, in which the best word is always kept."""
    levels = to_levels(scores)
    best = shape.units[np.argmax(levels + LEVELS * shape.words)] if len(levels) else 0
    return Ranking(levels, shape.units == best)


def by_evidence(
    documents: Documents, targets: np.ndarray, evidence: Sequence[np.ndarray] | None
) -> list[Ranking]:
    """The ranker of a model that has no generator."""
    assert evidence is not None
    each = zip(evidence, documents.each(shapes_of), strict=True)
    return [ranking_of(spread(standardised(own), shape), shape) for own, shape in each]


def main_against(evidence: np.ndarray, rationale: np.ndarray, shape: Shape) -> list[np.ndarray]:
    """Masks of the strongest spans against. In all they have at most two tokens, or the rationale's count."""
    scores = spread(evidence, shape)
    mask = (scores < -_MAIN * np.abs(scores).max(initial=0)) & (evidence < 0) & ~rationale
    if mask.sum() > (most := max(2, rationale.sum())):
        mask &= scores < np.sort(scores[mask])[most]
    spans = sorted(
        (evidence[slice(*each)].sum(), each) for each in spans_of(mask) if shape.words[slice(*each)].any()
    )
    return [mask_of([span], len(mask)) for total, span in spans[:_SPANS_AGAINST] if total < -_LEAST_AGAINST]
