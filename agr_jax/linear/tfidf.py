"""The baseline that people would use otherwise: TF-IDF of words and word pairs, and logistic regression."""

import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

_MOST_WEIGHTS = 8_000_000
_FOR_RARE_LABELS = {"C": 3, "class_weight": "balanced"}
# scikit-learn's words, of two letters or more; and single characters in scripts that have no spaces.
_WORD = r"\b\w\w+\b|[^\W\x00-\u0dff]"
_CLITIC = re.compile(r" (?=n['’`´]t\b)", re.IGNORECASE)


def _joined(texts: Iterable[Sequence[str]]) -> list[str]:
    """As near to what was typed as the baseline can tell: `was n't` is `wasn't` again."""
    return [_CLITIC.sub("", " ".join(tokens)) for tokens in texts]


def _vectorizer(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # here, since it takes a second to load

    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=_WORD, **options)


class Tfidf(NamedTuple):
    terms: np.ndarray  # their UTF-8, a line each
    idf: np.ndarray
    weights: np.ndarray  # [terms, C]
    bias: np.ndarray  # [C]

    @classmethod
    def fit(cls, texts: Iterable[Sequence[str]], labels: np.ndarray, multi_label: bool = False) -> "Tfidf":
        """For [N, A] labels, the classes of all targets stand side by side."""
        from sklearn.linear_model import LogisticRegression

        columns = np.atleast_2d(labels.T)
        counts = np.concatenate([np.bincount(label[label >= 0]) for label in columns])
        vectorizer = _vectorizer(min_df=2, max_features=_MOST_WEIGHTS // len(counts), dtype=np.float32)
        try:
            inputs = vectorizer.fit_transform(_joined(texts))
        except ValueError:  # no word is in two texts
            return cls(np.zeros(0, np.uint8), np.zeros(0), np.zeros((0, len(counts))), np.log(counts))
        weights, bias = [], []
        for label in columns:
            model = LogisticRegression(max_iter=300, **_FOR_RARE_LABELS if multi_label else {"C": 10})
            with warnings.catch_warnings(action="ignore"):  # of convergence, and of classes with few rows
                model.fit(inputs if label.min() >= 0 else inputs[label >= 0], label[label >= 0])
            sides = np.array([0, 1] if label.max() == 1 else 1, np.float32)
            weights.append(sides * model.coef_.T)
            bias.append(sides * model.intercept_)
        terms = np.frombuffer("\n".join(vectorizer.get_feature_names_out()).encode(), np.uint8)
        return cls(terms, vectorizer.idf_, np.hstack(weights), np.hstack(bias))

    def only(self, columns: slice) -> "Tfidf":
        return self._replace(weights=self.weights[:, columns], bias=self.bias[columns])

    def logits(self, texts: Iterable[Sequence[str]]) -> np.ndarray:
        """[N, C]."""
        joined = _joined(texts)
        logits = np.tile(self.bias, (len(joined), 1))
        if len(self.idf):
            vectorizer = _vectorizer(vocabulary=self.terms.tobytes().decode().split("\n"))
            vectorizer.idf_ = self.idf
            logits = logits + vectorizer.transform(joined) @ self.weights
        return logits

    def probabilities(self, texts: Iterable[Sequence[str]]) -> np.ndarray:
        return softmax(self.logits(texts), axis=1)
