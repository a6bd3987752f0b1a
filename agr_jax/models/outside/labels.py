"""Models that return only labels, such as a prompted language model. They may answer with any words."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.facts import Target
from agr_jax.core.lists import as_list
from agr_jax.core.wording import counted
from agr_jax.data.labels import plain
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents, Masks
from agr_jax.inference.results import Result
from agr_jax.models.outside.checks import label_probabilities, refusal

_SURE = 30.0  # The answer's logit is this far above the others, which outweighs any number of them.
_WRAPPING = " \t\r\n\"'`*“”‘’"  # A language model may put these around its answer.


@lru_cache(2**12)
def _bare(name: str) -> str:
    """The form to compare: `**Positive**.` is `positive`, `1.0` is `1`, and `***` stays."""
    return plain(plain(name).strip(_WRAPPING)).removesuffix(".0") or name


def _finder(classes: Sequence[str]) -> Callable[[str], int | None]:
    """Finds an answer's place among the classes: by its exact name, or else by its bare form."""
    exact = {name: place for place, name in enumerate(classes)}
    loose = {_bare(name): place for name, place in exact.items()}
    return lambda name: exact.get(name, loose.get(_bare(name)))


def _listed(answer: Any) -> list[Any]:
    """The answer for each text, or [] if it has no such form."""
    try:
        return as_list("answer", answer)
    except AgrError:
        return []


def _for_each(texts: list[str], answer: Any, wanted: str) -> Iterable[tuple[str, Any]]:
    if len(each := _listed(answer)) != len(texts):
        asked = counted(len(texts), "text")
        raise AgrError(f"The model returned {answer!r:.80} for {asked}. It must return {wanted} for each.")
    return zip(texts, each, strict=True)


def _is_label(value: Any) -> bool:
    return isinstance(value, str | numbers.Integral | Enum | None)


def are_labels(answer: Any) -> bool:
    """Whether it has one label for each text. Floats count only as an array's, and then only if whole."""
    is_flat_array = isinstance(answer, np.ndarray) and answer.ndim == 1
    if not (each := _listed(answer)) or getattr(answer, "ndim", 1) != 1:
        return False
    return all(_is_label(x) or (is_flat_array and isinstance(x, float) and x.is_integer()) for x in each)


def are_label_sets(answer: Any) -> bool:
    """Whether it has the names of each text's labels, as `[["late", "lost"], []]` does."""
    each = _listed(answer)
    return bool(each) and all(
        isinstance(own, set | frozenset) or (isinstance(own, list) and all(isinstance(x, str) for x in own))
        for own in each
    )


def are_marks(answer: Any) -> bool:
    """Whether it is a table of booleans or an array of integers, as a multi-label `predict` returns."""
    if hasattr(answer, "dtype"):
        return getattr(answer.dtype, "kind", "") in ("b", "i", "u")
    each = _listed(answer)
    return bool(each) and all(isinstance(own, list) and {*map(type, own)} == {bool} for own in each)


def label_names(
    texts: list[str], answer: Any, renamed: Mapping[Any, Any], values: dict[str, Any]
) -> np.ndarray:
    """The check for a label a text. It returns their names as [N, 1] objects.

    `renamed` gives the user's class for an answer. Each one that is no string is put in `values`, by name.
    """
    names = []
    for text, own in _for_each(texts, answer, "a label"):
        if not (_is_label(own) or (isinstance(own, float) and own.is_integer())):
            raise refusal(text, own, "It gave labels at first. Give a label always, or [N, C] floats.")
        value = renamed.get(own, own)
        names.append(str(value).strip())
        if type(value) is not str:
            values[names[-1]] = value
    return np.array(names, object)[:, None]


def label_sets(texts: list[str], answer: Any, classes: Sequence[str]) -> np.ndarray:
    """The check for a list of labels a text. It returns [N, A, 2] logits, and passes over other names."""
    marks, place_of = [], _finder(classes)
    for text, own in _for_each(texts, answer, "a list of labels"):
        if not isinstance(own, list | set | frozenset):
            raise refusal(text, own, "It must return a list of labels for each text, or [] for none.")
        places = {place_of(str(name)) for name in own}
        marks.append([place in places for place in range(len(classes))])
    return label_probabilities(texts, marks)


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelExplainer(Explainer):
    """An explainer whose scorer gives the name of a label, which need not be one of its classes.

    Logits have two columns after the classes, for answers that are none of them. The first is for the whole
    text's own answer, and the second for any other. So no text's record depends on what others were told.

    Attributes:
        is_open: whether nobody listed the classes, so that the user may ask about any.
    """

    is_open: bool = False

    @property
    def _classes(self) -> Sequence[str]:
        return self.targets[0].classes

    @cached_property
    def _has_class(self) -> np.ndarray:
        return np.ones((1, len(self._classes) + 2), bool)

    def knowing(self, names: Iterable[Any]) -> "LabelExplainer":
        """A copy that has these classes too, if the user listed none."""
        classes = [*self._classes]
        for name in (str(name) for name in names if name is not None and self.is_open):
            classes += [name] * (_finder(classes)(name) is None)
        return replace(self, targets=(Target("", classes),))

    def with_options(self, *args: Any, **options: Any) -> Explainer:
        knowing = self.knowing([options.get("label"), options.get("versus")])
        if not (changed := Explainer.with_options(knowing, *args, **options)).reads_whole:
            raise AgrError(f"{self} gives only labels, so it cannot decode by share. Leave that option out.")
        return changed

    def _names(self, documents: Documents, masks: Masks) -> list[str]:
        return self.scorer(documents, masks).ravel().tolist() if len(documents) else []

    def normalised(self, logits: np.ndarray, documents: Documents) -> np.ndarray:
        """Takes the scorer's names in place of logits."""
        names, place_of = logits.ravel().tolist(), _finder(self._classes)
        places: list[Any] = [*map(place_of, names)]
        unlisted = np.flatnonzero([place is None for place in places])
        asked = documents.take(unlisted)
        for row, own in zip(unlisted, self._names(asked, asked.whole()), strict=True):
            places[row] = len(self._classes) + (_bare(names[row]) != _bare(own))
        is_answer = np.arange(self._has_class.size) == np.reshape(places, (-1, 1, 1))
        return np.where(is_answer, 0.0, -_SURE)

    def results(self, documents: Documents, wanted: np.ndarray | None) -> list[Result]:
        """Each has the model's own words for the two last columns. They are remembered, so cost no call."""
        found = []
        for row, result in enumerate(super().results(documents, wanted)):
            findings = result.rationales[0].findings if result.rationales else None
            whole = np.ones(len(result.document.tokens), bool)
            flipped = ~findings.flip.mask if findings and findings.flip else whole
            names = self._names(documents.take(np.array([row, row])), [whole, flipped])
            named = replace(self, targets=(Target("", [*self._classes, *names]),))
            found.append(result._replace(explainer=named))
        return found
