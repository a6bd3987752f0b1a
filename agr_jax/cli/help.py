"""The help of the commands that take every setting: a short page of the common flags, and a full one."""

import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from absl import flags as absl_flags

from agr_jax.config import GROUPS, SETTINGS, Config
from agr_jax.methods import METHODS

Sections = Mapping[str, Sequence[str]]

_COMMON: Sections = {
    "Your data": (
        *("train_file", "test_file", "corrections_file"),
        *("text_column", "label_column", "rationale_column", "ignore"),
    ),
    "A paper's corpus": ("dataset", "aspect", "vectors", "preset"),
    "The model": ("method", "encoder", "finetune", "sparsity", "unit", "supervise", "class_weight"),
    "Training": ("seed", "epochs", "steps", "batch_size"),
}
_NAME_WIDTH = 26  # The longest flag fits, with its indent.


def described(name: str) -> str:
    """A setting's help, with its choices and the default that will really apply."""
    setting = SETTINGS[name]
    choices = f" One of: {', '.join(filter(None, setting.choices))}." if setting.choices else ""
    if setting.default in (None, "", ()) or "Default" in setting.help:
        return setting.help + choices
    usual = getattr(Config(), name)
    varies = any(method.defaults.get(name, setting.default) != usual for method in METHODS.values())
    return f"{setting.help}{choices} Default: {usual}{' with agr; other methods differ' * varies}."


def _lines(flags: absl_flags.FlagValues, sections: Sections) -> Iterator[str]:
    width = max(60, min(shutil.get_terminal_size().columns, 120))
    for title, names in sections.items():
        yield f"\n{title}:"
        for flag in (flags[name] for name in names if name in flags):
            start = f"  --{'[no]' * flag.boolean}{flag.name} ".ljust(_NAME_WIDTH)
            text = " ".join(str(flag.help).partition(";\n    repeat this")[0].split())
            yield textwrap.fill(text, width, initial_indent=start, subsequent_indent=" " * _NAME_WIDTH)


def page(command: Any, name: str, flags: absl_flags.FlagValues, full: bool) -> str:
    """`command.COMMON` names those of its own flags that the short page shows."""
    own = [flag for flag in flags if flag not in SETTINGS] if full else command.COMMON
    settings = {group.title: [*group.declared()] for group in GROUPS} if full else _COMMON
    more = "" if full else f"`agr {name} --helpfull` lists all {len(flags)} flags. "
    lines = _lines(flags, {"This command": own, **settings})
    ending = f"\n{more}--flagfile=FILE reads flags from a file, one a line."
    return "\n".join([f"usage: agr {name} [flags]\n", command.__doc__.strip(), *lines, ending])
