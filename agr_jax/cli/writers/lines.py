"""The text formats of `agr explain`. Each writes as it reads, so memory stays flat."""

import csv
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TextIO

import numpy as np

from agr_jax.core.documents import NO, YES, Document
from agr_jax.core.wording import printable
from agr_jax.data.formats.own_tables import inert
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.explanation import Explanation
from agr_jax.inference.results import Result, TargetResult

_ADDED_COLUMNS = ("predicted_label", "probability", "reasons")

_json = json.JSONEncoder(check_circular=False).encode  # It writes ASCII, so no control code escapes.

Added = list[str | float | None]  # the cells that a command adds to a row of a table
TableRows = Iterable[tuple[Document, Added]]
Writers = Mapping[str, Callable[[Any, TextIO], None]]


class RowLayout(NamedTuple):
    """How a command's rows look in each format. A row has a `document`."""

    writers: Writers  # for each format that is no table
    columns: Mapping[str, str]  # the columns that it adds to a table, with their types in Parquet
    cells: Callable[[Any], Added]


def named_text(document: Document, id_key: str) -> dict[str, Any]:
    """Returns the text, with its id and its query if it has them."""
    own = {id_key: document.id, "query": document.query, "text": document.text}
    return {name: value for name, value in own.items() if value is not None}


def write_objects(objects: Iterable[Mapping[str, Any]], out: TextIO) -> None:
    for each in objects:
        out.write(_json(each) + "\n")


def write_text(results: Iterable[Result], out: TextIO) -> None:
    colour = out.isatty() and not os.environ.get("NO_COLOR")
    for result in results:
        out.write(result.record().highlighted(colour) + "\n")


def _listed(values: np.ndarray) -> str:
    """Formats an array as JSON. Printing floats is slow, so each run of equal values is printed once."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    runs = (f"{values.item(start)!r}, " * (end - start) for start, end in pairwise(edges) if end)
    return f"[{''.join(runs)[:-2]}]"


def write_jsonl(results: Iterable[Result], out: TextIO) -> None:
    for result in results:
        name, record = result.document.id, result.record()
        record = record if name is None else Explanation(id=name, **record)
        if "targets" in record:
            out.write(_json(record) + "\n")
            continue
        ((mask, scores, _),) = result.rationales.values()
        lists = f'], "mask": {_listed(mask.astype(np.uint8))}, "scores": {_listed(scores)}'
        line = _json(record | {"mask": None, "scores": None})
        out.write(line.replace('], "mask": null, "scores": null', lists, 1) + "\n")


def our_columns(explainer: Explainer) -> dict[str, str]:
    """Returns the names of the columns that `added_cells` fills, with their types in Parquet."""
    targets = explainer.target_names if explainer.only_target is None else ()
    if targets and explainer.multi_label:
        found = dict.fromkeys(("predicted_labels", "probabilities", "reasons"), "string")
        more = ["reasons_against"]
    else:
        names = [(f"predicted_{name}", f"{name}_probability", f"{name}_reasons") for name in targets]
        kinds = ("string", "double", "string")
        found = {
            name: kind for each in names or [_ADDED_COLUMNS] for name, kind in zip(each, kinds, strict=True)
        }
        prefixes = [f"{name}_" for name in targets] or [""]
        more = [prefix + name for prefix in prefixes for name in ("reasons_against", "runner_up")]
    last = [f"{name}_no_evidence" for name in targets if not explainer.multi_label] or ["no_evidence"]
    return found | dict.fromkeys([*more, "abstain", *last] if explainer.decoder.reads_whole else [], "string")


def added_names(taken: Sequence[str], ours: Iterable[str]) -> list[str]:
    """Prefixes the added columns with `agr_` until none has the name of one of the user's."""
    prefix, folded = "", {name.strip().casefold() for name in taken}
    while any((prefix + name).casefold() in folded for name in ours):
        prefix += "agr_"
    return [prefix + name for name in ours]


def own_cells(document: Document, columns: Sequence[str]) -> list[str]:
    """Returns the row's original cells. A text that came from no file has the columns `query` and `text`."""
    typed = {"query": document.query or "", "text": document.text}
    cells = typed if document.cells is None else document.cells
    return [cells.get(name, "") for name in columns]


def _reasons(result: TargetResult, mask: np.ndarray | None = None) -> str:
    text = result.document.text
    return " | ".join(" ".join(text[start:end].split()) for start, end in result.places(mask))


def runner_up(result: TargetResult) -> str:
    return (result.runner_up or [""])[0]


def label_lists(result: Result, each: Mapping[str, TargetResult]) -> Added:
    """Returns the cells of the labels that are present, and of their probabilities."""
    probabilities = "; ".join(str(own.probability) for own in each.values())
    return ["; ".join(each), probabilities if result.explainer.has_probabilities else None]


def added_cells(result: Result) -> Added:
    each = result.shown()
    against = {name: _reasons(own, own.findings.against) for name, own in each.items() if own.findings}
    if result.lists_labels:
        cells = [
            *label_lists(result, each),
            "\n".join(f"{name}: {_reasons(own)}" for name, own in each.items()),
        ]
        more = ["\n".join(f"{name}: {own}" for name, own in against.items() if own)]
        last = ["; ".join(name for name, own in each.items() if own.no_evidence)]
    else:
        cells = [cell for own in each.values() for cell in (own.label, own.probability, _reasons(own))]
        more = [cell for name, own in against.items() for cell in (own, runner_up(each[name]))]
        last = [YES if own.no_evidence else NO for own in each.values()]
    if not result.explainer.reads_whole:
        return cells
    return [*cells, *more, YES if result.abstains else NO, *last]


def write_csv(rows: TableRows, out: TextIO, columns: Sequence[str], ours: Iterable[str]) -> None:
    """Writes each row's original `columns`, followed by the added ones."""
    writer, is_terminal = csv.writer(out), out.isatty()

    def write(cells: Iterable[str]) -> None:
        writer.writerow(map(inert, map(printable, cells) if is_terminal else cells))

    write([*columns, *added_names(columns, ours)])
    for document, added in rows:
        write([*own_cells(document, columns), *("" if cell is None else str(cell) for cell in added)])
