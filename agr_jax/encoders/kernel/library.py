"""Finds the compiled kernel, and decides whether it runs."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from itertools import count, takewhile
from typing import NamedTuple

import jax

from agr_jax.core.errors import AgrError

_VERSION = 5  # as in source/library.cc
_CALLS = ("gru_project", "gru_forward", "gru_backward", "transformer_forward", "transformer_backward")
_portable = ContextVar("portable", default=False)


class Library(NamedTuple):
    instruction_sets: tuple[str, ...] = ()  # those that this processor can run, fastest first
    why_absent: str = ""
    binary: ctypes.CDLL | None = None


def target(call: str) -> str:
    """A cached program names its kernel, so the name has the version."""
    return f"agr_{call}_v{_VERSION}"


@cache
def load() -> Library:
    spec = find_spec("agr_jax.encoders.kernel._native")
    if spec is None:
        return Library(why_absent="it was not built when agr_jax was installed")
    try:
        library = ctypes.CDLL(spec.origin)
    except OSError as error:
        return Library(why_absent=f"it cannot be loaded ({error})")
    if library.agr_kernel_version() != _VERSION:
        return Library(why_absent="it was built from another version of agr_jax")
    jax.devices("cpu")  # or registering is put off, and its failure would stop JAX from starting
    try:
        for call in _CALLS:
            jax.ffi.register_ffi_target(target(call), jax.ffi.pycapsule(library[f"agr_{call}"]), "cpu")
    except RuntimeError as error:
        return Library(why_absent=f"this jaxlib refuses it ({error})")
    library.agr_kernel_path.restype = ctypes.c_char_p
    names = takewhile(bool, map(library.agr_kernel_path, count()))
    return Library(tuple(name.decode() for name in names), binary=library)


def _remedy() -> str:
    return f"The native kernel is missing: {load().why_absent}. Install a C++ compiler, then agr_jax again."


def asked_for() -> str:
    asked = os.environ.get("AGR_KERNEL", "").strip().lower()
    if asked not in ("", "native", "xla", "cuda"):
        raise AgrError(f"Unknown AGR_KERNEL {asked!r}. Choose from: native, xla, cuda.")
    return asked


def is_allowed() -> bool:
    return asked_for() != "xla" and not _portable.get()


def instruction_set(dtype: str) -> str:
    """The one that the native kernel uses, or "" where XLA runs. It is asked while a function is traced."""
    if not is_allowed() or jax.default_backend() != "cpu" or dtype != "float32":
        return ""
    known = load().instruction_sets
    if asked_for() == "native" and not known:
        raise AgrError(f"AGR_KERNEL=native cannot be met. {_remedy()}")
    if not known:
        return ""
    chosen = os.environ.get("AGR_INSTRUCTION_SET") or known[0]
    if chosen not in known:
        raise AgrError(f"AGR_INSTRUCTION_SET={chosen} cannot run here. Choose from: {', '.join(known)}.")
    return chosen


def slow_path_notice(dtype: str) -> str:
    """What to tell someone who trains on XLA's CPU code without having asked for it, or else ""."""
    unasked = jax.default_backend() == "cpu" and dtype == "float32" and asked_for() in ("", "cuda")
    return f"Training takes the slow path, on XLA. {_remedy()}" if unasked and load().why_absent else ""


@contextmanager
def portable() -> Iterator[None]:
    """What is traced within has XLA's own operations only, so it can be exported to any platform."""
    before = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(before)
