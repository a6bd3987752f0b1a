"""Importing what a user names on a command line."""

import importlib
import os
import pkgutil
import sys
from typing import Any

from agr_jax.core.errors import AgrError


def imported(flag: str, name: str) -> Any:
    """package.module:NAME, from the current folder or the environment. It must never come from a file."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")) or module.endswith(".py"):
        raise AgrError(f"--{flag}={name} must name a module, not a file: my_{flag}:NAME for my_{flag}.py.")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise AgrError(f"Cannot import --{flag}={name} from {os.getcwd()}: {error}") from None
