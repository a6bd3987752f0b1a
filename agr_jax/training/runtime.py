"""What the process runs on, and the settings that make the commands fast. An import changes none."""

import gc
import os
from contextlib import suppress

import jax

from agr_jax.core import program_cache
from agr_jax.core.cache import cache_dir
from agr_jax.core.log import log
from agr_jax.core.settings.groups import Settings
from agr_jax.nn import devices_for
from agr_jax.nn.precision import product_dtype
from agr_jax.training.devices import devices_used

_MOST_CPU_DEVICES = 8  # With more devices, each one's share of a batch is too small to multiply quickly.


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return [*range(os.cpu_count() or 1)]


def configure() -> None:
    """Call it before JAX's first operation. Whatever the user has set for JAX stands."""
    gc.set_threshold(100_000)  # Otherwise Python walks all of JAX's objects many times while texts are read.
    # XLA barely uses a second core inside a scan, so each core becomes a device with a share of the batch.
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen:
        with suppress(RuntimeError):  # JAX has started already: a command was called from Python
            jax.config.update("jax_num_cpu_devices", min(len(cores()), _MOST_CPU_DEVICES))
    if not jax.config.values["jax_compilation_cache_dir"]:
        program_cache.use(cache_dir() / "compiled")


def announce(config: Settings, members: int = 1) -> None:
    """Logs the devices that train, so that a failed CUDA install does not go unnoticed."""
    usable = devices_for(config, jax.devices())
    count = devices_used(members, config.batch_size or 1, len(usable))
    rough = " Steps multiply in bfloat16." * (product_dtype(config) == "bfloat16")
    log.info("Device: %d x %s.%s", count, usable[0].device_kind, rough)
