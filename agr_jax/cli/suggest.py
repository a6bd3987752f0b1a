"""Pick the rows of a file that are most worth labelling, and write them with an empty label.

Without a model they are the rows that best cover the file. With --workdir or --model they are those that it
is least sure of, spread over the topics. Copies, texts with no word and labelled rows are skipped.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from agr_jax.api.suggestions import suggestions
from agr_jax.cli.data_flags import COLUMNS
from agr_jax.cli.flags import REPEATED, Flag, Flags
from agr_jax.cli.outputs import OUTPUT, Output, Writers
from agr_jax.cli.reading_flags import MODEL, READING, input_spec, is_outside, open_run, showing_calls
from agr_jax.cli.writers import annotations, eraser, lines
from agr_jax.cli.writers.columns import AnswerColumns
from agr_jax.cli.writers.tables import Added, OutputTable, added_names
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.progress import counting_texts
from agr_jax.core.wording import counted, listing, matching, printable
from agr_jax.data.formats.cells import as_text
from agr_jax.data.formats.files import Source, has_label, input_file, labelled_in
from agr_jax.data.formats.own_tables import added_columns
from agr_jax.data.formats.tables import Row
from agr_jax.data.spec import DataSpec
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.suggesting import Suggestion
from agr_jax.training import runtime

FLAGS = [
    Flag("input_file", "", "The file of texts to pick from. Required."),
    Flag("count", None, "How many rows to pick. Required.", int, (1,)),
    *OUTPUT,
    Flag("labelled_file", [], "A file whose labelled texts are skipped, as the run's own are.", REPEATED),
    Flag("encoder", None, "Without a model: hf:MODEL, in place of the default."),
    *MODEL,
    *COLUMNS,
    Flag("workdir", "", "A run folder, a model folder or hf:ORG/NAME. Leave it out until you have one."),
    Flag("label_column", "", "Column to fill in, added if need be. Default: the file's own, or `label`."),
]
_LINE = "agr_line"  # This column says where the row is in the input. The reader knows our tables by it.


def _model(flags: Flags) -> Explainer | None:
    if is_outside(flags) or "workdir" in flags.given:
        return open_run(flags)
    for flag in READING:
        if flag.name in flags.given:
            raise AgrError(f"--{flag.name} goes with --workdir. Name a run, or leave the flag out.")
    runtime.configure()
    return None


def _label_columns(source: Source, explainer: Explainer | None, flag: str) -> list[str]:
    """The columns to fill in: those of the flag or of the run's targets, or the file's own, or `label`."""
    wanted = [flag] if matching(source.names, flag) else [*filter(None, map(str.strip, flag.split(",")))]
    if explainer and not wanted and not explainer.multi_label:
        wanted = [*filter(None, (explainer.targets[place].name for place in explainer.read_targets))]
    if wanted:
        return [next(iter(matching(source.names, name)), name) for name in wanted]
    columns = source.columns
    return [*filter(None, (columns.label, *columns.labels) if columns else ())] or ["label"]


def _kept_columns(source: Source, labels: Sequence[str]) -> list[str]:
    """The user's columns that the output keeps. It keeps none if it could not be read back with them."""
    table, columns = source.table, source.columns
    if not (table and columns) or (table.header and not table.header.line):
        return []
    # A `label` that is not read as the label is a guess of `agr explain`, or holds spans.
    if "label" in labels and "label" in source.names and columns.label != "label":
        return []
    return [name for name in source.names if name not in added_columns(source.names)]


def _emptied(row: Row, labels: Sequence[str]) -> Document:
    """The row with its own cells, less those of the labels, in which -1 or [] may stand for none."""
    cells = {name: as_text(cell) for name, cell in row.cells.items() if name not in labels}
    return replace(row.document, cells=cells)


def _labelled(path: Path, spec: DataSpec) -> list[Document]:
    # As after training, the column flags need not fit this file, which may be in another format.
    if not (found := labelled_in(path, replace(spec, train_file=str(path)))):
        log.warning("%s has no labelled row, so none is skipped for it. Check --label_column.", path)
    return found


def _write_text(rows: Iterable[Suggestion], out: TextIO) -> None:
    for _, document, result in rows:
        plain = printable(f"{document.query}: {document.text}" if document.query else document.text)
        out.write(f"{document.line}: {lines.verdict(result).highlighted() if result else plain}\n")


def _task(row: Suggestion) -> dict[str, Any]:
    return annotations.task(row.document, row.result, **{_LINE: row.document.line})


def _write(
    output: Output, rows: list[Suggestion], model: Explainer | None, columns: list[str], labels: list[str]
) -> None:
    """Leaves the label empty: the model's guess never stands in its place. `labels` are its keys in JSON."""
    rows = [row._replace(result=row.result and lines.bare(row.result)) for row in rows]
    answers = model and AnswerColumns(model, explains=False)
    types = {_LINE: "int64"} | (answers.types if answers else {})

    def cells(row: Suggestion) -> Added:
        return [row.document.line, *(answers.cells(row.result) if answers and row.result else ())]

    def objects(id_key: str, empty: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for row in rows:
            added = dict(zip(added_names(labels, types), cells(row), strict=True))
            yield lines.named_text(row.document, id_key) | empty | added

    # doccano would export a guess in `cats` as the label, even from a row that nobody has looked at.
    unmarked: dict[str, Any] = {"cats": [], "entities": []}
    writers: Writers = {
        "text": _write_text,
        "jsonl": lambda _, out: lines.write_objects(objects("id", dict.fromkeys(labels)), out),
        "eraser": eraser.write_verdicts,
        "doccano": lambda _, out: lines.write_objects(objects("source_id", unmarked), out),
        "label_studio": lambda _, out: annotations.write_tasks(map(_task, rows), out),
    }
    output.write(rows, OutputTable(columns, types, cells), writers)


def run(flags: Flags) -> None:
    if not flags.input_file or flags.count is None:
        raise AgrError("Name the texts and how many to pick, as in --input_file=texts.csv --count=100.")
    output, files = Output.of(flags), [*map(input_file, (flags.input_file, *flags.labelled_file))]
    explainer = _model(flags)
    output.check(files, explainer)
    spec = input_spec(explainer, flags)
    source = Source(files[0], spec, to_explain=True)
    source.announce()
    rows, labels = [*source.rows], _label_columns(source, explainer, flags.label_column)
    source.notes.report()
    done = [place for place, row in enumerate(rows) if has_label(row, source, labels)]
    if rows and len(done) == len(rows):
        raise AgrError(
            f"Every row of {source.path} already has a label, in {listing(labels)}. "
            "If that is not the label to fill in, name a new column with --label_column."
        )
    if done:
        log.info("Skipping %s with a label in %s.", counted(len(done), "row"), listing(labels))
    others = [document for path in files[1:] for document in _labelled(path, spec)]
    documents = [row.document for row in rows]
    with showing_calls(explainer):
        found = suggestions(documents, flags.count, explainer, flags.encoder, done, others, counting_texts)
    if not found:
        raise AgrError(f"{source.path} has no text left to label. Give a file of new texts.")
    # A row that is written without the user's columns has the standard names.
    standard = labels if labels[1:] else ["label"]
    if kept := _kept_columns(source, labels):
        found = [each._replace(document=_emptied(rows[each.place], labels)) for each in found]
        columns = [*dict.fromkeys([*kept, *labels])]
    else:
        columns = ["text", *standard] if documents[0].query is None else ["query", "text", *standard]
    _write(output, found, explainer, columns, standard)
