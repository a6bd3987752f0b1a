"""DARE (Yue et al., 2022): HardKuma, with the rationale made to share little information with the rest.

A critic maximises InfoNCE, a lower bound on the information I(Z; X − Z). The players then minimise
10·CE(f(Z), Y) + w·CLUB + HardKuma's constraints, where CLUB is an upper bound on it from the same critic.

Paper:
https://proceedings.neurips.cc/paper_files/paper/2022/hash/a9a67d9309a28372dde3de2a1c837390-Abstract-Conference.html
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone, hardkuma, rnp
from agr_jax.methods.framework.head import Head
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method

_TASK_WEIGHT = 10.0  # the weight of the cross-entropy in the loss above


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    features = backbone.features(config)
    return hardkuma.networks(config, sizes) | {"critic": Head(2 * features, 1, features // 2)}


def criticise(model: Model, mask: Array) -> tuple[Array, Array]:
    """Returns the rationales' [B, F] encodings u, and f(u_j, w_i) at [i, j], where w encodes X − Z."""
    u, w = model.pool("encoder", mask), model.pool("encoder", model.batch.valid - mask)
    pairs = jnp.concatenate(jnp.broadcast_arrays(u[None], w[:, None]), axis=-1)
    return u, jax.nn.softplus(model.apply("critic", pairs)[..., 0])


def lower_bound(f: Array) -> Array:
    """InfoNCE, a lower bound on the information that a rationale and the rest of its text share."""
    chex.assert_shape(f, (len(f), len(f)))
    return jnp.diag(f).mean() - jnp.mean(jax.nn.logsumexp(f, axis=1) - jnp.log(len(f)))


def upper_bound(f: Array) -> Array:
    """CLUB, an upper bound on that information, with the critic in place of a conditional density."""
    chex.assert_shape(f, (len(f), len(f)))
    return jnp.diag(f).mean() - f.mean()


def critic_loss(model: Model) -> Outcome:
    _, f = criticise(model, hardkuma.draw(model, hardkuma.gates(model)))
    return Outcome({"critic_loss": -lower_bound(f)})


def loss(model: Model) -> Outcome:
    gate = hardkuma.gates(model)
    mask, is_open = hardkuma.draw(model, gate), gate.open_probability()
    u, f = criticise(model, mask)
    violations = hardkuma.constraints(model, is_open)
    violations["sparsity"] = jnp.abs(violations["sparsity"])
    terms, state = hardkuma.lagrangian(model, violations, _TASK_WEIGHT)
    terms["task_loss"] = _TASK_WEIGHT * model.task.loss(model.head("head", u), model.batch.label)
    terms["information_loss"] = model.config.method_weight * upper_bound(f)
    return Outcome(terms, backbone.selected(model, is_open), state)


METHOD = rival_method(
    "dare",
    networks,
    (Phase(critic_loss, ("critic",)), Phase(loss, rnp.GROUPS)),
    score=hardkuma.score,
    # The multipliers scale with the task loss, or it could open every gate too far for a gradient to close.
    state={name: _TASK_WEIGHT * first for name, first in hardkuma.STATE.items()},
    passes=4,
    defaults={"method_weight": 0.01},
    paper={"method_weight": 0.01, "learning_rate": 1.2e-4, "epochs": 50, "batch_size": 200},
)
