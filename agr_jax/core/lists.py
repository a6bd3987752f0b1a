"""Texts from Python sequences: lists, arrays, and the columns and tables of pandas, polars and Arrow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from contextlib import contextmanager
from typing import Any

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.wording import counted, listing


def documents_from_list(name: str, texts: Any, queries: Any = None) -> list[Document]:
    """A text is a string or a list of tokens, and a missing one is empty. One query may serve all."""
    if isinstance(texts, str):
        raise AgrError(f"{name} is one string. Pass a list of texts: [text].")
    values = as_list(name, texts)
    # In a 2-D array, rows of single words are tokens. Anything else is a table.
    is_wide = getattr(texts, "ndim", 1) == 2 and texts.shape[1] > 1
    if is_wide and not all(isinstance(cell, str) and " " not in cell for row in values for cell in row):
        raise AgrError(f"{name} has {texts.shape[1]} columns. Pass the one of the texts: {name}[:, 0].")
    is_one = queries is None or isinstance(queries, str)
    asked = [queries] * len(values) if is_one else [*map(_as_query, as_list("queries", queries))]
    require_one_each(values, name, asked, "query", "queries")
    documents = []
    for index, (text, query) in enumerate(zip(values, asked, strict=True)):
        with at(name, index):
            documents.append(Document.of(_as_text(text), query))
    return documents


def masks_from_list(masks: Any, documents: Sequence[Document]) -> list[np.ndarray]:
    """A 0/1 list for each document's tokens."""
    values = as_list("masks", masks)
    require_one_each(documents, "texts", values, "mask")
    for index, (mask, document) in enumerate(zip(values, documents, strict=True)):
        is_mask = isinstance(mask, list) and all(value in (0, 1) for value in mask)
        if not is_mask or len(mask) != len(document.tokens):
            raise AgrError(
                f"masks[{index}] is {mask!r:.60}. Give a 0 or a 1 for each of the text's "
                f"{counted(len(document.tokens), 'token')}, which `explain` lists."
            )
    return [np.array(mask, bool) for mask in values]


def require_one_each(texts: Sized, name: str, values: Sized, one: str, many: str = "") -> None:
    """Refuses values that are not as many as the texts. `one` and `many` say what the values are."""
    if len(values) != len(texts):
        given = counted(len(texts), name.removesuffix("s"), name)
        raise AgrError(f"{given} but {counted(len(values), one, many)}. Give one for each text.")


def by_text(name: str, values: Any) -> list[Any]:
    """`as_list`, but a table or a dictionary of several columns gives a dictionary for each text."""
    if len(names := column_names(values)) < 2:
        return as_list(name, values)
    columns = [as_list(name, values[column]) for column in names]
    if len({*map(len, columns)}) > 1:
        raise AgrError(f"The columns of {name} differ in length. Give each a value for every text.")
    return [dict(zip(map(str, names), row, strict=True)) for row in zip(*columns, strict=True)]


def column_names(values: Any) -> list[Any]:
    if hasattr(values, "columns") or isinstance(values, Mapping):
        return list(getattr(values, "column_names", getattr(values, "columns", values)))
    return []


@contextmanager
def at(name: str, index: int) -> Iterator[None]:
    """Puts `name[index]` before the message of any AgrError from the block."""
    try:
        yield
    except AgrError as error:
        raise AgrError(f"{name}[{index}]: {error}") from None


def as_list(name: str, values: Any) -> list[Any]:
    """One value for each text. A table or a 2-D array of one column stands for that column."""
    if hasattr(values, "columns") or isinstance(values, Mapping):
        columns = column_names(values)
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
    """A NumPy, pandas, polars or Arrow value as a Python one, with None for any missing value."""
    if type(value) is str:
        return value
    converters = (getattr(value, name, None) for name in ("tolist", "to_list", "as_py"))
    if convert := next(filter(None, converters), None):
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


def _as_query(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
