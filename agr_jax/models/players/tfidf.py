"""The baseline that people would use otherwise: TF-IDF of words and word pairs, and logistic regression."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.facts import Target, columns_of
from agr_jax.inference.protocol import Documents, Masks

_MOST_WEIGHTS = 8_000_000  # The rarest terms are dropped until terms × classes fits in this.
_C = 10  # scikit-learn's inverse strength of regularisation
_C_FOR_RARE_LABELS = 3  # the same for multi-label data, whose classes are also weighed equally
# A word has two letters or more, as in scikit-learn, or is one character of a script that has no spaces.
_WORD = r"\b\w\w+\b|[^\W\x00-\u0dff]"
_CLITIC = re.compile(r" (?=n['’`´]t\b)", re.IGNORECASE)


def _joined(texts: Iterable[Sequence[str]]) -> list[str]:
    """Joins tokens back into nearly the text that was typed: `was n't` becomes `wasn't` again."""
    return [_CLITIC.sub("", " ".join(tokens)) for tokens in texts]


def _vectorizer(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # It is slow to import.

    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=_WORD, **options)


def _regression(multi_label: bool) -> Any:
    from sklearn.linear_model import LogisticRegression

    model, c = LogisticRegression(max_iter=300), _C_FOR_RARE_LABELS if multi_label else _C
    # Since version 1.10, scikit-learn takes `alpha`, which is 1 / C.
    penalty = {"alpha": 1 / c} if "alpha" in model.get_params() else {"C": c}
    return model.set_params(**penalty, class_weight="balanced" if multi_label else None)


class Tfidf(NamedTuple):
    terms: np.ndarray  # the terms as UTF-8 bytes, one on each line
    idf: np.ndarray
    weights: np.ndarray  # [terms, the classes of all targets side by side]
    bias: np.ndarray
    shifts: np.ndarray | None = None  # [folds, A]: for multi-label data, they move each threshold to 0

    @classmethod
    def fit(
        cls,
        texts: Iterable[Sequence[str]],
        labels: np.ndarray,
        row_weights: np.ndarray,
        multi_label: bool = False,
    ) -> "Tfidf":
        """Fits a regression for each target. `labels` and `row_weights` are [N, A]."""
        counts = np.concatenate([np.bincount(label[label >= 0]) for label in labels.T])
        vectorizer = _vectorizer(min_df=2, max_features=_MOST_WEIGHTS // len(counts), dtype=np.float32)
        try:
            inputs = vectorizer.fit_transform(_joined(texts))
        except ValueError:  # No word occurs in two texts, so only the classes' frequencies are left.
            return cls(np.zeros(0, np.uint8), np.zeros(0), np.zeros((0, len(counts))), np.log(counts))
        weights, bias = [], []
        for label, counted in zip(labels.T, row_weights.T, strict=True):
            model, known = _regression(multi_label), label >= 0
            with warnings.catch_warnings(action="ignore"):  # It warns of convergence and rare classes.
                model.fit(inputs if known.all() else inputs[known], label[known], counted[known])
            sides = np.array([0, 1] if label.max() == 1 else 1, np.float32)
            weights.append(sides * model.coef_.T)
            bias.append(sides * model.intercept_)
        terms = np.frombuffer("\n".join(vectorizer.get_feature_names_out()).encode(), np.uint8)
        return cls(terms, vectorizer.idf_, np.hstack(weights), np.hstack(bias))


@dataclass(frozen=True, eq=False)
class TfidfScorer:
    """The baseline as a scorer. It reads any query, and also the text unless `reads_text` is False."""

    model: Tfidf
    targets: Sequence[Target]
    reads_text: bool = True

    def words(self, document: Document, mask: np.ndarray) -> list[str]:
        return [*document.query_tokens, *compress(document.tokens, mask.tolist() if self.reads_text else ())]

    @cached_property
    def _vectorizer(self) -> Any:
        vectorizer = _vectorizer(vocabulary=self.model.terms.tobytes().decode().split("\n"))
        vectorizer.idf_ = self.model.idf
        return vectorizer

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        model, logits = self.model, np.tile(self.model.bias, (len(documents), 1))
        if len(model.idf):
            inputs = self._vectorizer.transform(_joined(map(self.words, documents, masks)))
            logits = logits + inputs @ model.weights
        logits = logits[:, columns_of(self.targets)]
        return logits if model.shifts is None else logits + model.shifts[documents.folds, :, None] * [0, 1]
