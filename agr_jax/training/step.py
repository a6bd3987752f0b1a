"""The training step: a pure function of the state, the settings and a batch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from agr_jax.config import Config
from agr_jax.core.arrays import PRETRAINED, Array, Batch, Params, Sizes
from agr_jax.core.sampling import name_code
from agr_jax.encoders import Encoder
from agr_jax.methods.framework import common_losses
from agr_jax.methods.framework.method import Method, Outcome, Phase
from agr_jax.methods.framework.skew import stages_of

_CLIP_NORM = 5.0


class TrainState(NamedTuple):
    step: Any  # within the stage
    params: Params  # the groups that this stage trains
    average: Params  # their moving average, which is what is evaluated
    frozen: Params  # the other groups
    optimizers: tuple[Any, ...]  # one for each phase, so that momentum moves no player out of turn
    carried: dict[str, Any]  # the method's own state


def optimizer(phase: Phase) -> optax.GradientTransformation:
    """Clipping and Adam for each network. The step applies the rates, which a loss may scale."""
    chain = optax.chain(optax.clip_by_global_norm(_CLIP_NORM), optax.scale_by_adam())
    return optax.partition(dict.fromkeys(phase.updates, chain), {group: group for group in phase.updates})


def _moved(
    network: Any, weights: Any, way: Any, rate: Any, factor: Any, config: Config, progress: Array
) -> Any:
    if isinstance(network, Encoder):
        rate, way = network.stepped(weights, way, rate, config, progress)
    return optax.tree.add_scale(weights, -rate * factor, way)


def _only(params: Params, phase: Phase) -> Params:
    return {group: params[group] for group in phase.updates}


def _with_moments(own: Any, other: Any, phase: Phase) -> Any:
    """One optimizer's state, with another's for the networks of that phase."""
    taken = {
        group: jax.tree.unflatten(jax.tree.structure(own.inner_states[group]), jax.tree.leaves(moments))
        for group, moments in other.inner_states.items()
        if group in phase.updates
    }
    return own._replace(inner_states=own.inner_states | taken)


def begin_stage(
    method: Method, sizes: Sizes, index: int, config: Config, params: Params | None
) -> TrainState:
    """The state at step 0 of a stage, from the model that the stage before left, if there was one."""
    stage = stages_of(method, config)[index]
    params = method.initial_params(config, sizes) | (params or {})
    if stage.begin:
        params = dict(stage.begin(params))
    optimizers = tuple(optimizer(phase).init(_only(params, phase)) for phase in stage.phases)
    carried = {name: jnp.float32(value) for name, value in method.state.items()}
    trained = {
        group: params.pop(group) for group in sorted({g for phase in stage.phases for g in phase.updates})
    }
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

    def total_loss(learning: Params, fixed: Params, phase: Phase, carried: Any, key: Array) -> Any:
        training = {"state": carried, "progress": progress, "learning": phase.updates, "random_key": key}
        model = method.bind(fixed | learning, config, sizes, batch, **training)
        outcome = Outcome(*map(dict, phase.loss(model)))
        # In every phase, for whichever trains the network concerned. Elsewhere the compiler drops them.
        common = common_losses.terms(method, model) if is_joint else {}
        loss = sum(outcome.terms.values())
        return sum(common.values(), loss), (loss, outcome, common)

    params, carried, logged = state.params, state.carried, {"loss": jnp.float32(0)}
    optimizers: list[Any] = []
    networks, rate = method.networks(config, sizes), stage.rate(progress)
    fixed = state.frozen | {PRETRAINED: pretrained}
    for number, (phase, moments) in enumerate(zip(stage.phases, state.optimizers, strict=True)):
        with config.chosen_precision():
            (_, (loss, outcome, common)), gradients = jax.value_and_grad(total_loss, has_aux=True)(
                _only(params, phase), fixed | params, phase, carried, jax.random.fold_in(key, number)
            )
        moments = _with_moments(moments, optimizers[-1], phase) if phase.shares_adam else moments
        directions, moments = optimizer(phase).update(gradients, moments)
        if phase.shares_adam:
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
        logged |= outcome.terms | outcome.metrics | {"loss": logged["loss"] + loss}
    logged |= common | {"loss": sum(common.values(), logged["loss"])}

    # The average looks back over about a tenth of the steps so far, so that it soon forgets the start.
    decay = jnp.minimum(config.averaging, state.step / (state.step + 10))
    average = optax.tree.add_scale(params, decay, optax.tree.sub(state.average, params))
    return TrainState(state.step + 1, params, average, state.frozen, tuple(optimizers), carried), logged
