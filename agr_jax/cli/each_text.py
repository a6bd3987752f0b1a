"""What `agr explain` and `agr predict` share: texts stream in, and an answer for each streams out."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from agr_jax.cli import outputs, outside_flags, reading_flags, row_progress
from agr_jax.cli.writers.lines import RowLayout
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.data.formats.files import Source, input_file
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.results import Result


def define(flags: absl_flags.FlagValues) -> None:
    reading_flags.define(flags)
    outside_flags.define(flags)
    absl_flags.DEFINE_multi_string("text", None, "A text to read", flags)
    absl_flags.DEFINE_multi_string(
        "query", None, "For a run on pairs: one for each --text, or for all", flags
    )
    absl_flags.DEFINE_string("input_file", "", "A file of texts, in place of --text.", flags)
    outputs.define(flags)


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


def run(flags: absl_flags.FlagValues, layout_of: Callable[[Explainer], RowLayout], explains: bool) -> None:
    if bool(flags.text) == bool(flags.input_file):
        raise AgrError("Give the input with either --text or --input_file.")
    if flags.query and (not flags.text or len(flags.query) not in (1, len(flags.text))):
        raise AgrError("Give one --query for each --text, or one for all. A file's are in --query_column.")
    output, inputs = outputs.Output.of(flags), [input_file(flags.input_file)] if flags.input_file else []
    explainer, source = reading_flags.open_run(flags), None
    if flags.query:
        explainer.require_pairs("--query")
    output.check(inputs, explainer)
    if inputs:
        spec = reading_flags.input_spec(explainer, flags)
        # A table's header needs every key of the input, so it must wait for a pass over JSON objects.
        source = Source(inputs[0], spec, to_explain=True, at_once=not (explains or output.is_table))
        source.announce()

    def documents() -> Iterable[Document]:
        return source.documents() if source else map(Document.of, flags.text, cycle(flags.query or [None]))

    def write(results: Iterable[Result], path: Path | None) -> None:
        columns = outputs.own_columns(source) if source else ["query", "text"] if flags.query else ["text"]
        # A user's model has a bar of its own, which counts its calls.
        is_quiet = output.is_terminal or not source or explainer.budget
        with (
            outside_flags.showing_progress(explainer),
            closing(row_progress.shown(results, None, source)) as shown,
        ):
            output._replace(path=path).write(
                results if is_quiet else shown, layout_of(explainer), columns, source
            )

    # A user's model may not be safe on another thread, nor ours on two: ERASER's writer asks it too.
    overlap = not explainer.budget and not (explains and output.format == "eraser")
    stream: Any = explainer.stream(documents, overlap=overlap, explains=explains)
    with closing(stream):  # Closing the stream stops its thread if writing ends early.
        if explainer.budget and output.path:
            _keeping_what_is_done(stream, write, output.path)
        else:
            write(stream, output.path)
