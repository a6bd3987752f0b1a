"""The formats of `agr suggest`. The label is left empty, and the model's guess never stands in its place."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from agr_jax.cli.writers import annotations, eraser, lines, verdicts
from agr_jax.core.wording import printable
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.suggesting import Suggestion

_LINE = "agr_line"  # This column says where the row is in the input. The reader knows our tables by it.


def _cells(row: Suggestion) -> lines.Added:
    return [row.document.line, *(verdicts.cells(row.result) if row.result else ())]


def _write_text(rows: Iterable[Suggestion], out: TextIO) -> None:
    for _, document, result in rows:
        plain = printable(f"{document.query}: {document.text}" if document.query else document.text)
        out.write(f"{document.line}: {verdicts.record(result).highlighted() if result else plain}\n")


def _write_eraser(rows: Iterable[Suggestion], out: TextIO) -> None:
    for place, document, result in rows:
        lines.write_objects(eraser.unexplained(document, place + 1, result and verdicts.bare(result)), out)


def _tasks(rows: Iterable[Suggestion]) -> Iterator[dict[str, Any]]:
    for _, document, result in rows:
        guesses = [annotations.prediction(verdicts.bare(result))] if result else []
        yield {"data": annotations.own_keys(document) | {_LINE: document.line}, "predictions": guesses}


def layout(explainer: Explainer | None, labels: Sequence[str]) -> lines.RowLayout:
    """`labels` are the keys that a user fills in, in JSON Lines."""
    ours = {_LINE: "int64"} | (verdicts.columns(explainer) if explainer else {})

    def objects(rows: Iterable[Suggestion], id_key: str, empty: dict[str, Any]) -> Iterator[dict[str, Any]]:
        names = lines.added_names(labels, ours)
        for row in rows:
            yield lines.named_text(row.document, id_key) | empty | dict(zip(names, _cells(row), strict=True))

    # doccano would export a guess in `cats` as the label, even from a row that nobody has looked at.
    unmarked: dict[str, Any] = {"cats": [], "entities": []}
    writers: dict[str, Any] = {
        "text": _write_text,
        "jsonl": lambda rows, out: lines.write_objects(objects(rows, "id", dict.fromkeys(labels)), out),
        "eraser": _write_eraser,
        "doccano": lambda rows, out: lines.write_objects(objects(rows, "source_id", unmarked), out),
        "label_studio": lambda rows, out: annotations.write_tasks(_tasks(rows), out),
    }
    return lines.RowLayout(writers, ours, _cells)
