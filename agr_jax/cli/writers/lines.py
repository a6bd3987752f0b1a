"""Text for people, and JSON Lines. Each is written as it is read, so memory stays flat."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, TextIO

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.explanation import Explanation
from agr_jax.inference.results import Rationale, Result

_json = json.JSONEncoder(check_circular=False).encode  # It writes ASCII, so no control code escapes.
_NO_RATIONALES: dict[int, Rationale] = defaultdict(lambda: Rationale(np.zeros(0, bool), np.zeros(0), None))


def bare(result: Result) -> Result:
    """The result with an empty rationale for each target, so that every writer can take it."""
    return result._replace(rationales=_NO_RATIONALES)


def named_text(document: Document, id_key: str) -> dict[str, Any]:
    """Returns the text, with its id and its query if it has them."""
    own = {id_key: document.id, "query": document.query, "text": document.text}
    return {name: value for name, value in own.items() if value is not None}


def verdict(result: Result) -> Explanation:
    """The record of `agr predict`, which has no rationale."""
    found = Explanation(named_text(result.document, "id"), **result.verdict())
    found.setdefault("familiarity", None)  # The file reader knows by this key that `label` is only a guess.
    if "abstain" not in found:
        found["abstain"] = result.abstains
    return found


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
