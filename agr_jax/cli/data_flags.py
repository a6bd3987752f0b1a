"""The flags that describe a file, shared by every command that reads one."""

from agr_jax.cli.flags import Flag, Flags
from agr_jax.core.documents import Document
from agr_jax.data.corpora import beer
from agr_jax.data.formats.files import Source, require_examples
from agr_jax.data.spec import DataSpec

COLUMNS = [
    Flag("text_column", "", "Column that holds the text, if not evident. Several, with commas, are joined."),
    Flag("label_column", "", "Column of the label, if not evident. Several, with commas, are a target each."),
    Flag("rationale_column", "", "Column of human rationales (spans, 0/1 flags, substring), if not evident."),
    Flag("query_column", "", "Column of a second text, always read and never selected, if not `query`."),
    Flag("sheet", "", "The sheet to read, in a workbook where several hold a table."),
    Flag("header", True, "--noheader says that a table has none. Its columns are then named 1, 2, ...", bool),
]
# These are for a command that reads a labelled file without a run.
LABELLED_FILE = [
    *COLUMNS,
    Flag("environment_column", "", "Column that holds each row's environment, for --method=invrat."),
    Flag("aspect", beer.ASPECTS[0], f"Which scores label Beer, with commas: {', '.join(beer.SCORES)}."),
    Flag("multi_label", None, "Each label is a yes-or-no target. Default: if rows have several.", bool),
]


def labelled_file(flags: Flags, need_label: bool = False) -> tuple[DataSpec, Source, list[Document]]:
    """Reads the command's `file`."""
    given = {flag.name: flags[flag.name] for flag in LABELLED_FILE}
    given["aspect"] = DataSpec(train_file=flags.file, aspect=flags.aspect).with_defaults().aspect
    spec = DataSpec(**given)
    source = Source(flags.file, spec, need_label=need_label)
    examples = source.examples()
    require_examples(source, examples)
    return spec, source, source.with_varying_queries(examples)
