"""The cells of one row of a user's file, to an example."""

from collections.abc import Mapping, Sequence
from typing import Any

from agr_jax.core.errors import AgrError
from agr_jax.data import limits
from agr_jax.data.examples import Example, Offsets, Row, Spans, interned, joined_offsets
from agr_jax.data.formats.cells import as_text, first_item, is_character_span, written_list
from agr_jax.data.formats.columns import Columns
from agr_jax.data.formats.names import SPANS, exact
from agr_jax.data.formats.rationales import NotInText, by_target, parse_rationale
from agr_jax.data.labels import clean_label
from agr_jax.data.notes import Notes
from agr_jax.data.several_labels import is_several
from agr_jax.data.text.tokenizer import split_tokens, tokenize


def parse_row(line: int, cells: Mapping[str, Any], columns: Columns, notes: Notes, to_explain: bool) -> Row:
    """To explain a row we need its offsets, and a bad label or rationale is no reason to stop."""

    def cell(name: str | None) -> Any:
        return None if name is None else cells.get(name)

    names, is_tokens = columns.text, columns.is_tokens
    if is_tokens and cell(names[0]) is None and "text" in cells:  # JSON objects may give either
        names, is_tokens = ("text",), False
    if not any(name in cells for name in names):
        raise AgrError(f"no {names[-1]!r}, which holds the text of the other rows. Give every row that key.")
    values = [cell(name) for name in names]
    text: str | None = None
    offsets: Offsets = ()
    if is_tokens or (len(values) == 1 and isinstance(values[0], list)):
        tokens = given_tokens(values[0])
    else:
        text = "\n".join(filter(None, map(_text, values)))
        if to_explain or cell(columns.rationale) or columns.rationales:
            tokens, offsets = tokenize(text)
            tokens = tokens if to_explain else interned(tokens)
        else:
            tokens = split_tokens(text)
    check_length(tokens)

    def spans_of(marked: Any) -> Spans | None:
        if marked is None:
            return None
        return parse_rationale(
            marked, *(_located(tokens, cell("text"), marked) if text is None else (text, offsets))
        )

    label = rationale = given = None
    answer, rationales = cell(columns.answer), {}
    try:
        if answer == "ignore" or (answer == "reject" and columns.label != columns.answer):
            notes.add("without a label, because the annotator rejected or skipped it", line)
        else:
            given = {name: cell(name) for name in columns.labels} or given_label(cell(columns.label))
            label = None if is_several(given) else clean_label(given)
            marked = {name: cell(column) for name, column in columns.rationales} or cell(columns.rationale)
            # doccano exports a row that nobody has looked at with empty lists.
            if (
                label is None
                and not is_several(given)
                and marked == []
                and exact([str(columns.rationale)], SPANS)
            ):
                given = marked = None
            rationale = None if isinstance(marked, dict) else spans_of(marked)
            for name, own in by_target(marked, given).items():
                if (spans := spans_of(own)) is not None:
                    rationales[name] = spans
    except NotInText:
        notes.add("kept without a rationale, because it is not in the text", line)
    except AgrError:
        if not to_explain:
            raise
        notes.add("with a label or rationale that cannot be read, and is ignored", line)

    environment = clean_label(cell(columns.environment))
    name = "" if cell(columns.id) is None else str(cell(columns.id)).strip()
    query = None if columns.query is None else query_of(cell(columns.query))
    example = Example(tokens, label, rationale, environment, name or None, query, None, rationales or None)
    return Row(line, example, cells, text, offsets, given=given)


def query_of(value: Any) -> str:
    """A list of tokens is joined, and a missing query is empty."""
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else as_text(value)


def given_label(value: Any) -> Any:
    """A list or an object that a cell spells, as that."""
    if isinstance(value, str) and value.startswith(("[", '{"', "{'")):
        listed = written_list(value if value[0] == "[" else f"[{value}]")
        value = value if listed is None else listed if value[0] == "[" else listed[0]
    # Label Studio's short exports write several choices as an object.
    return value.get("choices", value) if isinstance(value, dict) else value


def _located(tokens: Sequence[str], raw: Any, marked: Any) -> tuple[str, Spans]:
    """A text for given tokens. Spans by character count in the row's own, if it has one."""
    if not (isinstance(raw, str) and is_character_span(first_item(marked))):
        return " ".join(tokens), joined_offsets(tokens)
    offsets, end = [], 0
    for token in tokens:
        if (start := raw.find(token, end)) < 0:
            raise AgrError(f"the token {token!r:.40} is not in the text. Give --text_column=text.")
        offsets.append((start, end := start + len(token)))
    return raw, tuple(offsets)


def check_length(tokens: Sequence[str]) -> None:
    if len(tokens) > limits.MAX_TOKENS:
        raise AgrError(
            f"a text of {len(tokens):,} tokens is over the limit of {limits.MAX_TOKENS:,}. Split it up."
        )


def given_tokens(value: Any) -> tuple[str, ...]:
    """A list of tokens, kept as given. In a cell they are a written list, or stand between spaces."""
    if isinstance(value, str):
        # Tokens between spaces may be brackets too, as in `[ 1 ]`.
        listed = None if value.endswith((" ]", " )")) else written_list(value)
        value = value.split() if listed is None else listed
    try:
        if not isinstance(value, Mapping):
            return () if value is None else interned(map(str.__str__, value))
    except TypeError:
        pass
    raise AgrError(f"the tokens {value!r:.60} are not a list of strings. Give the words, not their ids.")


def _text(value: Any) -> str:
    if isinstance(value, dict) and "0" in value:
        raise AgrError('the text is a whole column. Write the file with to_json(orient="records").')
    if isinstance(value, list | dict):
        raise AgrError(f"the text {value!r:.60} is not a string. Name the right field with --text_column.")
    return "" if value is None else str(value)
