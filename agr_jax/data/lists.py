"""Labelled examples from Python sequences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agr_jax.core.documents import Classes, Document, Spans
from agr_jax.core.errors import AgrError
from agr_jax.core.lists import as_list, at, by_text, column_names, documents_from_list, require_one_each
from agr_jax.core.log import log
from agr_jax.data.formats.rationales import parse_rationale
from agr_jax.data.labels import Places, clean_label
from agr_jax.data.several_labels import is_several, with_labels


def examples_from_lists(
    name: str,
    texts: Any,
    labels: Any,
    environments: Any,
    classes: Classes | None = None,
    rationales: Any = None,
    queries: Any = None,
    multi_label: bool | None = None,
    weights: Any = None,
) -> list[Document]:
    """Returns the examples that have a text and a label, spelled as in `classes` if those are given."""
    examples, given = _listed(name, texts, labels, environments, rationales, queries)
    if weights is not None:
        both = zip(examples, given, _checked_weights(weights, examples), strict=True)
        kept = [(replace(example, weight=weight), cell) for example, cell, weight in both if weight]
        examples, given = [example for example, _ in kept], [cell for _, cell in kept]
    given = [cell if each.tokens else None for each, cell in zip(examples, given, strict=True)]
    examples = [each if each.tokens else Document(()) for each in examples]
    everything = with_labels(examples, given, Places(name), classes, multi_label, _is_table(labels))
    skipped = [index for index, each in enumerate(everything) if not each.is_labelled]
    if len(skipped) == len(everything):
        raise AgrError(f"{name} is empty, or no text in it has a label. Give labelled texts.")
    if skipped:
        log.warning("%d of %s skipped: no text or no label (first at %d).", len(skipped), name, skipped[0])
    return [each for each in everything if each.is_labelled]


def _checked_weights(weights: Any, examples: Sequence[Document]) -> list[float]:
    values = as_list("sample_weight", weights)
    require_one_each(examples, "texts", values, "weight in sample_weight", "weights in sample_weight")
    for index, value in enumerate(values):
        if not (isinstance(value, int | float) and 0 <= value < np.inf):
            raise AgrError(f"sample_weight[{index}] is {value!r:.40}. Give a finite number, 0 or more.")
    if not any(values):
        raise AgrError("Every weight in sample_weight is zero. Give some texts more.")
    return [value / max(values) for value in values]


def examples_to_score(
    texts: Any, labels: Any, rationales: Any, queries: Any, classes: Classes | None, name: str = "labels"
) -> list[Document]:
    """Returns an example for every text. A rationale is 0/1 flags, token spans or substrings."""
    examples, given = _listed("texts", texts, labels, None, rationales, queries)
    return with_labels(examples, given, Places(name), classes, None, _is_table(labels))


def _is_table(labels: Any) -> bool:
    return len(column_names(labels)) > 1


def _listed(
    name: str, texts: Any, labels: Any, environments: Any, rationales: Any, queries: Any
) -> tuple[list[Document], list[Any]]:
    """Returns an example for each text, and beside them the labels as they were given."""
    documents, columns = documents_from_list(name, texts, queries), []
    for other, given in (("labels", labels), ("environments", environments), ("rationales", rationales)):
        read = as_list if other == "environments" else by_text
        values = [None] * len(documents) if given is None else read(other, given)
        require_one_each(documents, name, values, other.removesuffix("s"))
        columns.append(values)
    examples = []
    for index, (each, label, environment, marked) in enumerate(zip(documents, *columns, strict=True)):
        with at(name, index):
            marks: dict[Any, Spans] = {}  # by target. The rationale that serves them all is under None.
            for target, own in (marked if isinstance(marked, dict) else {None: marked}).items():
                if own is not None and (spans := parse_rationale(own, each.text, each.offsets)) is not None:
                    marks[target] = spans
            one, shared = None if is_several(label) else clean_label(label), marks.pop(None, None)
            each = replace(each, label=one, rationale=shared, environment=clean_label(environment))
            examples.append(replace(each, rationales=marks) if marks else each)
    return examples, columns[0]
