"""Lets each device read its own texts of a batch that is split among several."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.sharding import PartitionSpec

from agr_jax.core.arrays import DATA_AXIS, Array

Tree = TypeVar("Tree")

ROWS, WHOLE = PartitionSpec(DATA_AXIS), PartitionSpec()


def on_each_shard(function: Callable[..., Any], *specs: Any, result: Any = ROWS) -> Callable[..., Any]:
    """XLA does not know that a lane holds texts of one device only, and would pass them all around."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.shape.get(DATA_AXIS, 1) == 1 or DATA_AXIS in mesh.manual_axes:
        return function
    return jax.shard_map(function, in_specs=specs, out_specs=result, check_vma=False)


def varying_alike(arrays: Tree) -> Tree:
    """Within a user's own shard_map, the inputs of a loop must all be marked as differing among devices."""

    def axes(array: Array) -> frozenset[str]:
        return jax.typeof(array).manual_axis_type.varying

    def marked(array: Array) -> Array:
        missing = wanted - axes(array)
        return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array

    wanted = frozenset().union(*map(axes, jax.tree.leaves(arrays)))
    return jax.tree.map(marked, arrays)  # type: ignore[no-any-return]
