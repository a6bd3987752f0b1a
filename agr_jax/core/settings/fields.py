"""How a setting is declared and checked, and the groups that settings come in."""

import csv
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from agr_jax.core.errors import AgrError


class Range(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]


POSITIVE = Range("above 0", lambda x: x > 0)
NOT_NEGATIVE = Range("0 or more", lambda x: x >= 0)
SHARE = Range("between 0 and 1, both excluded (0.2 is a fifth)", lambda x: 0 < x < 1)
RATE = Range("at least 0 and below 1", lambda x: 0 <= x < 1)
SEED = Range(f"from 0 to {2**31 - 1}", lambda x: 0 <= x < 2**31)

KINDS = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


class FixedDict(dict[str, Any]):
    """A hashable dictionary for a setting, which is never changed. Unlike FrozenDict, it needs no JAX."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@runtime_checkable
class Optimizer(Protocol):
    """An `optax.GradientTransformation`. Settings are declared without importing JAX."""

    init: Any
    update: Any


@dataclass(frozen=True)
class Setting:
    default: Any  # None where it is worked out from the data
    help: str = ""
    allowed: Range | None = None
    choices: Sequence[str] = ()
    traced: bool = False  # It is an array inside the compiled step, so a sweep can vmap over it.
    may_change: bool = False  # It may be given another value when a run resumes.
    name: str = ""
    kind: Any = str

    def checked(self, value: Any) -> Any:
        """Returns the value as a plain Python one, or raises an AgrError that names the flag."""
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, np.generic):
            value = value.item()
        if self.kind is tuple:
            return self._listed(value)
        if self.kind is Optimizer:
            if not isinstance(value, Optimizer | bool):
                raise AgrError(
                    f"{self.name} must be an optax optimizer, as optax.adam(1e-3) is, not {value!r:.60}."
                )
            return value
        if not self._has_kind(value):
            raise AgrError(f"--{self.name} must be {KINDS.get(self.kind, 'a dictionary')}, not {value!r}.")
        if self.allowed and not self.allowed.holds(value):
            raise AgrError(f"--{self.name} must be {self.allowed.wording}, not {value}.")
        if self.choices and value not in self.choices:
            options = ", ".join(filter(None, self.choices))
            raise AgrError(f"Unknown --{self.name} {value!r}. Choose from: {options}.")
        return self.kind(value)

    def parsed(self, value: Any) -> Any:
        """Like `checked`, but first parses a value that is still text from a command line."""
        if isinstance(value, str) and self.kind is not tuple:
            with suppress(KeyError, ValueError):
                value = _TRUTH[value.lower()] if self.kind is bool else self.kind(value)
        return self.checked(value)

    def _listed(self, value: Any) -> tuple[str, ...]:
        """Returns the words sorted, since their order does not count. A string is split as a CSV row is."""
        if isinstance(value, str):
            value = [cell for row in csv.reader(value.splitlines(), skipinitialspace=True) for cell in row]
        given = [*value] if isinstance(value, Iterable) else [value]
        if not all(isinstance(each, str) for each in given):
            raise AgrError(f"--{self.name} must be words with commas, or a list of them, not {value!r:.60}.")
        return tuple(sorted({each.strip() for each in given} - {""}))

    def _has_kind(self, value: Any) -> bool:
        if isinstance(value, bool):
            return self.kind is bool
        if self.kind is float:
            return isinstance(value, numbers.Real) and math.isfinite(value)
        return isinstance(value, self.kind if self.kind in KINDS else Mapping)


def setting(default: Any, help: str, allowed: Range | None = None, **traits: Any) -> Any:
    """Declares a field of a Group. Its annotation gives its kind, and `traits` are Setting's other fields."""
    return field(default=default, metadata={"setting": Setting(default, help, allowed, **traits)})


def number(default: float | None, help: str, allowed: Range = NOT_NEGATIVE) -> Any:
    """Declares a rate or a weight. It is traced, so compiled code cannot branch on it."""
    return setting(default, help, allowed, traced=True)


def source(help: str) -> Any:
    """Declares where data is. It may change on resuming, since the files' contents are compared instead."""
    return setting("", help, may_change=True)


@dataclass(frozen=True)
class Group:
    """Settings that belong together. A Config is every group at once, so it passes for any of them."""

    title: ClassVar[str]  # its heading in `--helpfull`

    @classmethod
    def of(cls, config: object) -> Self:
        """Copies this group's settings out of a Config."""
        return cls(**{each.name: getattr(config, each.name) for each in fields(cls)})

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        return {f.name: replace(f.metadata["setting"], name=f.name, kind=f.type) for f in fields(cls)}
