"""Importing what a user names on a command line, or what a pickled Method names."""

import importlib
import io
import os
import pickle
import pkgutil
import re
import sys
from typing import Any

from agr_jax.core.errors import AgrError

_MOVED = {  # the modules that a Method of format 3 or earlier may name, and where they are now
    "config.flat": "config",
    "encoders": "nn",
    "settings": "core.settings",
    "text": "core.text",
}


def _moved(module: str) -> str:
    return re.sub(rf"^agr_jax\.({'|'.join(_MOVED)})\b", lambda found: f"agr_jax.{_MOVED[found[1]]}", module)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "subimport":  # This is how cloudpickle stores a module that a function uses.
            return lambda named: importlib.import_module(_moved(named))
        return super().find_class(_moved(module), name)


def loaded_from_any_release(pickled: bytes) -> Any:
    """`pickle.loads`, which also finds what has moved since."""
    return _Unpickler(io.BytesIO(pickled)).load()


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
