"""Wraps a user's classifier as a scorer, and builds an explainer on it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agr_jax.core.documents import Spans, shortened
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import Target
from agr_jax.core.lists import as_list
from agr_jax.core.wording import listing, matching
from agr_jax.inference.budget import FEWEST_CALLS, Budget, checked_calls
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents, Masks
from agr_jax.models.outside.answers import Answers, Probabilities


@dataclass(frozen=True, eq=False)
class AskingScorer:
    answers: Answers
    classes: Sequence[Any]  # as the user's own values, which need not be strings

    def _begun(self, documents: Documents) -> list[tuple[str, Spans]]:
        self.answers.forget_oldest()
        return [(each.text, each.offsets) for each in documents]

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        texts = documents.prepared(self._begun)

        def shown() -> Iterator[str]:
            for row, mask in zip(documents.rows, masks, strict=True):
                yield texts[row][0] if mask.all() else shortened(*texts[row], mask)

        return self.answers(shown())[:, None]


def _opened(classifier: Any, label: Any) -> tuple[Any, Any]:
    """Returns the classifier's function from strings to probabilities, and its classes or None."""
    if isinstance(classifier, str) and classifier.startswith("hf:"):
        from agr_jax.models.outside.hub_classifier import hub_classifier

        return hub_classifier(classifier.removeprefix("hf:"), label)
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba, getattr(classifier, "classes_", getattr(classifier, "classes", None))
    if callable(classifier) and not isinstance(classifier, type):
        return classifier, None
    raise AgrError(
        f"{classifier!r:.60} is not a classifier that can be asked. Give a function from a list of strings "
        'to probabilities, an object with predict_proba, or "hf:MODEL".'
    )


def _by_column(given: list[Any], own: list[Any]) -> list[Any]:
    """Orders the given names by column: the model's own classes in any order, or new names in its order."""
    names = [*map(str, own)]
    places = [[own.index(x)] if x in own else [*map(names.index, matching(names, str(x)))] for x in given]
    if sorted(places) == [[place] for place in range(len(own))]:
        return [given[places.index([place])] for place in range(len(own))]
    for place, (each, found) in enumerate(zip(given, places, strict=True)):
        # A number may name another column, since 0 to 4 may be renamed as 1 to 5 stars.
        if found and place not in found and not str(each).lstrip("-").isdigit():
            raise AgrError(
                f"{str(each)!r} is the model's own name for another column. "
                f"Its classes are {listing(names)}. Give those in any order, or new names in that order."
            )
    return given


def explainer_of(
    classifier: Any, classes: Any = None, calls: int | None = None, label: Any = None, name: str = ""
) -> Explainer:
    """Builds an explainer. It counts the classes by asking about the empty text, which every search needs.

    `label` picks one label of a multi-label model on the Hub.
    """
    budget = Budget(None if calls is None else checked_calls(calls, FEWEST_CALLS))
    function, own = _opened(classifier, label)
    answers = Answers(function, Probabilities())
    count, known = answers([""]).shape[1], own if classes is None else classes
    listed = [*range(count)] if known is None else as_list("classes", known)
    names = [*map(str, listed)]
    if len(names) != count or len({*names}) < count:
        raise AgrError(
            f"The model returns {count} probabilities, and the classes are {listing(names)}. "
            "Give each column a name of its own, with classes= or --classes."
        )
    if classes is not None and isinstance(own, Iterable):
        listed = _by_column(listed, [*own])
    target = Target("", [*map(str, listed)])
    return Explainer.of(AskingScorer(answers, listed), [target], budget=budget, name=name)
