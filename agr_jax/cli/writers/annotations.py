"""Labels and rationales for people to correct, in the formats that annotation tools import."""

import json
from collections.abc import Iterable
from typing import Any, TextIO

from agr_jax.cli.writers.lines import named_text
from agr_jax.core.documents import Document
from agr_jax.data.formats.rationales import utf16_offsets
from agr_jax.inference.results import Result

_TAG = "rationale"


def own_keys(document: Document) -> dict[str, Any]:
    """Returns the text, its query, and the row's id under a key that the tools do not overwrite."""
    return named_text(document, "source_id")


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
        cats = [
            f"{name}: {label}" if name else label for name, each in _choices(result).items() for label in each
        ]
        out.write(json.dumps(own_keys(result.document) | {"cats": cats, "entities": entities}) + "\n")


def prediction(result: Result) -> dict[str, Any]:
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


def write_tasks(tasks: Iterable[dict[str, Any]], out: TextIO) -> None:
    out.write("[")
    for number, task in enumerate(tasks):
        out.write((",\n" if number else "\n") + json.dumps(task))
    out.write("\n]\n")


def write_label_studio(results: Iterable[Result], out: TextIO) -> None:
    """Writes an array of tasks with predictions. docs/judging.md has the labelling setup that they fit."""
    write_tasks(({"data": own_keys(x.document), "predictions": [prediction(x)]} for x in results), out)
