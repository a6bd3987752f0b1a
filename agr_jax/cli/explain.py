"""Give the label and the rationale of new texts: one result for each input, in order.

A text is read whole, however long. A file may be any that `agr inspect` reads, or have one text a line.
"""

import io
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

from absl import flags as absl_flags
from tqdm import tqdm

from agr_jax.cli import outside_flags, reading_flags
from agr_jax.cli.shared_flags import check_output
from agr_jax.cli.writers import annotations, eraser, lines, tables
from agr_jax.core.addresses import require_local
from agr_jax.core.cache import atomic_write
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.extras import require_extra
from agr_jax.core.log import log
from agr_jax.data.formats.files import Source, input_file
from agr_jax.inference.results import Result
from agr_jax.store.folder import RunFolder

_LINE_WRITERS = {
    "jsonl": lines.write_jsonl,
    "eraser": eraser.write_eraser,
    "doccano": annotations.write_doccano,
    "label_studio": annotations.write_label_studio,
}
_TABLE_WRITERS = {"xlsx": tables.write_workbook, "parquet": tables.write_parquet}
_EXTRAS = {"xlsx": ("excel", "openpyxl"), "parquet": ("parquet", "pyarrow")}
_FORMATS = ("text", "jsonl", "csv", "eraser", "xlsx", "parquet", "doccano", "label_studio")


def define(flags: absl_flags.FlagValues) -> None:
    reading_flags.define(flags)
    outside_flags.define(flags)
    absl_flags.DEFINE_multi_string("text", None, "A text to explain", flags)
    absl_flags.DEFINE_multi_string(
        "query", None, "For a run on pairs: one for each --text, or for all", flags
    )
    absl_flags.DEFINE_string(
        "label", None, "Give the evidence for this class, whatever was predicted.", flags
    )
    absl_flags.DEFINE_string("versus", None, "Give the evidence against this class alone.", flags)
    absl_flags.DEFINE_string("input_file", "", "A file of texts, in place of --text.", flags)
    absl_flags.DEFINE_string("output", "", "A file to write. Its ending may stand in for --format.", flags)
    text = (
        "text is for people. csv, xlsx and parquet add our columns to yours. eraser is for ERASER's scorer. "
        "doccano and label_studio are for people to correct in those tools."
    )
    absl_flags.DEFINE_enum("format", "text", _FORMATS, text, flag_values=flags)


def _format(flags: absl_flags.FlagValues) -> str:
    ending = Path(flags.output).suffix.lower().removeprefix(".")
    chosen = ending if ending in _FORMATS and not flags["format"].present else flags.format
    if chosen in _EXTRAS:
        require_extra(_EXTRAS[chosen][0], f"--format={chosen}", _EXTRAS[chosen][1])
        if not flags.output and sys.stdout.isatty():
            raise AgrError(f"--format={chosen} is not for a terminal. Name a file with --output.")
    return str(chosen)


@contextmanager
def _opened(output: Path | None, chosen: str) -> Iterator[Any]:
    """Bytes for a workbook or Parquet, else text. A file appears only once it is whole."""
    if output:
        with atomic_write(output) as file:
            encoding = "utf-8-sig" if chosen == "csv" else "utf-8"  # Excel needs the BOM. A pipe gets none.
            text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
            yield file if chosen in _TABLE_WRITERS else text
            text.detach()
    elif chosen in _TABLE_WRITERS:
        yield sys.stdout.buffer
    else:
        if chosen == "csv" and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        yield sys.stdout


def _write(
    results: Iterable[Result],
    out: Any,
    chosen: str,
    source: Source | None,
    typed: list[str],
    ours: dict[str, str],
) -> None:
    """Writes the results in the chosen format. `typed` are the input columns if no file was given."""
    if chosen == "text":
        lines.write_text(results, out, colour=out.isatty() and not os.environ.get("NO_COLOR"))
    elif chosen in _LINE_WRITERS:
        _LINE_WRITERS[chosen](results, out)
    else:
        columns = source.names or next((list(row.cells) for row in source.rows), []) if source else typed
        if chosen == "csv":
            lines.write_csv(results, out, columns, ours)
        else:
            _TABLE_WRITERS[chosen](results, out, columns, source, ours)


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


def run(flags: absl_flags.FlagValues) -> None:
    if bool(flags.text) == bool(flags.input_file):
        raise AgrError("Give the input with either --text or --input_file.")
    if flags.query and (not flags.text or len(flags.query) not in (1, len(flags.text))):
        raise AgrError("Give one --query for each --text, or one for all. A file's are in --query_column.")
    require_local(flags.output, "--output")
    inputs = [input_file(flags.input_file)] if flags.input_file else []
    chosen, output = _format(flags), Path(flags.output).expanduser() if flags.output else None
    explainer, source = reading_flags.open_run(flags), None
    if flags.query:
        explainer.require_pairs("--query")
    if output:
        history = explainer.history
        run_files: list[Any] = (
            [*history.facts.sources, *RunFolder(history.path).own_files()] if history else []
        )
        check_output(output, [*inputs, *run_files])
    if inputs:
        source = Source(inputs[0], reading_flags.input_spec(explainer, flags), to_explain=True)
        source.announce()

    def documents() -> Iterable[Document]:
        return source.documents() if source else map(Document.of, flags.text, cycle(flags.query or [None]))

    def write(results: Iterable[Result], path: Path | None) -> None:
        with _opened(path, chosen) as out, outside_flags.showing_progress(explainer):
            quiet = out.isatty() or not sys.stderr.isatty() or not source or bool(explainer.budget)
            with tqdm(results, unit=" texts", disable=quiet, mininterval=1) as shown:
                typed = ["query", "text"] if flags.query else ["text"]
                _write(shown, out, chosen, source, typed, lines.our_columns(explainer))

    # A user's model may not be safe on another thread, nor ours on two: ERASER's writer asks it too.
    stream: Any = explainer.stream(documents, overlap=not explainer.budget and chosen != "eraser")
    with closing(stream):  # Closing the stream stops its thread if writing ends early.
        if explainer.budget and output:
            _keeping_what_is_done(stream, write, output)
        else:
            write(stream, output)
