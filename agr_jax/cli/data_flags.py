"""The flags that describe a file, shared by every command that reads one."""

from absl import flags as absl_flags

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
