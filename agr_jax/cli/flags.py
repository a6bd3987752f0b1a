"""How a command declares its flags, and how those are parsed and listed in its help.

A command is a module with a docstring, a list `FLAGS` and a function `run(flags)`. It may also have a
`POSITIONAL` argument, and a `SHORT_HELP` that names the flags to show by section, if it has many.
"""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from absl import flags as absl_flags
from absl.flags import argparse_flags

from agr_jax.core.errors import AgrError
from agr_jax.core.importing import imported

REPEATED = "repeated"  # the kind of a text flag that may be given several times
_DEFINERS: dict[Any, Any] = {
    str: absl_flags.DEFINE_string,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    bool: absl_flags.DEFINE_bool,
    list: absl_flags.DEFINE_list,
    REPEATED: absl_flags.DEFINE_multi_string,
}
_NAME_WIDTH = 26  # In the help, the longest flag fits in this, with its indent.


class Flag(NamedTuple):
    name: str
    default: Any
    help: str
    kind: Any = str  # a key of `_DEFINERS`, or a tuple of the texts to choose from
    bounds: tuple[int, ...] = ()  # the least number that it takes, and perhaps the most
    section: str = "This command"  # its heading in the full help


WORKDIR = Flag("workdir", "", "The run folder. Required.")
CHECKPOINT = Flag("checkpoint", "last", "best is by dev loss.", ("last", "best"))
CALIBRATE = Flag("calibrate", "dev", "Which texts set the threshold that meets a sparsity.", ("dev", "input"))
TEXT_OR_JSON = Flag("format", None, "Default: text on a terminal, json anywhere else.", ("json", "text"))


class Flags(dict[str, Any]):
    """A command's values, as keys or as attributes. Code that serves several commands uses `get`."""

    given: set[str]  # the names of those that the user typed

    def __getattr__(self, name: str) -> Any:
        return self[name]

    def folder(self, name: str = "workdir", example: str = "runs/demo") -> str:
        if not self[name]:
            raise AgrError(f"--{name} is missing. Name a folder, such as --{name}={example}.")
        return self[name]

    @property
    def for_people(self) -> bool:
        """Whether `TEXT_OR_JSON` asks for text."""
        return self.format == "text" if self.format else sys.stdout.isatty()


def named_model(name: str) -> Any:
    """What --model stands for: the name of one on the Hub, or the user's own object."""
    if ":" not in name:
        raise AgrError(f"--model={name} names no model. Write hf:{name} for one on the Hub, or module:NAME.")
    return name if name.startswith("hf:") else imported("model", name)


class _Parser(argparse_flags.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise AgrError(f"{message}. See `{self.prog} --help`.")


def _declared(command: Any) -> dict[str, Flag]:
    """A flag replaces an earlier one of its name, so that a command can reword a shared flag."""
    return {flag.name: flag for flag in command.FLAGS}


def parsed(name: str, command: Any, arguments: Sequence[str]) -> Flags:
    values = absl_flags.FlagValues()
    for flag in _declared(command).values():
        if isinstance(flag.kind, tuple):
            absl_flags.DEFINE_enum(flag.name, flag.default, flag.kind, flag.help, flag_values=values)
        else:
            _DEFINERS[flag.kind](flag.name, flag.default, flag.help, *flag.bounds, flag_values=values)
    parser = _Parser(prog=f"agr {name}", inherited_absl_flags=values, allow_abbrev=False)
    if positional := getattr(command, "POSITIONAL", None):
        parser.add_argument(positional.name, nargs="+" if positional.kind == REPEATED else None)
    try:
        flags = Flags(vars(parser.parse_args(arguments)), **values.flag_values_dict())
    except absl_flags.Error as error:
        parser.error(str(error))
    flags.given = {each for each in values if values[each].present}
    return flags


def _entry(name: str, flag: Flag) -> str:
    choices = f" One of: {', '.join(flag.kind)}." if isinstance(flag.kind, tuple) else ""
    start, width = f"  {name} ".ljust(_NAME_WIDTH), max(60, min(shutil.get_terminal_size().columns, 120))
    text = " ".join(flag.help.split()) + choices
    return textwrap.fill(text, width, initial_indent=start, subsequent_indent=" " * _NAME_WIDTH)


def help_page(name: str, command: Any, full: bool) -> str:
    declared, positional = _declared(command), getattr(command, "POSITIONAL", None)
    sections = {} if full else dict(getattr(command, "SHORT_HELP", {}))
    more = f"`agr {name} --helpfull` lists all {len(declared)} flags. " if sections else ""
    if not sections:
        for flag in declared.values():
            sections.setdefault(flag.section, []).append(flag.name)
    lines = [f"usage: agr {name} [flags]", "", command.__doc__.strip()]
    if positional:
        lines[0] += f" {positional.name.upper()}"
        lines += ["", _entry(positional.name.upper(), positional)]
    for title, names in sections.items():
        shown = [declared[each] for each in names if each in declared]
        lines += ["", f"{title}:", *(_entry(f"--{'[no]' * (x.kind is bool)}{x.name}", x) for x in shown)]
    return "\n".join([*lines, "", f"{more}--flagfile=FILE reads flags from a file, one a line."])
