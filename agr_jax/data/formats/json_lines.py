"""Reads JSON Lines, JSON arrays and Label Studio's export as tables, and writes examples as JSON Lines."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from agr_jax.core.documents import Document, Present
from agr_jax.core.errors import AgrError
from agr_jax.data import limits
from agr_jax.data.formats.cells import path_name
from agr_jax.data.formats.streams import read_lines
from agr_jax.data.formats.tables import Cells, Notes, Table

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
        limits.check_unpacked_size(size := size + len(line), path, limits.MAX_BYTES_AT_ONCE)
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
    """Turns each task of Label Studio into a row, and passes other objects on."""
    for number, cells in objects:
        is_task = isinstance(cells.get("data"), dict) and "text" not in cells
        yield number, _of_task(cells, number, notes) if is_task else cells


def _of_task(task: Mapping[str, Any], number: int, notes: Notes) -> dict[str, Any]:
    """Returns a task's data and its annotators' answers as one row. Model predictions are left out."""
    cells = dict(task["data"])
    if "id" in task:
        cells.setdefault("id", task["id"])
    annotations = task.get("annotations", task.get("completions"))
    if annotations is None:
        return cells | {k: v for k, v in task.items() if k not in (*cells, "data", "predictions")}
    try:
        done = list(filter(_stands, annotations))
        answers = [_answers(each) for each in [each for each in done if each.get("ground_truth")] or done]
        agreed = all(each | {"rationale": []} == answers[0] | {"rationale": []} for each in answers)
    except (AttributeError, LookupError, TypeError):
        raise AgrError(
            f"{notes.path}, {notes.unit} {number}: not annotations as Label Studio writes them. "
            "Export the project again, as JSON."
        ) from None
    if annotations and not done:
        notes.add("without a label, because it was skipped or rejected", number)
    elif not agreed:
        notes.add("without a label, because its annotators disagree", number)
    answer = answers[-1] if answers and agreed else {}
    # Imported fields that have an answer's name are renamed, so that they cannot pass for answers.
    return {f"data.{k}" if k in ("label", "rationale", *answer) else k: v for k, v in cells.items()} | answer


def _stands(annotation: Mapping[str, Any]) -> bool:
    """Whether the annotation was neither skipped by its annotator nor rejected by every reviewer."""
    verdicts = [review["accepted"] for review in annotation.get("reviews") or ()]
    return not (annotation.get("was_cancelled") or annotation.get("skipped")) and any(verdicts or [True])


def _answers(annotation: Mapping[str, Any]) -> dict[str, Any]:
    by_role: dict[str, list[Any]] = defaultdict(list)
    by_name: dict[str, list[Any]] = defaultdict(list)
    for result in annotation["result"]:
        value = result.get("value", {})  # A relation between two spans has no value.
        if "start" in value:
            by_role["rationale"].append(value)
        elif chosen := value.get("choices") or [*map(path_name, value.get("taxonomy", ()))]:
            by_role["label"] += chosen
            by_name[str(result.get("from_name", "label"))] += chosen
        elif "rating" in value:
            by_name[str(result.get("from_name", "rating"))].append(value["rating"])
    answers = by_role | by_name
    return {k: v[0] if len(v) == 1 and k != "rationale" else v for k, v in answers.items()}
