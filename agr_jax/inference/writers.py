"""The text formats of `agr explain`. Each writes as it reads, so memory stays flat."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TextIO

import numpy as np

from agr_jax.core.masks import spans_of
from agr_jax.data.notes import printable
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.joint_explanation import JointPrediction, Result, targets_of

_ADDED_COLUMNS = ("predicted_label", "probability", "reasons")
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]")
_NUMBER = re.compile(r"\s*[-+]\d*[.,]?\d+([eE][-+]?\d+)?%?\s*")

_json = json.JSONEncoder(check_circular=False).encode  # ASCII only, so no control code reaches a terminal


def write_text(results: Iterable[Result], out: TextIO, colour: bool) -> None:
    for result in results:
        out.write(result.explanation().highlighted(colour) + "\n")


def _listed(values: np.ndarray) -> str:
    """As JSON. Printing numbers is slow, and the tokens of a span share theirs."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    runs = (f"{values.item(start)!r}, " * (end - start) for start, end in pairwise(edges) if end)
    return f"[{''.join(runs)[:-2]}]"


def write_jsonl(results: Iterable[Result], out: TextIO) -> None:
    for result in results:
        name = result.record.example.id
        record = result.explanation() if name is None else {"id": name, **result.explanation()}
        if isinstance(result, JointPrediction):
            out.write(_json(record) + "\n")
            continue
        lists = f'], "mask": {_listed(result.mask.astype(np.uint8))}, "scores": {_listed(result.scores)}'
        line = _json(record | {"mask": None, "scores": None})
        out.write(line.replace('], "mask": null, "scores": null', lists, 1) + "\n")


def write_eraser(results: Iterable[Result], out: TextIO) -> None:
    """The `--results` file of ERASER's scorer, a line a target. A row without an id gets its number."""
    for number, result in enumerate(results, 1):
        name = result.record.example.id or str(number)
        for target, own in targets_of(result).items():
            line = {
                "annotation_id": f"{name}/{target}" if target else name,
                "rationales": list(_by_document(own, name)),
                "classification": own.label,
                "classification_scores": dict(zip(own.classes, own.probabilities.tolist(), strict=True)),
            }
            out.write(_json(line) + "\n")


def _by_document(result: Prediction, name: str) -> Iterator[dict[str, Any]]:
    documents = (*(result.record.documents or [(name, 0)]), ("", len(result.mask)))
    for (document, first), (_, last) in pairwise(documents):
        spans = spans_of(result.mask[first:last])
        yield {
            "docid": document,
            "hard_rationale_predictions": [{"start_token": start, "end_token": end} for start, end in spans],
            "soft_rationale_predictions": result.scores[first:last].tolist(),
        }


def inert(cell: str) -> str:
    """With an apostrophe in front if a spreadsheet would run it as a formula. `-1` is just a number."""
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def our_columns(targets: Sequence[str] = (), multi_label: bool = False) -> dict[str, str]:
    """The names of `added_cells`, and their types in Parquet."""
    if multi_label:
        return dict.fromkeys(("predicted_labels", "probabilities", "reasons"), "string")
    names = [(f"predicted_{name}", f"{name}_probability", f"{name}_reasons") for name in targets]
    kinds = ("string", "double", "string")
    return {name: kind for each in names or [_ADDED_COLUMNS] for name, kind in zip(each, kinds, strict=True)}


def added_names(taken: Sequence[str], ours: Iterable[str]) -> list[str]:
    """Our columns never hide the user's, even in a file that was explained before."""
    prefix, folded = "", {name.strip().casefold() for name in taken}
    while any((prefix + name).casefold() in folded for name in ours):
        prefix += "agr_"
    return [prefix + name for name in ours]


def _reasons(result: Prediction) -> str:
    return " | ".join(" ".join(result.record.text[start:end].split()) for start, end in result.places())


def added_cells(result: Result) -> list[str | float]:
    each = targets_of(result)
    if isinstance(result, JointPrediction) and result.presence is not None:
        probabilities = "; ".join(str(own.probability) for own in each.values())
        return [
            "; ".join(each),
            probabilities,
            "\n".join(f"{name}: {_reasons(own)}" for name, own in each.items()),
        ]
    return [cell for own in each.values() for cell in (own.label, own.probability, _reasons(own))]


def write_csv(
    results: Iterable[Result], out: TextIO, columns: Sequence[str], ours: Iterable[str] = _ADDED_COLUMNS
) -> None:
    """Each row's own `columns`, then ours."""
    writer, is_terminal = csv.writer(out), out.isatty()

    def write(cells: Iterable[str]) -> None:
        writer.writerow(map(inert, map(printable, cells) if is_terminal else cells))

    write([*columns, *added_names(columns, ours)])
    for result in results:
        own = (result.record.columns.get(name, "") for name in columns)
        write([*own, *map(str, added_cells(result))])
