"""The optax chain that trains a phase: ours, or the one that the user gave."""

from typing import Any

import jax
import optax

from agr_jax.config import Config
from agr_jax.methods.framework.method import Phase

_CLIP_NORM = 5.0  # A network's gradient is scaled down to this length, so that one odd batch does no harm.


def optimizer_for(phase: Phase, config: Config) -> Any:
    """Ours gives each network's direction, and the step applies the rates. A user's gives whole updates."""
    if config.optimizer:
        return _with_plain_keys(optax.with_extra_args_support(config.optimizer))
    chain = optax.chain(optax.clip_by_global_norm(_CLIP_NORM), optax.scale_by_adam())
    return optax.partition(dict.fromkeys(phase.updates, chain), {group: group for group in phase.updates})


def with_moments(own: Any, other: Any, phase: Phase) -> Any:
    """One state of our optimizer, with another's averages for the networks of that phase."""
    taken = {
        group: jax.tree.unflatten(jax.tree.structure(own.inner_states[group]), jax.tree.leaves(moments))
        for group, moments in other.inner_states.items()
        if group in phase.updates
    }
    return own._replace(inner_states=own.inner_states | taken)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)


def _with_plain_keys(optimizer: Any) -> Any:
    """Keeps the state's random keys as integers, since a checkpoint holds NumPy arrays."""

    def plain(state: Any) -> Any:
        return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)

    def typed(leaf: Any, like: Any) -> Any:
        return jax.random.wrap_key_data(leaf) if _is_key(like) else leaf

    def update(gradients: Any, state: Any, params: Any, **extra: Any) -> tuple[Any, Any]:
        state = jax.tree.map(typed, state, jax.eval_shape(optimizer.init, params))
        updates, state = optimizer.update(gradients, state, params, **extra)
        return updates, plain(state)

    return optax.GradientTransformationExtraArgs(lambda params: plain(optimizer.init(params)), update)
