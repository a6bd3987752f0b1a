"""Turns the cells of one row of a user's file into an example."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from agr_jax.core.documents import Document, Spans, checked_tokens, joined_offsets, offsets_in, within_limit
from agr_jax.core.errors import AgrError
from agr_jax.core.tokenizer import split_tokens
from agr_jax.core.wording import counted
from agr_jax.data.formats.cells import (
    as_text,
    first_item,
    is_blank,
    is_character_span,
    label_cell,
    unpacked,
    written_list,
)
from agr_jax.data.formats.columns import Columns
from agr_jax.data.formats.names import SPANS, exact
from agr_jax.data.formats.rationales import NotInText, by_target, parse_rationale
from agr_jax.data.formats.tables import Notes, Row
from agr_jax.data.labels import clean_label
from agr_jax.data.several_labels import is_several


def parse_row(
    line: int, cells: Mapping[str, Any], columns: Columns, notes: Notes, to_explain: bool, fits: Counter[int]
) -> Row:
    """Parses a row. A bad label or rationale is only noted if the row is to be explained or has no text.

    `fits` is the file's tally of how characters are counted, which `parse_rationale` updates.
    """

    def cell(name: str | None) -> Any:
        return None if name is None else cells.get(name)

    names, is_tokens = columns.text, columns.is_tokens
    if is_tokens and cell(names[0]) is None and "text" in cells:  # An object may have `text` instead.
        names, is_tokens = ("text",), False
    if not any(name in cells for name in names):
        raise AgrError(f"no {names[-1]!r}, which holds the text of the other rows. Give every row that key.")
    values = [cell(name) for name in names]
    text: str | None = None
    if is_tokens or (len(values) == 1 and isinstance(values[0], list)):
        tokens = given_tokens(values[0])
    else:
        text = "\n".join(filter(None, map(_text, values)))
        tokens = within_limit(split_tokens(text))

    def spans_of(marked: Any) -> Spans | None:
        if marked is None:
            return None
        located = _located(tokens, cell("text"), marked) if text is None else (text, offsets_in(text, tokens))
        return parse_rationale(marked, *located, fits)

    def label_in(name: str) -> Any:
        written = label_cell(cells, name)
        if (found := unpacked(written)) is None and not is_blank(written):
            notes.add("without a label, because its answers were discarded or disagree", line)
        return _by_name(found, name, columns.class_names)

    given: Any = None
    label = rationale = None
    answer, rationales = cell(columns.answer), {}
    try:
        if answer == "reject" and columns.rejected_as:
            given = label = columns.rejected_as
        elif answer == "ignore" or (answer == "reject" and columns.label != columns.answer):
            notes.add("without a label, because the annotator rejected or skipped it", line)
        else:
            by_column = {name: label_in(name) for name in columns.labels}
            given = label_in(columns.label) if columns.label else by_column or None
            is_one = not (columns.labels or is_several(given))
            label = clean_label(given) if is_one else None
            marked = {name: cell(column) for name, column in columns.rationales} or cell(columns.rationale)
            # In doccano's export, empty lists mean that nobody has looked at the row, so it is not marked.
            if label is None and is_one and marked == [] and exact([str(columns.rationale)], SPANS):
                given = marked = None
            rationale = None if isinstance(marked, dict) else spans_of(marked)
            for name, own in by_target(marked, given).items():
                if (spans := spans_of(own)) is not None:
                    rationales[name] = spans
    except NotInText:
        notes.add("kept without a rationale, because it is not in the text", line)
    except AgrError:
        if tokens and not to_explain:
            raise
        notes.add("with a label or rationale that cannot be read, and is ignored", line)

    environment = clean_label(cell(columns.environment))
    name = "" if cell(columns.id) is None else str(cell(columns.id)).strip()
    query = None if columns.query is None else query_of(cell(columns.query))
    labelled = label, rationale, environment, name or None, query, None, rationales or None
    return Row(Document(tokens, *labelled, raw=text, line=line), cells, given)


def query_of(value: Any) -> str:
    """Returns a query as a string. A list of tokens is joined, and a missing query is empty."""
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else as_text(value)


def _by_name(given: Any, column: str, class_names: Mapping[str, Sequence[str]]) -> Any:
    """Replaces class numbers by their names. A negative number means that the row has no label."""
    if class_names and isinstance(given, list):
        return [_by_name(item, column, class_names) for item in given]
    if class_names and isinstance(given, dict):
        return {key: _by_name(item, f"{column}.{key}", class_names) for key, item in given.items()}
    if not (names := class_names.get(column)) or not isinstance(given, int | float):
        return given
    if given >= len(names):
        classes = counted(len(names), "class", "classes")
        raise AgrError(f"the label {given} has no name among the file's {classes}. Correct it.")
    return names[int(given)] if given >= 0 else None


def _located(tokens: Sequence[str], raw: Any, marked: Any) -> tuple[str, Spans]:
    """Returns a text for the tokens and their offsets in it. Character spans refer to the row's raw text."""
    if not (isinstance(raw, str) and is_character_span(first_item(marked))):
        return " ".join(tokens), joined_offsets(tokens)
    try:
        return raw, offsets_in(raw, tokens)
    except ValueError:
        raise AgrError("the tokens are not in the text. Give --text_column=text.") from None


def given_tokens(value: Any) -> tuple[str, ...]:
    """Returns a row's tokens unchanged. A string holds them as a written list, or between spaces."""
    if isinstance(value, str):
        # A bracket after a space is itself a token, as in `[ 1 ]`, and closes no list.
        listed = None if value.endswith((" ]", " )")) else written_list(value)
        value = value.split() if listed is None else listed
    return () if value is None else checked_tokens(value)


def _text(value: Any) -> str:
    if isinstance(value, dict) and "0" in value:
        raise AgrError('the text is a whole column. Write the file with to_json(orient="records").')
    if isinstance(value, list | dict):
        raise AgrError(f"the text {value!r:.60} is not a string. Name the right field with --text_column.")
    return "" if value is None else str(value)
