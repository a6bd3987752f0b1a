"""Where arrays live: all of the package's meshes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from agr_jax.core import program_cache
from agr_jax.core.arrays import DATA_AXIS, Sizes
from agr_jax.core.errors import AgrError
from agr_jax.methods.framework.method import Method
from agr_jax.training.step import train_step

_MEMBER_AXIS = "member"


def is_writer() -> bool:
    return jax.process_index() == 0


def writer_only(context: AbstractContextManager[None]) -> AbstractContextManager[None]:
    return context if is_writer() else nullcontext()


def on_any_host(flag: bool) -> bool:
    """Also a barrier: no host returns before all have called it."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(flag).any())


def same_on_all_hosts(*numbers: int) -> bool:
    mine = np.array(numbers, np.int32)
    return jax.process_count() == 1 or bool((multihost_utils.process_allgather(mine) == mine).all())


@contextmanager
def all_hosts_or_none() -> Iterator[None]:
    """A barrier that passes one host's error on to the others, which would else wait for it for ever.

    The hosts must not talk to each other within the block.
    """
    program_cache.leave_among_hosts()  # every run opens with this block, from a command or from Python
    try:
        yield
    except (AgrError, OSError):
        on_any_host(True)
        raise
    if on_any_host(False):
        raise AgrError("Another host could not go on. Its log has the cause.")


def fitting_batch_size(least: int) -> int:
    """Every device of every host must get rows. One host may leave some of its devices idle."""
    return least if jax.process_count() == 1 else least + -least % jax.device_count()


@cache
def compiled_step(method: Method, sizes: Sizes, index: int, mesh: Mesh) -> Callable[..., Any]:
    """The new state lies as the old one did, so each bucket compiles once."""
    step = partial(train_step, method, sizes, index)
    if _MEMBER_AXIS not in mesh.axis_names:
        return jax.jit(step, out_shardings=NamedSharding(mesh, PartitionSpec()))
    # Mapped by hand, since XLA cannot split a native kernel's call.
    members = PartitionSpec(_MEMBER_AXIS)

    def each(state: Any, config: Any, batch: Any, *shared: Any) -> Any:
        specs: Any = {"in_specs": (members, PartitionSpec()), "out_specs": members}
        mapped = jax.vmap(lambda own, shared: step(*own, *shared), (0, None))
        return jax.shard_map(mapped, mesh=mesh, check_vma=False, **specs)((state, config, batch), shared)

    return jax.jit(each)


def devices_used(members: int, batch_size: int, available: int) -> int:
    """Those that share the members evenly, or else the batch of the only one."""
    if members > 1:
        return math.ceil(members / math.ceil(members / available))
    return max(count for count in range(1, available + 1) if batch_size % count == 0)


class Placement:
    """One run with its batch split over the devices, or several runs stacked and spread over them."""

    def __init__(self, members: int, batch_size: int, devices: Sequence[Any] | None = None) -> None:
        devices = devices or jax.devices()
        self.members, self.stacked = members, members > 1
        used = devices_used(members, batch_size, len(devices))
        self._spare = -members % used  # places that copies of the last member fill, so that devices are even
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
        if not self.stacked:
            return _put(trees[0], self._split)
        return _put(jax.tree.map(lambda *x: np.stack(x), *trees, *[trees[-1]] * self._spare), self._split)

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
