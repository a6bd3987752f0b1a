"""Labels and rationales for people to correct, in the formats that annotation tools import."""

import json
from collections.abc import Iterable
from typing import Any, TextIO

from agr_jax.cli.writers.lines import named_text
from agr_jax.core.documents import Document
from agr_jax.data.formats.rationales import utf16_offsets
from agr_jax.inference.results import Result

_TAG = "rationale"
_ID = "source_id"  # The tools overwrite `id`, so the row's own goes under this key.


def _places(result: Result) -> list[tuple[int, int, str]]:
    """Returns each span's character offsets and its tag, which is its target's name if there are several."""
    return [(*place, name or _TAG) for name, own in result.shown().items() for place in own.places()]


def _choices(result: Result) -> dict[str, list[str]]:
    if result.lists_labels:
        return {"": result.answer()}
    return {name: [own.label] for name, own in result.shown().items()}


def write_doccano(results: Iterable[Result], out: TextIO) -> None:
    """Writes for a doccano project of the kind "Intent Detection and Slot Filling": classes and spans."""
    for result in results:
        places = _places(result)
        units = utf16_offsets(result.document.text * bool(places))  # doccano counts UTF-16 units.
        entities = [[units[start], units[end], tag] for start, end, tag in places]
        choices = _choices(result).items()
        cats = [f"{name}: {label}" if name else label for name, labels in choices for label in labels]
        out.write(json.dumps(named_text(result.document, _ID) | {"cats": cats, "entities": entities}) + "\n")


def _prediction(result: Result) -> dict[str, Any]:
    """Returns the model's answer as Label Studio shows it. The file reader never takes it for a label."""
    text = result.document.text
    values: list[tuple[str, str, dict[str, Any]]] = [
        (name or "label", "choices", {"choices": each}) for name, each in _choices(result).items() if each
    ]
    values += [
        (_TAG, "labels", {"start": start, "end": end, "text": text[start:end], "labels": [tag]})
        for start, end, tag in _places(result)
    ]
    regions = [
        {"id": f"r{index}", "from_name": name, "to_name": "text", "type": kind, "value": value}
        for index, (name, kind, value) in enumerate(values)
    ]
    found: dict[str, Any] = {"model_version": "agr", "result": regions}
    if result.explainer.has_probabilities:
        found["score"] = min((own.probability or 0.0 for own in result.shown().values()), default=1.0)
    return found


def task(document: Document, result: Result | None, **more: Any) -> dict[str, Any]:
    """Returns a task of Label Studio, with `more` keys in its data."""
    return {"data": named_text(document, _ID) | more, "predictions": [_prediction(result)] if result else []}


def write_tasks(tasks: Iterable[dict[str, Any]], out: TextIO) -> None:
    out.write("[")
    for number, each in enumerate(tasks):
        out.write((",\n" if number else "\n") + json.dumps(each))
    out.write("\n]\n")


def write_label_studio(results: Iterable[Result], out: TextIO) -> None:
    """Writes an array of tasks with predictions. docs/judging.md has the labelling setup that they fit."""
    write_tasks((task(result.document, result) for result in results), out)
