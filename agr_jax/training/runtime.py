"""What the process runs on, and the settings that make the commands fast. An import changes none."""

import ctypes
import gc
import logging
import mmap
import os
import platform
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax

from agr_jax.core import program_cache
from agr_jax.core.cache import cache_dir
from agr_jax.encoders import devices_for, encoder_class
from agr_jax.encoders.precision import product_dtype
from agr_jax.settings.groups import Settings
from agr_jax.training.devices import devices_used

log = logging.getLogger("agr_jax")

_MOST_CPU_DEVICES = 8  # past this, a device's share of a batch is too small to multiply quickly
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_SECONDS_BETWEEN_LOOKS, _SPARE_BYTES = 3, 2**28


def cores() -> list[int]:
    return (
        sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [*range(os.cpu_count() or 1)]
    )


@cache
def _keep_freed_memory() -> None:
    """Or glibc unmaps each step's scratch buffer, and faulting it in again costs a third of the step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        threading.Thread(target=_release_freed_memory, daemon=True).start()


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def _release_freed_memory() -> None:
    """Whenever the process has grown, or buffers of many sizes leave gigabytes of holes in the heap."""
    needed = 0
    with suppress(OSError):
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            if _resident_bytes() > needed + _SPARE_BYTES:
                ctypes.CDLL(None).malloc_trim(0)
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                needed = _resident_bytes()


def configure() -> None:
    """Call it before JAX's first operation. Whatever the user has set for JAX stands."""
    _keep_freed_memory()
    gc.set_threshold(100_000)  # or Python walks all of JAX's objects again and again while texts are read
    # XLA barely uses a second core inside a scan, so each core becomes a device with a share of the batch.
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen:
        with suppress(RuntimeError):  # JAX has started already: a command was called from Python
            jax.config.update("jax_num_cpu_devices", min(len(cores()), _MOST_CPU_DEVICES))
    if not jax.config.values["jax_compilation_cache_dir"]:
        program_cache.use(cache_dir() / "compiled")


def announce(config: Settings, members: int = 1) -> None:
    """Logs what trains. A failed CUDA install, or a missing compiler, would else be slow in silence."""
    kernel, warning = encoder_class(config).kernel(config)
    usable = devices_for(config, jax.devices())
    count = 1 if config.method == "agent" else devices_used(members, config.batch_size or 1, len(usable))
    rough = " Steps multiply in bfloat16." * (product_dtype(config) == "bfloat16")
    log.info("Device: %d x %s. Kernel: %s.%s", count, usable[0].device_kind, kernel, rough)
    if warning:
        _warn_once(warning)


@cache
def _warn_once(warning: str) -> None:
    log.warning("%s", warning)
