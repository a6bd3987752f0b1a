"""DARE (Yue et al., 2022): HardKuma, with the rationale made to share little information with the rest."""

from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.config import Config
from agr_jax.methods import backbone, hardkuma, rnp
from agr_jax.methods.base import Model, Outcome, Phase
from agr_jax.methods.rival import rival_method
from agr_jax.nets.modules import Head
from agr_jax.types import Array, Sizes

_TASK_WEIGHT = 10.0


def networks(config: Config, sizes: Sizes) -> dict[str, Any]:
    return hardkuma.networks(config, sizes) | {"critic": Head(4 * config.hidden_size, 1, config.hidden_size)}


def criticise(model: Model, mask: Array) -> tuple[Array, Array]:
    """The rationales' [B, 2H] encodings u, and f(u_j, w_i) at [i, j], where w encodes the rest of a text."""
    u, w = model.pool("encoder", mask), model.pool("encoder", model.batch.valid - mask)
    pairs = jnp.concatenate(jnp.broadcast_arrays(u[None], w[:, None]), axis=-1)
    return u, jax.nn.softplus(model.apply("critic", pairs)[..., 0])


def lower_bound(f: Array) -> Array:
    """InfoNCE, on the information that u and w share."""
    return jnp.diag(f).mean() - jnp.mean(jax.nn.logsumexp(f, axis=1) - jnp.log(len(f)))


def upper_bound(f: Array) -> Array:
    """CLUB, with the critic in place of a conditional density."""
    return jnp.diag(f).mean() - f.mean()


def critic_loss(model: Model) -> Outcome:
    _, f = criticise(model, hardkuma.gates(model).sample(model.key()) * model.batch.valid)
    return Outcome({"critic_loss": -lower_bound(f)})


def loss(model: Model) -> Outcome:
    gate = hardkuma.gates(model)
    mask, is_open = gate.sample(model.key()) * model.batch.valid, gate.open_probability()
    u, f = criticise(model, mask)
    violations = hardkuma.constraints(model, is_open)
    terms, state = hardkuma.lagrangian(model, violations | {"sparsity": jnp.abs(violations["sparsity"])})
    terms["task_loss"] = _TASK_WEIGHT * backbone.cross_entropy(model.head("head", u), model.batch.label)
    terms["information_loss"] = model.config.method_weight * upper_bound(f)
    return Outcome(terms, backbone.selected(model, is_open), state)


METHOD = rival_method(
    "dare",
    networks,
    (Phase(critic_loss, ("critic",)), Phase(loss, rnp.GROUPS)),
    score=hardkuma.score,
    state={name: 5 * first for name, first in hardkuma.STATE.items()},  # to match the heavier task loss
    passes=4,
    defaults={"method_weight": 0.01},
    paper={"method_weight": 0.01, "learning_rate": 1.2e-4, "epochs": 50, "batch_size": 200},
)
