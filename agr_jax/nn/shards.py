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


def automatically_sharded(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it, and leaves the placing of its work to XLA even where the caller's mesh has explicit axes.

    On such a mesh JAX refuses each gather that does not say where its result goes.
    """
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arguments))
    mesh = next((each for each in meshes if each.explicit_axes), None)
    if mesh is None:
        return function(*arguments)

    @jax.jit
    def on_the_mesh(*arguments: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(function, out_sharding=WHOLE)(*arguments)

    return on_the_mesh(*arguments)


def varying_alike(arrays: Tree) -> Tree:
    """Within a user's own shard_map, the inputs of a loop must all be marked as differing among devices."""

    def axes(array: Array) -> frozenset[str]:
        return jax.typeof(array).manual_axis_type.varying

    def marked(array: Array) -> Array:
        missing = wanted - axes(array)
        return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array

    wanted = frozenset().union(*map(axes, jax.tree.leaves(arrays)))
    return jax.tree.map(marked, arrays)  # type: ignore[no-any-return]
