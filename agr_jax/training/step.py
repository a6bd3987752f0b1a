"""The training step: a pure function of the state, the settings and a batch."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from agr_jax.config import Config
from agr_jax.core.arrays import PRETRAINED, Array, Batch, Params, Sizes
from agr_jax.core.sampling import name_code
from agr_jax.methods.framework.method import Method, Phase
from agr_jax.methods.framework.objective import objective
from agr_jax.methods.framework.skew import stages_of
from agr_jax.nn import Encoder

_CLIP_NORM = 5.0  # A network's gradient is scaled down to this length, so that one odd batch does no harm.


class TrainState(NamedTuple):
    step: Any  # within the stage
    params: Params  # the groups that this stage trains
    average: Params  # their moving average, which is what is evaluated
    frozen: Params  # the other groups
    optimizers: tuple[Any, ...]  # one for each phase, so that momentum moves no player out of turn
    carried: dict[str, Any]  # the method's own state


def _optimizer_for(phase: Phase, config: Config) -> Any:
    """Ours gives each network's direction, and the step applies the rates. A user's gives whole updates."""
    if config.optimizer:
        return _with_plain_keys(optax.with_extra_args_support(config.optimizer))
    chain = optax.chain(optax.clip_by_global_norm(_CLIP_NORM), optax.scale_by_adam())
    return optax.partition(dict.fromkeys(phase.updates, chain), {group: group for group in phase.updates})


def _with_moments(own: Any, other: Any, phase: Phase) -> Any:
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


def _moved(
    network: Any, weights: Any, way: Any, rate: Any, factor: Any, config: Config, progress: Array
) -> Any:
    if config.optimizer:  # Its updates have their rate and their sign already.
        return optax.tree.add_scale(weights, factor, way)
    if isinstance(network, Encoder):
        rate, way = network.stepped(weights, way, rate, config, progress)
    return optax.tree.add_scale(weights, -rate * factor, way)


def _only(params: Params, phase: Phase) -> Params:
    return {group: params[group] for group in phase.updates}


def begin_stage(
    method: Method, sizes: Sizes, index: int, config: Config, params: Params | None
) -> TrainState:
    """The state at step 0 of a stage, from the model that the stage before left, if there was one."""
    stage = stages_of(method, config)[index]
    params = method.initial_params(config, sizes) | (params or {})
    if stage.begin:
        params = dict(stage.begin(params))
    optimizers = tuple(_optimizer_for(phase, config).init(_only(params, phase)) for phase in stage.phases)
    carried = {name: jnp.float32(value) for name, value in method.state.items()}
    groups = sorted({group for phase in stage.phases for group in phase.updates})
    trained = {group: params.pop(group) for group in groups}
    return TrainState(jnp.int32(0), trained, trained, params, optimizers, carried)


def train_step(
    method: Method,
    sizes: Sizes,
    index: int,
    state: TrainState,
    config: Config,
    batch: Batch,
    vectors: Array | None,
    pretrained: Any = None,
) -> tuple[TrainState, dict[str, Array]]:
    """One cycle of the phases of stage `index`. Returns the new state, and scalars to log."""
    stages = stages_of(method, config)
    stage, is_joint = stages[index], index == len(stages) - 1
    if vectors is not None:
        batch = batch._replace(vectors=vectors[batch.tokens])
    stage_key = jax.random.fold_in(jax.random.key(config.seed), name_code(stage.name))
    key = jax.random.fold_in(stage_key, state.step)
    progress = jnp.minimum(state.step / stage.schedule_steps, 1.0)

    def total_loss(learning: Params, others: Params, phase: Phase, carried: Any, key: Array) -> Any:
        loss = partial(objective, method, config, sizes, phase, is_joint)
        return loss(others | learning, batch, key, state=carried, progress=progress)

    params, carried, logged = state.params, state.carried, {"loss": jnp.float32(0)}
    optimizers: list[Any] = []
    networks, rate = method.networks(config, sizes), stage.rate(progress)
    fixed = state.frozen | {PRETRAINED: pretrained}
    for number, (phase, moments) in enumerate(zip(stage.phases, state.optimizers, strict=True)):
        learning, phase_key = _only(params, phase), jax.random.fold_in(key, number)
        loss_of = partial(total_loss, others=fixed | params, phase=phase, carried=carried, key=phase_key)
        with config.chosen_precision():
            (total, (outcome, common)), gradients = jax.value_and_grad(loss_of, has_aux=True)(learning)
        shares_adam = phase.shares_adam and not config.optimizer
        moments = _with_moments(moments, optimizers[-1], phase) if shares_adam else moments
        # An optimizer with a line search, such as L-BFGS, asks for the loss and for its function.
        extra = {"value": total, "grad": gradients, "value_fn": lambda own, loss_of=loss_of: loss_of(own)[0]}
        directions, moments = _optimizer_for(phase, config).update(gradients, moments, learning, **extra)
        if shares_adam:
            optimizers[-1] = _with_moments(optimizers[-1], moments, phase)
        params = params | {
            group: _moved(
                networks.get(group), params[group], way, rate, outcome.rates.get(group, 1), config, progress
            )
            for group, way in directions.items()
        }
        params |= {group: optax.tree.add(params[group], shift) for group, shift in outcome.shifts.items()}
        optimizers.append(moments)
        carried = carried | outcome.state
        logged |= outcome.terms | outcome.metrics | {"loss": logged["loss"] + sum(outcome.terms.values())}
    logged |= common | {"loss": sum(common.values(), logged["loss"])}

    # The average looks back over about a tenth of the steps so far, so that it soon forgets the start.
    decay = jnp.minimum(config.averaging, state.step / (state.step + 10))
    average = optax.tree.add_scale(params, decay, optax.tree.sub(state.average, params))
    return TrainState(state.step + 1, params, average, state.frozen, tuple(optimizers), carried), logged
