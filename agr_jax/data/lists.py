"""Examples from Python sequences: lists, NumPy arrays, and pandas' Series and DataFrames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.data.examples import Classes, Example, Record, Spans, interned
from agr_jax.data.formats.files import record_from_text
from agr_jax.data.formats.rationales import parse_rationale
from agr_jax.data.formats.rows import query_of
from agr_jax.data.labels import clean_label, listing
from agr_jax.data.notes import log
from agr_jax.data.several_labels import Places, is_several, with_labels


def examples_from_lists(
    name: str,
    texts: Any,
    labels: Any,
    environments: Any,
    classes: Classes | None = None,
    rationales: Any = None,
    queries: Any = None,
    multi_label: bool | None = None,
) -> list[Example]:
    """For training: those that have both a text and a label, spelled as in `classes` if they are given."""
    examples, given = _listed(name, texts, labels, environments, rationales, queries)
    given = [cell if each.tokens else None for each, cell in zip(examples, given, strict=True)]
    examples = [each if each.tokens else Example(()) for each in examples]
    everything = with_labels(examples, given, _places(name, given), classes, multi_label)
    skipped = [index for index, each in enumerate(everything) if not each.is_labelled]
    if len(skipped) == len(everything):
        raise AgrError(f"{name} is empty, or no text in it has a label. Give labelled texts.")
    if skipped:
        log.warning("%d of %s skipped: no text or no label (first at %d).", len(skipped), name, skipped[0])
    return [each for each in everything if each.is_labelled]


def examples_to_score(
    texts: Any, labels: Any, rationales: Any, queries: Any, classes: Classes
) -> list[Example]:
    """One for each text. A rationale is written as in a file: 0/1 flags, token spans or substrings."""
    examples, given = _listed("texts", texts, labels, None, rationales, queries)
    return with_labels(examples, given, _places("labels", given), classes, None)


def _places(name: str, rows: Sequence[Any]) -> Places:
    return Places(name, range(1, len(rows) + 1), "example")


def records_from_list(name: str, texts: Any, queries: Any = None) -> list[Record]:
    """A text is a string or a list of tokens, and a missing one is empty. One query may serve all."""
    if isinstance(texts, str):
        raise AgrError(f"{name} is one string. Pass a list of texts: [text].")
    values = _as_list(name, texts)
    # In a 2-D array, rows of single words are tokens. Anything else is a table.
    is_wide = getattr(texts, "ndim", 1) == 2 and texts.shape[1] > 1
    if is_wide and not all(isinstance(cell, str) and " " not in cell for row in values for cell in row):
        raise AgrError(f"{name} has {texts.shape[1]} columns. Pass the one of the texts: {name}[:, 0].")
    is_one = queries is None or isinstance(queries, str)
    asked = [queries] * len(values) if is_one else [*map(query_of, _as_list("queries", queries))]
    if len(asked) != len(values):
        raise AgrError(f"{len(values)} {name} but {len(asked)} queries. Give one for each text.")
    records = []
    for index, (text, query) in enumerate(zip(values, asked, strict=True)):
        with _at(name, index):
            records.append(record_from_text(_as_text(text), query))
    return records


def masks_from_list(masks: Any, records: Sequence[Record]) -> list[np.ndarray]:
    """A 0/1 list for each record's tokens."""
    values = _as_list("masks", masks)
    if len(values) != len(records):
        raise AgrError(f"{len(records)} texts but {len(values)} masks. Give one for each text.")
    for index, (mask, record) in enumerate(zip(values, records, strict=True)):
        if not (
            isinstance(mask, list) and len(mask) == len(record.tokens) and all(x in (0, 1) for x in mask)
        ):
            raise AgrError(
                f"masks[{index}] is {mask!r:.60}. Give a 0 or a 1 for each of the text's "
                f"{len(record.tokens)} tokens, which `explain` lists."
            )
    return [np.array(mask, bool) for mask in values]


def _listed(
    name: str, texts: Any, labels: Any, environments: Any, rationales: Any, queries: Any
) -> tuple[list[Example], list[Any]]:
    """An example for each text, and what was given for its label."""
    records, columns = records_from_list(name, texts, queries), []
    for other, given in (("labels", labels), ("environments", environments), ("rationales", rationales)):
        values = [None] * len(records) if given is None else by_text(other, given)
        if len(values) != len(records):
            raise AgrError(f"{len(records)} {name} but {len(values)} {other}. Give one for each text.")
        columns.append(values)
    examples = []
    for index, (record, label, environment, marked) in enumerate(zip(records, *columns, strict=True)):
        with _at(name, index):
            each: dict[Any, Spans] = {
                target: spans
                for target, own in (marked if isinstance(marked, dict) else {None: marked}).items()
                if (spans := parse_rationale(own, record.text, record.offsets)) is not None
            }
            one = None if is_several(label) else clean_label(label)
            example = Example(interned(record.tokens), one, each.pop(None, None), clean_label(environment))
            examples.append(replace(example, query=record.example.query, rationales=each or None))
    return examples, columns[0]


def by_text(name: str, values: Any) -> list[Any]:
    """`_as_list`, but a table or a dictionary of several columns gives a dictionary for each text."""
    if name == "environments" or len(names := _column_names(values)) < 2:
        return _as_list(name, values)
    columns = [_as_list(name, values[column]) for column in names]
    if len({*map(len, columns)}) > 1:
        raise AgrError(f"The columns of {name} differ in length. Give each a value for every text.")
    return [dict(zip(map(str, names), row, strict=True)) for row in zip(*columns, strict=True)]


def _column_names(values: Any) -> list[Any]:
    if hasattr(values, "columns") or isinstance(values, Mapping):
        return list(getattr(values, "column_names", getattr(values, "columns", values)))
    return []


@contextmanager
def _at(name: str, index: int) -> Iterator[None]:
    try:
        yield
    except AgrError as error:
        raise AgrError(f"{name}[{index}]: {error}") from None


def _as_list(name: str, values: Any) -> list[Any]:
    """One value for each text. A table or a 2-D array of one column stands for that column."""
    if hasattr(values, "columns") or isinstance(values, Mapping):
        columns = _column_names(values)
        if len(columns) != 1 or isinstance(values, Mapping):
            raise AgrError(
                f"{name} is a table with the columns {listing(columns)}. "
                f"Pass the one that holds the {name}, as in table[{next(iter(columns), 'text')!r:.40}]."
            )
        values = values[columns[0]]
    shape: tuple[int, ...] = getattr(values, "shape", (0,))
    if isinstance(values, str | bytes | Set) or not isinstance(values, Iterable) or len(shape) not in (1, 2):
        raise AgrError(
            f"{name} is {values!r:.60}. Pass a list, a 1-D array or a Series, with one for each text."
        )
    if len(shape) == 2 and shape[1] == 1 and name not in ("rationales", "masks"):
        values = np.asarray(values)[:, 0]
    return [_plain(value) for value in values]


def _plain(value: Any) -> Any:
    """NumPy's, pandas' and Arrow's values as Python's, and None for all that they call missing."""
    if type(value) is str:
        return value
    if convert := getattr(value, "tolist", None) or getattr(value, "as_py", None):
        value = convert()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return None if type(value).__name__ == "NAType" or value != value else value


def _as_text(value: Any) -> Any:
    if isinstance(value, bytes | Mapping):
        raise AgrError(f"{value!r:.60} is not a text. Pass a string, or a list of tokens.")
    return "" if value is None else value if isinstance(value, Iterable) else str(value)
