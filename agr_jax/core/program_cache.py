"""JAX's cache of compiled programs, kept small and whole."""

import gc
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from agr_jax.core.cache import cache_dir

_MOST_BYTES = 2**30  # The cache is trimmed to this size.
_LEAST_SECONDS = 0.05  # A program that compiles faster than this is not cached.
_MOST_MAPPINGS = 40_000  # `make_room` drops the compiled programs above this many memory mappings.
_SETTINGS = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
_borrowing = threading.Lock()
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def trim(directory: Path) -> None:
    """Drops the entries that were used longest ago."""
    entries = [(path.stat(), path) for path in directory.glob("*-cache")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)


def _drop_unreadable_entries(directory: Path) -> None:
    """Deletes an entry that JAX cannot read, which it warns of but never replaces.

    The warning names the program and not its hash, so all of that program's entries go.
    """
    show = warnings.showwarning

    def drop_or_show(message: Any, *arguments: Any, **options: Any) -> None:
        if not (unreadable := _UNREADABLE.match(str(message))):
            return show(message, *arguments, **options)
        for path in directory.glob(f"{unreadable[1]}-*-cache"):
            with suppress(OSError):
                path.unlink()

    warnings.showwarning = drop_or_show


def leave_among_hosts() -> None:
    """Turns the cache off where several hosts train, whoever set it up.

    Only process 0 writes it. On the next start that one would load a program, while a host with another
    cache compiles it and, on GPUs, waits for process 0's share of the tuning.
    """
    if jax.process_count() > 1 and jax.config.values["jax_enable_compilation_cache"]:
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()  # Otherwise JAX keeps the choice of its first compilation.


def make_room() -> None:
    """Forgets all compiled programs if the process would soon crash for having too many.

    A run's programs keep some 3,500 memory mappings on a CPU, and Linux allows a process 65,530.
    """
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > _MOST_MAPPINGS:
        jax.clear_caches()
        gc.collect()


def _is_writable(directory: Path) -> bool:
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return os.access(directory, os.W_OK)


def _turn_on(directory: Path) -> None:
    for name, value in zip(_SETTINGS, (str(directory), _LEAST_SECONDS), strict=True):
        jax.config.update(name, value)
    _drop_unreadable_entries(directory)


def use(directory: Path) -> None:
    """Turns the cache on for the rest of the process, unless the folder cannot be written."""
    if _is_writable(directory):
        _turn_on(directory)
        warnings.filterwarnings("always", _UNREADABLE.pattern)
        _trim_once(directory)


@contextmanager
def borrowed() -> Iterator[None]:
    """Uses our cache within the block, and leaves JAX's settings as they were. A user's own cache stands.

    JAX has one cache for the process, so of several threads only the first borrows it.
    """
    directory, before = cache_dir() / "compiled", {name: getattr(jax.config, name) for name in _SETTINGS}
    with ExitStack() as undoing:
        if not before[_SETTINGS[0]] and _is_writable(directory) and _borrowing.acquire(blocking=False):
            undoing.callback(_borrowing.release)
            undoing.callback(compilation_cache.reset_cache)
            for name, value in before.items():
                undoing.callback(jax.config.update, name, value)
            undoing.callback(setattr, warnings, "showwarning", warnings.showwarning)
            _turn_on(directory)
            compilation_cache.reset_cache()  # Otherwise JAX keeps the choice of its first compilation.
            _trim_once(directory)
        yield


@cache
def _trim_once(directory: Path) -> None:
    with suppress(OSError):
        trim(directory)
