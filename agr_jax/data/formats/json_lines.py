"""Reads JSON Lines and JSON arrays as tables, and writes examples as JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from agr_jax.core.documents import Document, Present
from agr_jax.core.errors import AgrError
from agr_jax.data import limits
from agr_jax.data.formats import label_studio
from agr_jax.data.formats.streams import check_unpacked_size, read_lines
from agr_jax.data.formats.tables import Cells, Table
from agr_jax.data.notes import Notes

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_OBJECT = '{"text": "...", "label": "..."}'

_decoded = json.JSONDecoder(parse_constant=lambda _: None).decode  # pandas writes a missing value as NaN


def example_line(example: Document) -> str:
    """Returns the example's fields that are set, as one line of JSON that the readers accept."""
    values = {field.name: getattr(example, field.name) for field in fields(example) if field.compare}
    if isinstance(example.labels, Present):
        values["labels"] = example.labels.names
    return json.dumps({name: value for name, value in values.items() if value is not None})


def read_objects(path: Path, notes: Notes) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(path):
        if line.strip() == "{":
            raise AgrError(
                f"{path}, line {number}: an object that runs over several lines. "
                f"Write one on each line, such as {_OBJECT}, or one array of them."
            )
        if line.strip():
            value = _parsed(line, path, number, "Write one whole object on each line, or one array of them.")
            if not isinstance(value, dict):
                raise AgrError(
                    f"{path}, line {number}: not a JSON object. Write one on each line, such as {_OBJECT}."
                )
            yield number, _mended(value, number, notes) if _SURROGATE_ESCAPE.search(line) else value


def open_lines(path: Path) -> Table:
    return Table("JSON Lines", lambda notes, needed: _flat(read_objects(path, notes), notes))


def open_array(path: Path) -> Table:
    """Opens a JSON array of objects or of texts. The whole array is held in memory."""
    lines, size = [], 0
    for _, line in read_lines(path, limits.MAX_BYTES_AT_ONCE):
        check_unpacked_size(size := size + len(line), path, limits.MAX_BYTES_AT_ONCE)
        lines.append(line)
    content = "".join(lines)
    items = _parsed(content, path, 1, "Write one array of objects, or one object on each line.")
    has_escapes = _SURROGATE_ESCAPE.search(content)

    def objects(notes: Notes) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, item in enumerate(items, 1):
            if not isinstance(item, dict | str):
                raise AgrError(f"{path}, item {number}: not a JSON object. Write each as {_OBJECT}.")
            cells = {"text": item} if isinstance(item, str) else item
            yield number, _mended(cells, number, notes) if has_escapes else cells

    return Table("JSON array", lambda notes, needed: _flat(objects(notes), notes), unit="item")


def _parsed(content: str, path: Path, first_line: int, remedy: str) -> Any:
    try:
        return _decoded(content.rstrip())
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"{error.msg}, column {error.colno}"
    except (ValueError, RecursionError) as error:
        line, cause = first_line, str(error)
    raise AgrError(f"{path}, line {line}: not valid JSON ({cause}). {remedy}")


def _mended(value: dict[str, Any], number: int, notes: Notes) -> dict[str, Any]:
    """Replaces lone surrogates, which cannot be printed. Cutting an emoji in two leaves one."""
    mended, count = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
    if count:
        notes.add("with half of a character, read as U+FFFD", number)
    return json.loads(mended) if count else value


def _flat(objects: Iterable[tuple[int, dict[str, Any]]], notes: Notes) -> Cells:
    for number, cells in objects:
        yield number, label_studio.flattened(cells, number, notes) if label_studio.is_task(cells) else cells
