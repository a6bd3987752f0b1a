"""Presents the fields of nested objects as columns with dotted names, such as `fields.text`."""

from collections.abc import Mapping, Sequence
from typing import Any

from agr_jax.data.formats.answers import is_answer
from agr_jax.data.formats.cells import written_value


def with_nested(cells: Mapping[str, Any], dotted: Sequence[str]) -> Mapping[str, Any]:
    """Adds to a row the `dotted` fields that it has, and all the texts and answers of an Argilla export."""
    if isinstance(cells.get("fields"), dict) and "responses" in cells:
        parts = {key: cells[key] for key in ("fields", "responses") if isinstance(cells[key], dict)}
        dotted = [*(f"{key}.{name}" for key, part in parts.items() for name in part), *dotted]
    if not dotted:
        return cells
    whole = {"data": cells, **cells}  # A Label Studio task is already flattened, but `data.x` must work.
    found = {name: each[0] for name in dotted if name not in cells and (each := _reached(whole, name))}
    return {**cells, **found} if found else cells


def _reached(value: Any, name: str) -> list[Any]:
    """Returns [the value at a dotted name], or [] if there is none. A key may itself hold dots."""
    value = written_value(value) if isinstance(value, str) else value
    if isinstance(value, list) and not name.partition(".")[0].isdecimal():
        # An annotator's answer keeps its other keys, which later tell who gave it and whether it stands.
        each = [
            item | {"value": found} if is_answer(item) else found
            for item in value
            for found in _reached(item, name)
        ]
        return [each] if each else []
    fields = {str(place): item for place, item in enumerate(value)} if isinstance(value, list) else value
    if not isinstance(fields, Mapping):
        return []
    if name in fields:
        return [fields[name]]
    keys = [key for key in fields if name.startswith(f"{key}.")]
    return [found for key in keys for found in _reached(fields[key], name.removeprefix(f"{key}."))]
