"""How a setting is declared and checked. config.py lists the settings."""

import math
import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from agr_jax.errors import AgrError


class Range(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]


POSITIVE = Range("above 0", lambda x: x > 0)
NOT_NEGATIVE = Range("0 or more", lambda x: x >= 0)
SHARE = Range("between 0 and 1, both excluded (0.2 is a fifth)", lambda x: 0 < x < 1)
RATE = Range("at least 0 and below 1", lambda x: 0 <= x < 1)
SEED = Range(f"from 0 to {2**31 - 1}", lambda x: 0 <= x < 2**31)

_KINDS = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}


@dataclass
class Setting:
    kind: type
    default: Any  # None where it is worked out from the data
    help: str
    allowed: Range | None = None
    choices: Sequence[str] = ()
    traced: bool = False  # an array inside the compiled step, so that a sweep can vmap over it
    may_change: bool = False  # on resuming
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, config: Any, owner: type) -> Any:
        return self if config is None else config.given.get(self.name, self.default)

    def checked(self, value: Any) -> Any:
        """The value as a plain Python one, or an AgrError."""
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, np.generic):
            value = value.item()
        if not self._has_kind(value):
            raise AgrError(f"--{self.name} must be {_KINDS[self.kind]}, not {value!r}.")
        if self.allowed and not self.allowed.holds(value):
            raise AgrError(f"--{self.name} must be {self.allowed.wording}, not {value}.")
        if self.choices and value not in self.choices:
            options = ", ".join(filter(None, self.choices))
            raise AgrError(f"Unknown --{self.name} {value!r}. Choose from: {options}.")
        return self.kind(value)

    def _has_kind(self, value: Any) -> bool:
        if isinstance(value, bool):
            return self.kind is bool
        if self.kind is float:
            return isinstance(value, numbers.Real) and math.isfinite(value)
        return isinstance(value, self.kind)


def setting(kind: type, default: Any, help: str, allowed: Range | None = None, **options: Any) -> Any:
    """Typed as Any, so that each attribute of Config can be annotated with its value's type."""
    return Setting(kind, default, help, allowed, **options)
