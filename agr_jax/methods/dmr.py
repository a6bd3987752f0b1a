"""DMR (Huang et al., 2021): CAR, with the rationale's features and outputs matched to the full text's."""

import jax
import jax.numpy as jnp
import optax

from agr_jax.methods import agent, backbone, car
from agr_jax.methods.base import Model, Outcome
from agr_jax.types import Array

_MOMENTS = 5
_TEMPERATURE = 3.0


def central_moment_discrepancy(first: Array, second: Array) -> Array:
    """Between two [B, F] samples: the distances between their means and central moments 2 to 5, summed."""

    def moments(sample: Array) -> Array:
        centred = sample - sample.mean(axis=0, keepdims=True)
        return jnp.stack([sample.mean(axis=0), *((centred**k).mean(axis=0) for k in range(2, _MOMENTS + 1))])

    # A plain norm's gradient is NaN at zero, which is where a mask that keeps everything puts it.
    return optax.safe_norm(moments(first) - moments(second), 0.0, axis=1).sum()


def discriminator_loss(model: Model) -> Outcome:
    c, mask = car.play(model)
    rationale, full_text = model.pool("encoder", mask, c), model.pool("encoder", tag=c)
    logits, teacher = model.head("head", rationale), jax.nn.softmax(agent.predict(model) / _TEMPERATURE)
    return Outcome(
        {
            "task_loss": 0.9 * backbone.cross_entropy(logits, model.batch.label),
            "teacher_loss": 0.1 * optax.softmax_cross_entropy(logits, teacher).mean(),
            "moment_loss": 0.01 * central_moment_discrepancy(rationale, full_text),
        }
    )


METHOD = car.game("dmr", discriminator_loss, passes=14 / 3)
