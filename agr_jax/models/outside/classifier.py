"""Wraps a user's classifier as a scorer, and builds an explainer on it."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import NO, YES, Spans, shortened
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import Target
from agr_jax.core.lists import as_list
from agr_jax.core.wording import counted, listing, matching
from agr_jax.inference.budget import FEWEST_CALLS, Budget, checked_calls
from agr_jax.inference.explainer import Explainer, place_among
from agr_jax.inference.protocol import Documents, Masks
from agr_jax.inference.reader import Gives
from agr_jax.models.outside import checks, labels
from agr_jax.models.outside.answers import Answers, Asked, Check


@dataclass(frozen=True, eq=False)
class AskingScorer:
    """Asks the user's model about the text that each mask shows.

    Attributes:
        values: from a class's name to the user's own value, which need not be a string.
        only_label: the one label of a multi-label model that is read, if not all are.
    """

    answers: Answers
    values: dict[str, Any]
    paired: bool
    only_label: int | None = None

    def _begun(self, documents: Documents) -> list[tuple[str, Spans]]:
        self.answers.forget_oldest()
        return [(each.text, each.offsets) for each in documents]

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        texts = documents.each(self._begun)

        def shown() -> Iterator[Asked]:
            for (whole, offsets), document, mask in zip(texts, documents, masks, strict=True):
                text = whole if mask.all() else shortened(whole, offsets, mask)
                yield (text, document.query or "") if self.paired else text

        found = self.answers(shown())
        found = found.reshape(len(found), -1, found.shape[-1])
        return found if self.only_label is None else found[:, [self.only_label]]


class _Opened(NamedTuple):
    """A classifier, with what it says of itself."""

    function: Callable[..., Any]
    classes: Any = None
    multi_label: bool = False
    outputs: Sequence[Sequence[Any]] = ()  # each label's classes, if scikit-learn lists them so
    method: str = ""  # the function's name, such as "decision_function"


def _last_step(model: Any) -> Any:
    """The classifier inside one of scikit-learn's pipelines or searches."""
    if hasattr(model, "best_estimator_"):
        return _last_step(model.best_estimator_)
    return _last_step(model[-1]) if hasattr(model, "named_steps") else model


def _function_of(classifier: Any) -> tuple[Callable[..., Any], str]:
    """The function that tells the most about a text, and its name."""
    # An SVC may score each pair of classes. With three classes that would pass for a score of each.
    has_pairs = getattr(_last_step(classifier), "decision_function_shape", "") == "ovo"
    for name in ("predict_proba", "decision_function", "__call__", "predict"):
        is_usable = not (isinstance(classifier, type) or (has_pairs and name == "decision_function"))
        if is_usable and hasattr(classifier, name):
            if name == "__call__":
                return classifier, getattr(classifier, "__name__", "")
            return getattr(classifier, name), name
    raise AgrError(
        f"{classifier!r:.60} is not a classifier that can be asked. Give a function from a list of strings "
        'to probabilities or labels, an object with predict_proba or decision_function, or "hf:MODEL".'
    )


def _opened(classifier: Any, multi_label: bool | None, paired: bool) -> _Opened:
    if isinstance(classifier, str) and classifier.startswith("hf:"):
        from agr_jax.models.outside.hub_classifier import hub_classifier, is_multi_label

        model = classifier.removeprefix("hf:")
        multi_label = is_multi_label(model) if multi_label is None else multi_label
        return _Opened(*hub_classifier(model, multi_label, paired), multi_label)
    function, method = _function_of(classifier)
    own = getattr(classifier, "classes_", getattr(classifier, "classes", None))
    if isinstance(own, list) and {np.ndim(each) for each in own} == {1}:
        return _Opened(function, None, True, own, method)
    return _Opened(function, own, getattr(_last_step(classifier), "multilabel_", False), (), method)


def _asking(function: Callable[..., Any], paired: bool) -> Callable[[list[Any]], Any]:
    """The function as one of a list of texts or of pairs. It is refused if it cannot take those."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # A compiled function may have no signature.
        signature = inspect.signature(lambda *_: None)
    places = [name for name, each in signature.parameters.items() if each.kind != each.KEYWORD_ONLY]
    by_name = "queries" in signature.parameters and "queries" not in places[:2]  # as our own models take them

    def called(target: Callable[..., Any], asked: list[Any]) -> Any:
        if not paired:
            return target(asked)
        texts, queries = map(list, zip(*asked, strict=True))
        return target(texts, queries=queries) if by_name else target(texts, queries)

    try:
        called(signature.bind, [("", "")])
    except TypeError:
        raise AgrError(
            "The model does not take (texts, queries). Give a function of those two lists."
            if paired
            else "The model does not take texts alone. If it reads pairs, give queries= or --paired."
        ) from None

    def ask(asked: list[Any]) -> Any:
        answer = called(function, asked)
        answer = answer.toarray() if hasattr(answer, "toarray") else answer
        return [*answer] if isinstance(answer, Iterator) else answer

    return ask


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


def _named(count: int | None, given: list[Any] | None, own: list[Any] | None) -> list[Any]:
    """The classes by column, as the user's own values. `count` is None if the model returns no columns."""
    listed = given if given is not None else own if own is not None else [*range(count or 0)]
    names = [*map(str, listed)]
    if len({*names}) < len(names) or count not in (None, len(names)):
        found = "labels" if count is None else counted(count, "column")
        raise AgrError(
            f"The model returns {found}, and the classes are {listing(names)}. "
            "Give each a name of its own, with classes= or --classes."
        )
    return listed if given is None or own is None else _by_column(given, own)


def _renamed(listed: list[Any], own: list[Any] | None) -> dict[Any, Any]:
    """From an answer to its class. Where the classes are words, a number is a place among them."""
    if own is not None and len(own) == len(listed):
        return dict(zip(own, listed, strict=True))
    are_words = all(isinstance(each, str) and not each.lstrip("-").isdigit() for each in listed)
    return dict(enumerate(listed)) if are_words else {each: each for each in listed}


def _check_of(opened: _Opened, first: Any, multi_label: bool, given: list[Any] | None) -> tuple[Check, Gives]:
    """The check for a model that has columns, chosen by its first answer, and what the columns hold."""
    if opened.method == "decision_function":
        return partial(checks.margins, multi_label=multi_label), "scores"
    if not multi_label:
        return checks.probabilities, "probabilities"
    if not labels.are_label_sets(first):
        check = partial(checks.label_probabilities, outputs=opened.outputs)
        return check, "labels" if labels.are_marks(first) else "probabilities"
    if not given:
        raise AgrError("The model returns a list of labels. List all that count, with classes= or --classes.")
    return partial(labels.label_sets, classes=[*map(str, given)]), "labels"


def explainer_of(
    classifier: Any,
    classes: Any = None,
    calls: int | None = None,
    label: Any = None,
    name: str = "",
    multi_label: bool | None = None,
    query: str | None = None,
) -> Explainer:
    """Builds an explainer. It learns what the model returns from the empty text, which every search needs.

    Args:
        label: makes a multi-label model a classifier of two classes: `label`, and not `label`.
        multi_label: None leaves it to the model to say.
        query: for a model of pairs, the first text's query.
    """
    budget, paired = Budget(None if calls is None else checked_calls(calls, FEWEST_CALLS)), query is not None
    opened = _opened(classifier, multi_label, paired)
    given = None if classes is None else as_list("classes", classes)
    own = as_list("classes", [*opened.classes]) if isinstance(opened.classes, Iterable) else None
    ask = _asking(opened.function, paired)
    empty: list[Asked] = ["" if query is None else ("", query)]
    first = ask(empty)
    if multi_label is None:
        multi_label = opened.multi_label or checks.has_table_a_label(first)
    check, gives = _check_of(opened, first, multi_label, given)
    fields: dict[str, Any] = {"budget": budget, "name": name, "paired": paired}
    values: dict[str, Any] = {}
    if check is checks.probabilities and labels.are_labels(first):
        listed = _named(None, given, own)
        answers = Answers(ask, partial(labels.label_names, renamed=_renamed(listed, own), values=values))
        answers.remember(empty, first)
        values |= {str(each): each for each in listed}
        scorer, target = AskingScorer(answers, values, paired), Target("", [*map(str, listed)])
        return labels.LabelExplainer.of(scorer, [target], gives="labels", is_open=not listed, **fields)
    answers = Answers(ask, check)
    listed, place = _named(answers.remember(empty, first).shape[1], given, own), None
    if multi_label and label is not None:
        place = place_among([*map(str, listed)], label, f"--label={label!s:.40} is not one of the labels.")
        listed, multi_label = [f"not {listed[place]}", listed[place]], False
    values = {str(each): each for each in listed}
    targets = [Target(each, (NO, YES)) for each in values] if multi_label else [Target("", [*values])]
    scorer = AskingScorer(answers, values, paired, place)
    return Explainer.of(scorer, targets, gives=gives, multi_label=multi_label, **fields)
