"""Calling the kernel from JAX, under `vmap` and on several devices."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from agr_jax.core.arrays import DATA_AXIS, Array
from agr_jax.encoders.kernel import library

ROWS, WHOLE = PartitionSpec(DATA_AXIS), PartitionSpec()


def batch_is_split() -> bool:
    """Whether the function being traced sees a whole batch that lies on several devices."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape.get(DATA_AXIS, 1) > 1 and DATA_AXIS not in mesh.manual_axes


def _threads(name: str) -> int:
    """The cores that no other device is using."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    in_use = min(jax.sharding.get_abstract_mesh().size, jax.local_device_count())  # 0 outside training
    usual = 1 if name.startswith("transformer") else jax.local_device_count()  # as in `devices_for`
    return max(1, cores // (in_use or usual))


def varying_as(inputs: Sequence[Array], arrays: Sequence[Array]) -> list[Array]:
    """Within a caller's shard_map, each array must say over which mesh axes it may differ."""

    def axes(array: Array) -> frozenset[str]:
        return jax.typeof(array).manual_axis_type.varying

    wanted = frozenset().union(*map(axes, inputs))
    return [
        jax.lax.pcast(x, tuple(wanted - axes(x)), to="varying") if wanted - axes(x) else x for x in arrays
    ]


def call(
    name: str, path: str, options: int, sizes: Sequence[int], shapes: Sequence[Any], *arrays: Array
) -> Sequence[Array]:
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    numbers = {
        "sizes": np.array(sizes, np.int64),
        "options": np.int64(options),
        "threads": np.int64(_threads(name)),
    }
    foreign = jax.ffi.ffi_call(library.target(name), results, vmap_method="expand_dims")
    return varying_as(arrays, foreign(*arrays, path=path, **numbers))


def on_each_shard(function: Callable[..., Array], *specs: Any) -> Callable[..., Array]:
    """XLA cannot split a foreign call, and would give every device the whole batch."""
    if not batch_is_split():
        return function
    return jax.shard_map(function, in_specs=specs, out_specs=ROWS, check_vma=False)
