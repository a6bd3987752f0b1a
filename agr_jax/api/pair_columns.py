"""Pairs as two columns of scikit-learn's X, which its splitters and scorers keep together."""

from typing import Any

from agr_jax.core.errors import AgrError
from agr_jax.core.lists import as_list, column_names
from agr_jax.core.wording import listing, matching


def texts_and_queries(
    X: Any, text_column: str | None, query_column: str | None, paired: bool
) -> tuple[Any, Any]:
    """X as it is and None, unless it has two columns. The text's comes first, unless a name says otherwise.

    Rows of two single words are lists of tokens, unless the model is known to be `paired`.
    """
    if names := column_names(X):
        named = [*map(str, names)]
        for name in (name for name in (text_column, query_column) if name and not matching(named, name)):
            raise AgrError(f"X has no column {name!r:.40}. Its columns are {listing(named)}.")
        text, query = (matching(named, name)[:1] for name in (text_column or "text", query_column or "query"))
        if len(names) == 2:
            swapped = query == named[:1] or (not query and text == named[1:])
            return tuple(X[name] for name in (names[::-1] if swapped else names))
        if text_column:
            return X[names[named.index(text[0])]], X[names[named.index(query[0])]] if query_column else None
        return X, None
    if isinstance(X, str):
        return X, None
    rows = as_list("X", X)
    has_two = rows and all(isinstance(row, list) and len(row) == 2 for row in rows)
    if has_two and (
        paired or any(isinstance(cell, list) or " " in str(cell) for row in rows for cell in row)
    ):
        return [row[0] for row in rows], [row[1] for row in rows]
    return X if hasattr(X, "shape") else rows, None
