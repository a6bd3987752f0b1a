"""Pick the rows of a file that are most worth labelling, and write them with an empty label.

Without a model they are the rows that best cover the file. With --workdir or --model they are those that it
is least sure of, spread over the topics. Copies, texts with no word and labelled rows are skipped.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from absl import flags as absl_flags

from agr_jax.api.suggestions import suggestions
from agr_jax.cli import outputs, outside_flags, reading_flags, row_progress
from agr_jax.cli.writers import to_label
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.settings.groups import FileSettings
from agr_jax.core.wording import counted, listing, matching
from agr_jax.data.formats.cells import as_text
from agr_jax.data.formats.files import Source, has_label, input_file, labelled_in
from agr_jax.data.formats.own_tables import added_columns
from agr_jax.data.formats.tables import Row
from agr_jax.data.spec import DataSpec
from agr_jax.inference.explainer import Explainer
from agr_jax.training import runtime

_OF_A_MODEL = ("checkpoint", "sparsity", "coverage", "calibrate", "decode", "unit", "method", "target")


def define(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("input_file", "", "The file of texts to pick from. Required.", flags)
    absl_flags.DEFINE_integer("count", None, "How many rows to pick. Required.", 1, flag_values=flags)
    outputs.define(flags)
    text = "Another file, whose labelled texts are skipped too, as those of the run's own files are"
    absl_flags.DEFINE_multi_string("labelled_file", [], text, flags)
    absl_flags.DEFINE_string("encoder", None, "Without a model: hf:MODEL, in place of the default.", flags)
    reading_flags.define(flags)
    outside_flags.define(flags)
    flags["workdir"].help = "A run folder, a model folder or hf:ORG/NAME. Leave it out until you have one."
    flags["label_column"].help = "Column to fill in, added if need be. Default: the file's own, or `label`."


def _model(flags: absl_flags.FlagValues) -> Explainer | None:
    if outside_flags.is_given(flags) or flags["workdir"].present:
        return reading_flags.open_run(flags)
    for name in (name for name in _OF_A_MODEL if flags[name].present):
        raise AgrError(f"--{name} goes with --workdir. Name a run, or leave the flag out.")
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
    return replace(
        row.document, cells={name: as_text(x) for name, x in row.cells.items() if name not in labels}
    )


def _labelled(path: Path, spec: DataSpec) -> list[Document]:
    # As after training, the column flags need not fit this file, which may be in another format.
    if not (found := labelled_in(path, replace(spec, train_file=str(path)))):
        log.warning("%s has no labelled row, so none is skipped for it. Check --label_column.", path)
    return found


def run(flags: absl_flags.FlagValues) -> None:
    if not flags.input_file or flags.count is None:
        raise AgrError("Name the texts and how many to pick, as in --input_file=texts.csv --count=100.")
    output, files = outputs.Output.of(flags), [*map(input_file, (flags.input_file, *flags.labelled_file))]
    explainer = _model(flags)
    output.check(files, explainer)
    plain = DataSpec.of(reading_flags.with_columns(FileSettings(), flags))
    spec = reading_flags.input_spec(explainer, flags) if explainer else plain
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
    with outside_flags.showing_progress(explainer) if explainer else nullcontext():
        found = suggestions(
            documents, flags.count, explainer, flags.encoder, done, others, row_progress.shown
        )
    if not found:
        raise AgrError(f"{source.path} has no text left to label. Give a file of new texts.")
    # A row that is written without the user's columns has the standard names.
    standard = labels if labels[1:] else ["label"]
    if kept := _kept_columns(source, labels):
        found = [each._replace(document=_emptied(rows[each.place], labels)) for each in found]
        columns = [*dict.fromkeys([*kept, *labels])]
    else:
        columns = ["text", *standard] if documents[0].query is None else ["query", "text", *standard]
    output.write(found, to_label.layout(explainer, standard), columns)
