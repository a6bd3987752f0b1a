"""The flags that describe a file, shared by every command that reads one."""

from absl import flags as absl_flags

from agr_jax.core.documents import Document
from agr_jax.data.corpora import beer
from agr_jax.data.formats.files import Source, require_examples
from agr_jax.data.spec import DataSpec

_HELP = {
    "text_column": "Column that holds the text, if not evident. Several, separated by commas, are joined.",
    "label_column": "Column that holds the label, if not evident. Several, with commas, are a target each.",
    "rationale_column": "Column of human rationales (token spans, 0/1 flags, a substring), if not evident.",
    "environment_column": "Column that holds each row's environment, for --method=invrat.",
    "query_column": "Column of a second text that is always read and never selected, if not `query`.",
    "sheet": "The sheet to read, in a workbook where several hold a table.",
}
FILE_FLAGS = (*_HELP, "header")


def define_columns(flags: absl_flags.FlagValues) -> None:
    for name, text in _HELP.items():
        absl_flags.DEFINE_string(name, "", text, flag_values=flags)
    text = "--noheader says that a table has no header. Its columns are then named 1, 2, ..."
    absl_flags.DEFINE_bool("header", True, text, flag_values=flags)


def define_file(flags: absl_flags.FlagValues) -> None:
    """Defines the flags of a command that reads a labelled file without a run."""
    define_columns(flags)
    text = f"Which scores label a file of Beer, with commas: {', '.join(beer.SCORES)}."
    absl_flags.DEFINE_string("aspect", beer.ASPECTS[0], text, flag_values=flags)
    text = "Each label is a yes-or-no target. Default: if rows have several."
    absl_flags.DEFINE_bool("multi_label", None, text, flag_values=flags)


def spec_of(flags: absl_flags.FlagValues, path: str) -> DataSpec:
    aspect = DataSpec(train_file=path, aspect=flags.aspect).with_defaults().aspect
    return DataSpec(aspect=aspect, **{name: getattr(flags, name) for name in (*FILE_FLAGS, "multi_label")})


def examples_of(path: str, spec: DataSpec, need_label: bool = False) -> tuple[Source, list[Document]]:
    source = Source(path, spec, need_label=need_label)
    examples = source.examples()
    require_examples(source, examples)
    return source, source.with_varying_queries(examples)
