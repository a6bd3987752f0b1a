"""How ordinary a text is to the default model: by its vector, and by how many of its n-grams are known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agr_jax.inference.protocol import Documents
from agr_jax.models.default.head import HeadScorer, KernelHead, fit_of, unit
from agr_jax.models.default.ngrams import Ngrams, NgramScorer
from agr_jax.models.default.pieces import Encoded

# Among few classes, a strange text can score well for one, so nearness to the mean text counts for more.
_NEARNESS = 0.1  # Beside the best logit, nearness has at least this weight.
_NEARNESS_A_CLASS = 3.0  # It also has this weight, divided by the number of classes.
_UNKNOWN = 1.5  # A text is stranger once its share of known n-grams is this many deviations below the usual.
_OF_UNKNOWN = 3.0  # That has this weight where the n-grams carry the labels, and less where the head does.
_OF_HEAD = 4.0  # A head's logits spread about this many times as widely as those of the n-grams.
_GARBLED = 2.0  # Gibberish has unknown n-grams and many pieces a word, by this many deviations or more.
_OF_GARBLED = 4.0  # That has this weight, which outweighs whatever the head makes of it.


def wording(
    documents: Documents, encoded: Encoded, model: Ngrams, has_weight: np.ndarray, fits: np.ndarray
) -> np.ndarray:
    """[N, 3]: each text's share of n-grams that are `weighed` in its fit, its tokens a piece, and 1."""
    runs = model.inputs(encoded)
    shares = (runs @ has_weight / np.asarray(runs.sum(axis=1)))[np.arange(len(fits)), fits]
    tokens = np.array([len(each.tokens) for each in documents]) / encoded.lengths.clip(1)
    return np.column_stack([shares, tokens.clip(max=1), np.ones(len(fits))])


def weighed(model: Ngrams) -> np.ndarray:
    """[G + 1, fits]: 1 where a fit has a weight for an n-gram."""
    return np.float32(model.weights.any(axis=2).T)  # type: ignore[return-value]


def typicality(
    head: KernelHead, limits: np.ndarray, sums: np.ndarray, logits: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """[N], from the sums, the head's [N, A, C] logits and the [N, 3] `wording`.

    Each of the [L, 3] `limits` is a line in the wording, and a text loses as much as it lies below one.
    """
    of_head = head.sureness * logits.max(axis=2).mean(axis=1) + (unit(sums) * head.usual).sum(axis=1)
    return of_head + np.minimum(words @ limits.T, 0).sum(axis=1)


def with_spreads(head: KernelHead, sums: np.ndarray, logits: np.ndarray, is_multi_label: bool) -> KernelHead:
    """The head with its two terms of typicality, each scaled by its spread over the held-out rows."""
    best, mean = logits.max(axis=2).mean(axis=1), unit(sums).mean(axis=0)
    # An ordinary multi-label text often has no label, so its best logit says nothing here.
    sureness, nearness = unit(np.array([not is_multi_label, _NEARNESS + _NEARNESS_A_CLASS / logits.shape[2]]))
    return head._replace(
        sureness=np.array(sureness / (best.std() + 1e-6)),
        usual=nearness * mean / ((unit(sums) @ mean).std() + 1e-6),
    )


def limits_of(words: np.ndarray, of_head: float, of_ngrams: float) -> np.ndarray:
    """The two limits, from the held-out rows' `wording` and the weights of the two parts in the blend."""

    def below(direction: np.ndarray, deviations: float) -> np.ndarray:
        values = words @ direction
        return (direction - [0, 0, values.mean()]) / (values.std() + 0.02) + [0, 0, deviations]

    unknown, split = (below(axis, 0) for axis in np.eye(3)[:2])
    carried = of_ngrams / (of_ngrams + _OF_HEAD * of_head)
    return np.stack(
        [_OF_UNKNOWN * carried**2 * below(unknown, _UNKNOWN), _OF_GARBLED * below(unknown + split, _GARBLED)]
    )


@dataclass(frozen=True, eq=False)
class Typicality:
    head: HeadScorer
    ngrams: NgramScorer
    limits: np.ndarray  # A model of format 3 has none.

    @cached_property
    def _has_weight(self) -> np.ndarray:
        return weighed(self.ngrams.model)

    def __call__(self, documents: Documents) -> np.ndarray:
        (sums, logits), model = self.head.of_whole(documents), self.ngrams.model
        encoded, fits = self.ngrams.tokenizer.of(documents), fit_of(documents, len(model.bias))
        words = wording(documents, encoded, model, self._has_weight, fits)
        return typicality(self.head.head, self.limits, sums, logits[:, self.head.columns], words)
