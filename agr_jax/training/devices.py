"""Where arrays live: all of the package's meshes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from agr_jax.core import program_cache
from agr_jax.core.arrays import DATA_AXIS, Sizes
from agr_jax.core.errors import AgrError
from agr_jax.methods.framework.method import Method
from agr_jax.training.step import train_step

STEPS_A_CALL = 8  # One compiled call takes at most this many training steps.
_MEMBER_AXIS = "member"


def is_writer() -> bool:
    return jax.process_index() == 0


def on_any_host(flag: bool) -> bool:
    """Whether the flag is true on any host. It is a barrier: no host returns before all have called it."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(flag).any())


def same_on_all_hosts(*numbers: int) -> bool:
    mine = np.array(numbers, np.int32)
    return jax.process_count() == 1 or bool((multihost_utils.process_allgather(mine) == mine).all())


@contextmanager
def all_hosts_or_none() -> Iterator[None]:
    """A barrier that passes one host's error on to the others, which would else wait for it for ever.

    The hosts must not talk to each other within the block.
    """
    program_cache.leave_among_hosts()  # Every run opens with this block, from a command or from Python.
    try:
        yield
    except (AgrError, OSError):
        on_any_host(True)
        raise
    if on_any_host(False):
        raise AgrError("Another host could not go on. Its log has the cause.")


def fitting_batch_size(least: int) -> int:
    """The least batch size that all hosts' devices share evenly. A single host may leave some idle."""
    return least if jax.process_count() == 1 else least + -least % jax.device_count()


def _for_each_member(step: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """The step, mapped over a sweep's members by `shard_map`, so that no device waits for another."""
    members = PartitionSpec(_MEMBER_AXIS)

    def each(state: Any, config: Any, batch: Any, *shared: Any) -> Any:
        specs: Any = {"in_specs": (members, PartitionSpec()), "out_specs": members}
        mapped = jax.vmap(lambda own, shared: step(*own, *shared), (0, None))
        return jax.shard_map(mapped, mesh=mesh, check_vma=False, **specs)((state, config, batch), shared)

    return each


@cache
def compiled_steps(method: Method, sizes: Sizes, index: int, mesh: Mesh) -> Callable[..., Any]:
    """A compiled function that steps on the first `count` batches, and stacks their logs on a last axis.

    It takes several steps since each call costs a transfer on an accelerator, and on a CPU fresh pages for
    all of the step's scratch memory.
    """
    is_stacked, one = _MEMBER_AXIS in mesh.axis_names, partial(train_step, method, sizes, index)
    step = jax.jit(_for_each_member(one, mesh) if is_stacked else one)  # so that it is traced once

    def steps(state: Any, config: Any, batches: Any, count: Any, *shared: Any) -> Any:
        def taken(number: Any, state: Any) -> Any:
            return step(state, config, jax.tree.map(lambda each: each[number], batches), *shared)

        def turn(number: Any, carried: Any) -> Any:
            state, logged = taken(number, carried[0])
            return state, jax.tree.map(lambda old, new: old.at[..., number].set(new), carried[1], logged)

        logged = jax.eval_shape(taken, 0, state)[1]
        empty = jax.tree.map(lambda each: jnp.zeros((*each.shape, STEPS_A_CALL), each.dtype), logged)
        return jax.lax.fori_loop(0, count, turn, (state, empty))

    # The new state is sharded as the old one was, so a stage compiles once.
    placed = NamedSharding(mesh, PartitionSpec(_MEMBER_AXIS) if is_stacked else PartitionSpec())
    return jax.jit(steps, donate_argnums=0, out_shardings=placed)


def devices_used(members: int, batch_size: int, available: int) -> int:
    """How many devices share the members evenly or, for a single run, its batch."""
    if members > 1:
        return math.ceil(members / math.ceil(members / available))
    return max(count for count in range(1, available + 1) if batch_size % count == 0)


class Placement:
    """One run with its batch split over the devices, or several runs stacked and spread over them."""

    def __init__(self, members: int, batch_size: int, devices: Sequence[Any] | None = None) -> None:
        devices = devices or jax.devices()
        self.members, self.stacked = members, members > 1
        used = devices_used(members, batch_size, len(devices))
        self.shares = 1 if self.stacked else used  # the parts that a batch is split in
        self._spare = -members % used  # places that copies of the last member fill, so that devices are even
        axis = _MEMBER_AXIS if self.stacked else DATA_AXIS
        self.mesh = Mesh(np.array(devices[:used]), (axis,), axis_types=(AxisType.Auto,))
        self._split = NamedSharding(self.mesh, PartitionSpec(axis))
        self._copied = NamedSharding(self.mesh, PartitionSpec())

    def shared(self, tree: Any) -> Any:
        return _put(tree, self._copied)

    def each(self, trees: Sequence[Any]) -> Any:
        """Places one state or config for each member on the devices."""
        return _put(self._joined(trees), self._split if self.stacked else self._copied)

    def _joined(self, trees: Sequence[Any]) -> Any:
        return _stacked(trees, len(trees) + self._spare) if self.stacked else trees[0]

    def fetch(self, tree: Any) -> list[Any]:
        """A host copy for each member."""
        tree = jax.device_get(tree)
        if not self.stacked:
            return [tree]
        return [jax.tree.map(lambda x, member=member: x[member], tree) for member in range(self.members)]

    def steps(
        self,
        method: Method,
        sizes: Sizes,
        index: int,
        state: Any,
        configs: Any,
        batches: Sequence[Any],
        *shared: Any,
    ) -> Any:
        """`batches` has a global batch for each member, for each of up to STEPS_A_CALL steps."""
        by_step = NamedSharding(self.mesh, PartitionSpec(None, *self.mesh.axis_names))
        stacked = _stacked([*map(self._joined, batches)], STEPS_A_CALL)
        placed = _put(stacked, by_step)  # Each host keeps its slice.
        with jax.set_mesh(self.mesh):
            call = compiled_steps(method, sizes, index, self.mesh)
            return call(state, configs, placed, self.shared(len(batches)), *shared)


def _stacked(trees: Sequence[Any], count: int) -> Any:
    """Stacks `count` trees, repeating the last if there are fewer."""
    return jax.tree.map(lambda *each: np.stack(each), *trees, *[trees[-1]] * (count - len(trees)))


def _put(tree: Any, sharding: NamedSharding) -> Any:
    tree = jax.tree.map(lambda x: np.asarray(x, jax.dtypes.canonicalize_dtype(np.result_type(x))), tree)
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree)
