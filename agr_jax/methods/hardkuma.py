"""HardKuma (Bastings et al., 2019): differentiable gates, with Lagrange multipliers in place of Ω.

With C classes, the loss is CE(f(Z), Y) + w·log2(C)·(μ0·c0 + μ1·c1). c0 is the expected share of open gates
less s, and c1 that of transitions less their allowance. Each μ grows while its constraint is broken.

Paper: https://arxiv.org/abs/1905.08160
"""

import math
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.nn import log1mexp  # log(1 − exp(−x))

from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.sampling import token_noise
from agr_jax.core.settings.groups import Settings
from agr_jax.losses import masked_mean
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method

_MARGIN = 0.1  # A gate's distribution is stretched by this much past 0 and past 1.
_STRETCH = 1 + 2 * _MARGIN
_TINY = 1e-6  # keeps each logarithm and each division finite in float32
_TRANSITIONS = 0.02  # transitions allowed for each token, as the authors allow on Beer
_FEWEST_TRANSITIONS = 2  # A text may always have this many. Without room for one span, every gate closes.
_MULTIPLIER_RATE = 0.05  # In each step, log μ moves by this times the moving average of its constraint.
_MULTIPLIER_LIMIT = 5.0  # μ is at most this times the weight of the task loss. The authors use 5 on Beer.
_MEAN_DECAY = 0.5  # the decay of that moving average

STATE = {  # The authors' multipliers start at 1e-5. Here, the gates would open for good before those grew.
    "sparsity_multiplier": 1.0,
    "sparsity_mean": 0.0,
    "continuity_multiplier": 0.1,
    "continuity_mean": 0.0,
}


class Gates(NamedTuple):
    """For each token a Kumaraswamy distribution, stretched and clipped so that 0 and 1 have mass."""

    a: Array  # [B, T]
    b: Array  # [B, T]

    @classmethod
    def from_outputs(cls, outputs: Array) -> "Gates":
        """From a head's [B, T, 2] outputs."""
        shapes = jnp.clip(jax.nn.softplus(outputs), _TINY, 100)
        return cls(shapes[..., 0], shapes[..., 1])

    def log_above(self, k: float) -> Array:
        """log(1 − F(k)) before stretching, where F(k) = 1 − (1 − k^a)^b."""
        return self.b * log1mexp(-self.a * jnp.log(k))

    def open_probability(self) -> Array:
        """The probability that a gate is not exactly 0."""
        return jnp.exp(self.log_above(_MARGIN / _STRETCH))

    def open_logit(self) -> Array:
        log_open = jnp.minimum(self.log_above(_MARGIN / _STRETCH), -(_TINY**2))
        return log_open - log1mexp(-log_open)

    def sample(self, key: Array) -> Array:
        """k = (1 − (1 − u)^(1/b))^(1/a), stretched and clipped. It is differentiable in a and b."""
        u = token_noise(partial(jax.random.uniform, minval=_TINY, maxval=1 - _TINY), key, self.a.shape)
        k = jnp.exp(log1mexp(-jnp.log1p(-u) / self.b) / self.a)
        return jnp.clip(_STRETCH * k - _MARGIN, 0, 1)


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    return backbone.generator(config, sizes, outputs=2) | backbone.predictor(config, sizes)


def gates(model: Model) -> Gates:
    outputs = model.head("selector", model.read("generator"))
    return Gates.from_outputs(jax.vmap(model.pooled, -1, -1)(outputs))


def draw(model: Model, gate: Gates) -> Array:
    return model.spread(gate.sample(model.key()) * model.batch.valid)


def score(model: Model) -> Array:
    return gates(model).open_logit()


def constraints(model: Model, is_open: Array) -> dict[str, Array]:
    """Returns c0 and c1, from each gate's probability of being open."""
    chex.assert_equal_shape([is_open, model.batch.valid])
    valid, left, right = model.batch.valid, is_open[:, :-1], is_open[:, 1:]
    allowed = jnp.clip(_FEWEST_TRANSITIONS * len(valid) / valid[:, 1:].sum().clip(1), _TRANSITIONS, 1)
    return {
        "sparsity": masked_mean(is_open, valid) - backbone.mean_sparsity(model),
        "continuity": masked_mean(left * (1 - right) + (1 - left) * right, valid[:, 1:]) - allowed,
    }


def lagrangian(
    model: Model, violations: dict[str, Array], task_weight: float = 1.0
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Returns the terms μ·c and the next state, in which each μ has grown if its constraint is broken."""
    terms, state, limit = {}, {}, _MULTIPLIER_LIMIT * task_weight
    # CE at chance is log C. With many classes it would outweigh a fixed weight, and every gate would open.
    bits = math.log2(model.sizes.classes)
    for name, violation in violations.items():
        multiplier, mean = model.state[f"{name}_multiplier"], model.state[f"{name}_mean"]
        terms[f"{name}_loss"] = bits * multiplier * violation
        state[f"{name}_mean"] = mean = _MEAN_DECAY * mean + (1 - _MEAN_DECAY) * violation
        state[f"{name}_multiplier"] = jnp.clip(multiplier * jnp.exp(_MULTIPLIER_RATE * mean), 1e-12, limit)
    return terms, state


def loss(model: Model) -> Outcome:
    gate = gates(model)
    mask, is_open = draw(model, gate), gate.open_probability()
    terms, state = lagrangian(model, constraints(model, is_open))
    terms = {name: model.config.method_weight * term for name, term in terms.items()}
    terms["task_loss"] = model.task.loss(backbone.predict(model, mask), model.batch.label)
    return Outcome(terms, backbone.selected(model, is_open), state)


METHOD = rival_method(
    "hardkuma",
    networks,
    (Phase(loss, rnp.GROUPS),),
    score=score,
    state=STATE,
    passes=2,
    paper={"learning_rate": 4e-4, "epochs": 100, "batch_size": 256, "method_weight": 1.0},
)
