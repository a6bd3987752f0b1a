"""How good an order of tokens is, and LIME's order."""

from collections.abc import Callable, Sequence

import numpy as np

Reader = Callable[[np.ndarray], np.ndarray]  # from [M, T] masks of one text to [M, C] probabilities


def area(read: Reader, label: int, ranking: np.ndarray, steps: int = 30) -> float:
    """The label's mean probability as tokens are added in that order, less that as they are removed."""
    sizes = np.unique(np.linspace(1, len(ranking), steps).round())
    shown = np.argsort(np.argsort(-ranking, kind="stable")) < sizes[:, None]
    return float(np.mean(read(shown)[:, label] - read(~shown)[:, label]))


def by_lime(read: Reader, label: int, length: int, samples: int) -> np.ndarray:
    """Over our tokens, each of which it is given as its number."""
    from lime.lime_text import LimeTextExplainer

    def classify(texts: Sequence[str]) -> np.ndarray:
        return read(np.array([np.isin(np.arange(length), [*map(int, text.split())]) for text in texts]))

    explainer, text = (
        LimeTextExplainer(random_state=0, feature_selection="none"),
        " ".join(map(str, range(length))),
    )
    found = explainer.explain_instance(text, classify, [label], num_samples=samples)
    weights = dict(found.as_list(label))
    return np.array([weights[str(place)] for place in range(length)])
