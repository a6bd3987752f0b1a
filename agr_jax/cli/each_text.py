"""What `agr explain` and `agr predict` share: texts stream in, and an answer for each streams out."""

import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

from agr_jax.cli.data_flags import COLUMNS
from agr_jax.cli.flags import REPEATED, Flag, Flags
from agr_jax.cli.outputs import OUTPUT, Output, Writers
from agr_jax.cli.reading_flags import MODEL, input_spec, open_run, showing_calls
from agr_jax.cli.writers import annotations, lines
from agr_jax.cli.writers.columns import AnswerColumns
from agr_jax.cli.writers.tables import TABLE_WRITERS, OutputTable
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.progress import counting_texts
from agr_jax.data.formats.files import Source, input_file
from agr_jax.data.formats.tables import Notes
from agr_jax.inference.results import Result

FLAGS = [
    Flag("text", None, "A text to read. Repeat it for more.", REPEATED),
    Flag("query", None, "For a run on pairs: one for each --text, or one for all.", REPEATED),
    Flag("input_file", "", "A file of texts, in place of --text."),
    *OUTPUT,
    *MODEL,
    *COLUMNS,
]
_FOR_TOOLS: Writers = {"doccano": annotations.write_doccano, "label_studio": annotations.write_label_studio}


def _own_columns(source: Source | None, flags: Flags) -> list[str]:
    if source:
        return source.names or next((list(row.cells) for row in source.rows), [])
    return ["query", "text"] if flags.query else ["text"]


def _keeping_what_is_done(
    results: Iterator[Result], write: Callable[[Iterable[Result], Path], None], output: Path
) -> None:
    """Writes the results up to a failure, since each call of a user's model may have cost money."""
    first, failures = [*islice(results, 1)], []

    def until_failure() -> Iterator[Result]:
        try:
            yield from chain(first, results)
        except (Exception, KeyboardInterrupt) as error:
            failures.append(error)

    unfinished = output.with_stem(f"{output.stem}.unfinished-{uuid.uuid4().hex[:6]}")
    write(until_failure(), unfinished)
    kept = unfinished if failures and output.exists() else unfinished.replace(output)
    if failures:
        log.warning("It stopped early. The records so far are in %s.", kept)
        raise failures[0]


def run(flags: Flags, writers: Writers, explains: bool) -> None:
    """`writers` are the command's own, for text, jsonl and eraser."""
    if bool(flags.text) == bool(flags.input_file):
        raise AgrError("Give the input with either --text or --input_file.")
    if flags.query and (not flags.text or len(flags.query) not in (1, len(flags.text))):
        raise AgrError("Give one --query for each --text, or one for all. A file's are in --query_column.")
    output, inputs = Output.of(flags), [input_file(flags.input_file)] if flags.input_file else []
    explainer, source = open_run(flags), None
    if flags.query:
        explainer.require_pairs("--query")
    output.check(inputs, explainer)
    if inputs:
        # A table's header needs every key of the input, so it must wait for a pass over JSON objects.
        at_once = not (explains or output.format in TABLE_WRITERS)
        source = Source(inputs[0], input_spec(explainer, flags), to_explain=True, at_once=at_once)
        source.announce()

    def documents() -> Iterable[Document]:
        return source.documents() if source else map(Document.of, flags.text, cycle(flags.query or [None]))

    def write(results: Iterable[Result], path: Path | None) -> None:
        added = AnswerColumns(explainer, explains)
        table = OutputTable(_own_columns(source, flags), added.types, added.cells, source)
        results = results if explains else map(lines.bare, results)
        rows = partial(source.table.read, Notes(source.path), ()) if source and source.table else None
        # A user's model has a bar of its own, which counts its calls.
        is_quiet = not source or explainer.budget or (not path and sys.stdout.isatty())
        with showing_calls(explainer), closing(counting_texts(results, rows=rows)) as counted:
            Output(path, output.format).write(results if is_quiet else counted, table, writers | _FOR_TOOLS)

    # A user's model may not be safe on another thread, nor ours on two: ERASER's writer asks it too.
    overlap = not explainer.budget and not (explains and output.format == "eraser")
    stream: Any = explainer.stream(documents, overlap=overlap, explains=explains)
    with closing(stream):  # Closing the stream stops its thread if writing ends early.
        if explainer.budget and output.path:
            _keeping_what_is_done(stream, write, output.path)
        else:
            write(stream, output.path)
