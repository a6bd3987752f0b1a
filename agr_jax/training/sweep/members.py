"""The runs that a sweep is made of, and the name of each one's folder."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from agr_jax import methods
from agr_jax.config import SETTINGS, Config
from agr_jax.core.errors import AgrError
from agr_jax.core.settings.fields import Setting
from agr_jax.methods import Method

Failures = dict[str, str]  # the cause of each failure, by the member's name
_PLAIN = re.compile(r"[a-z0-9_.+-]{0,40}")  # Lower case only, since some disks take Aa for aa.


class Member(NamedTuple):
    cell: dict[str, Any]  # its value of each flag of the grid
    config: Config
    own: Method | None = None  # a method that was passed as an object

    @property
    def name(self) -> str:
        """Its folder's name. The flags are sorted, so that a command resumes whatever their order."""
        parts = [f"{flag}={_in_name(value)}" for flag, value in sorted(self.cell.items())]
        return ",".join([*parts, f"seed={self.config.seed}"])


def shown(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _in_name(value: Any) -> str:
    text = shown(value)
    if _PLAIN.fullmatch(text):
        return text
    tail = re.sub(r"[^a-z0-9_.+-]", "_", text.rpartition("/")[2].lower())[-30:]
    return f"{tail}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"


def split_values(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def parse_grid(entries: Sequence[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for entry in entries:
        name, _, values = entry.removeprefix("--").partition("=")
        if not values:
            raise AgrError(f"--grid={entry} has no values. Write it as in --grid=sparsity=0.1,0.2.")
        if name in grid:
            raise AgrError(f"--grid names {name} twice. Give all of its values at once, with commas.")
        grid[name] = split_values(values)
    return grid


def _axis(setting: Setting, values: Iterable[Any]) -> list[Any]:
    """Checks the values of one setting of the grid, and drops repeats."""
    if isinstance(values, str) or not isinstance(values, Iterable) or not (values := list(values)):
        raise AgrError(f"A sweep needs a list of one or more values for {setting.name}, not {values!r}.")
    return list(dict.fromkeys(map(setting.parsed, values)))


def members_of(
    base: Config, seeds: Iterable[Any], grid: Mapping[str, Iterable[Any]], own: Method | None = None
) -> list[Member]:
    """Lists a sweep's members. Seeds and traced settings vary fastest, so neighbours can share a program."""
    if "seed" in grid:
        listed = ",".join(map(str, grid["seed"]))
        raise AgrError(f"The seeds are not part of the grid. Give --seeds={listed}.")
    if both := sorted(grid.keys() & {*base.given, *base.given.get("options", ())}):
        raise AgrError(f"{both[0]} is given both as --{both[0]} and in --grid. Give only one of them.")
    axes = {"method": _axis(SETTINGS["method"], grid["method"])} if "method" in grid else {}
    used = [own] if own else map(methods.asked_for, axes.get("method", [base.method]))
    options = {name: method.option(name) for method in used for name in method.options}
    Config(**dict.fromkeys(grid.keys() - options.keys()))  # This raises for a name that is no setting.
    declared = SETTINGS | options
    axes = {flag: _axis(declared[flag], values) for flag, values in grid.items() if flag != "method"} | axes
    flags = sorted(axes, key=lambda flag: (declared[flag].traced, flag))
    seeds = _axis(SETTINGS["seed"], seeds)
    members = []
    for values in itertools.product(*(axes[flag] for flag in flags)):
        cell = dict(zip(flags, values, strict=True))
        chosen = {**base.given.get("options", {}), **{flag: cell[flag] for flag in cell if flag in options}}
        settings = {flag: cell[flag] for flag in cell if flag not in options} | {"options": chosen or None}
        members += [Member(cell, base.replace(**settings, seed=seed), own) for seed in seeds]
    if "method" not in axes and len({member.config.method for member in members}) > 1:
        # If any cell's settings default to AGR, all cells use it, so that they differ in the grid alone.
        return [member._replace(config=member.config.replace(method="agr")) for member in members]
    return members


def shard_of(members: Sequence[Member], shard: str) -> Sequence[Member]:
    """Returns block I of N for the shard "I/N", counted from 0. The blocks' sizes differ by one at most."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard.strip())
    index, count = map(int, match.groups()) if match else (0, 0)
    if index >= count:
        raise AgrError(f"--shard={shard} must be I/N with I from 0 to N-1, as in --shard=0/4.")
    return members[index * len(members) // count : (index + 1) * len(members) // count]
