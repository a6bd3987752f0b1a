"""Where arrays live: all of the package's meshes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from agr_jax.errors import AgrError
from agr_jax.methods.base import Method
from agr_jax.training.step import train_step
from agr_jax.types import DATA_AXIS, Sizes

_MEMBER_AXIS = "member"


def is_writer() -> bool:
    return jax.process_index() == 0


def writer_only(context: AbstractContextManager[None]) -> AbstractContextManager[None]:
    return context if is_writer() else nullcontext()


def on_any_host(flag: bool) -> bool:
    """Also a barrier: no host returns before all have called it."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(flag).any())


@cache
def compiled_step(method: Method, sizes: Sizes, index: int, mesh: Mesh) -> Callable[..., Any]:
    """The new state lies as the old one did, so each bucket compiles once."""
    step = partial(train_step, method, sizes, index)
    if _MEMBER_AXIS not in mesh.axis_names:
        return jax.jit(step, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return jax.jit(
        jax.vmap(step, (0, 0, 0, None)), out_shardings=NamedSharding(mesh, PartitionSpec(_MEMBER_AXIS))
    )


class Placement:
    """One run with its batch split over the devices, or several runs stacked and spread over them."""

    def __init__(self, members: int, batch_size: int, devices: Sequence[Any] | None = None) -> None:
        devices = devices or jax.devices()
        self.members, self.stacked = members, members > 1
        size = members if self.stacked else batch_size
        if jax.process_count() > 1 and size % len(devices):
            raise AgrError(
                f"--batch_size={size} must be a multiple of the {len(devices)} devices of all hosts."
            )
        used = max(count for count in range(1, len(devices) + 1) if size % count == 0)
        axis = _MEMBER_AXIS if self.stacked else DATA_AXIS
        self.mesh = Mesh(np.array(devices[:used]), (axis,), axis_types=(AxisType.Auto,))
        self._split = NamedSharding(self.mesh, PartitionSpec(axis))
        self._copied = NamedSharding(self.mesh, PartitionSpec())

    def shared(self, tree: Any) -> Any:
        return _put(tree, self._copied)

    def each(self, trees: Sequence[Any]) -> Any:
        """From one state or config for each member."""
        return self.batches(trees) if self.stacked else self.shared(trees[0])

    def batches(self, trees: Sequence[Any]) -> Any:
        """From one global batch for each member. Each host keeps its slice."""
        return _put(jax.tree.map(lambda *x: np.stack(x), *trees) if self.stacked else trees[0], self._split)

    def fetch(self, tree: Any) -> list[Any]:
        """A host copy for each member."""
        tree = jax.device_get(tree)
        if not self.stacked:
            return [tree]
        return [jax.tree.map(lambda x, member=member: x[member], tree) for member in range(self.members)]

    def step(self, method: Method, sizes: Sizes, index: int, state: Any, *inputs: Any) -> Any:
        with jax.set_mesh(self.mesh):
            return compiled_step(method, sizes, index, self.mesh)(state, *inputs)


def _put(tree: Any, sharding: NamedSharding) -> Any:
    tree = jax.tree.map(lambda x: np.asarray(x, jax.dtypes.canonicalize_dtype(np.result_type(x))), tree)
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree)
