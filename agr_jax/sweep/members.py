"""The runs that a sweep is made of, and the name of each one's folder."""

import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agr_jax.config import SETTINGS, Config
from agr_jax.errors import AgrError

Grid = Mapping[str, Sequence[Any]]

_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_PLAIN = re.compile(r"[a-z0-9_.+-]{0,40}")  # lower case, since some disks take Aa and aa for one name


class Member(NamedTuple):
    cell: dict[str, Any]  # its value of each flag of the grid
    config: Config

    @property
    def name(self) -> str:
        """The same whatever the order of the flags, so that a command resumes however it is spelled."""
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


def parse_values(name: str, text: str) -> list[Any]:
    """`A,B` as checked values of a setting, each once."""
    setting = SETTINGS[name]

    def parsed(word: str) -> Any:
        try:
            return _TRUTH[word.lower()] if setting.kind is bool else setting.kind(word)
        except (KeyError, ValueError):
            return word  # for `checked` to refuse

    return list(dict.fromkeys(setting.checked(parsed(word.strip())) for word in text.split(",")))


def parse_grid(entries: Sequence[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for entry in entries:
        name, _, values = entry.removeprefix("--").partition("=")
        if not values:
            raise AgrError(f"--grid={entry} has no values. Write it as in --grid=sparsity=0.1,0.2.")
        Config(**{name: None})  # refuses a name that is no setting
        if name == "seed":
            raise AgrError(f"The seeds are not part of the grid. Give --seeds={values}.")
        if name in grid:
            raise AgrError(f"--grid names {name} twice. Give all of its values at once, with commas.")
        grid[name] = parse_values(name, values)
    return grid


def members_of(base: Config, seeds: Sequence[int], grid: Grid) -> list[Member]:
    """Seeds and numeric settings vary fastest, so that neighbours can share one program."""
    if both := sorted(grid.keys() & base.given.keys()):
        raise AgrError(f"{both[0]} is given both as --{both[0]} and in --grid. Give only one of them.")
    flags = sorted(grid, key=lambda flag: (SETTINGS[flag].traced, flag))
    axes = [[(flag, value) for value in grid[flag]] for flag in flags]
    cells = [dict(pairs) for pairs in itertools.product(*axes)]
    return [Member(cell, base.replace(**cell, seed=seed)) for cell in cells for seed in seeds]


def shard_of(members: Sequence[Member], shard: str) -> Sequence[Member]:
    """Block I of N, counted from 0. The blocks' sizes differ by one at most."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard.strip())
    index, count = map(int, match.groups()) if match else (0, 0)
    if index >= count:
        raise AgrError(f"--shard={shard} must be I/N with I from 0 to N-1, as in --shard=0/4.")
    return members[index * len(members) // count : (index + 1) * len(members) // count]
