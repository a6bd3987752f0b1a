"""DMR (Huang et al., 2021): CAR, with the rationale's features and outputs matched to the full text's.

The discriminator minimises (1 − a)·CE(f(Z), Y) + a·CE(f(Z), teacher(X)) + b·CMD(h(Z), h(X)), where h is its
encoder and CMD the central moment discrepancy. The generators are CAR's.

Paper: https://arxiv.org/abs/2106.00320
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from agr_jax.core.arrays import Array
from agr_jax.methods import agent, car
from agr_jax.methods.framework.method import Outcome
from agr_jax.methods.framework.model import Model

_MOMENTS = 5  # the highest central moment that is matched
_TEMPERATURE = 3.0  # The teacher's logits are divided by this, to soften its probabilities.


def central_moment_discrepancy(first: Array, second: Array) -> Array:
    """Sums the distances between two [B, F] samples' means and their central moments 2 to 5."""

    chex.assert_shape([first, second], (None, first.shape[-1]))

    def moments(sample: Array) -> Array:
        centred = sample - sample.mean(axis=0, keepdims=True)
        return jnp.stack([sample.mean(axis=0), *((centred**k).mean(axis=0) for k in range(2, _MOMENTS + 1))])

    # A plain norm's gradient is NaN at zero, which is where a mask that keeps everything puts it.
    return optax.safe_norm(moments(first) - moments(second), 0.0, axis=1).sum()


def discriminator_loss(model: Model) -> Outcome:
    c, mask = car.play(model)
    rationale, full_text = model.pool("encoder", mask, c), model.pool("encoder", tag=c)
    logits, teacher = model.head("head", rationale), jax.nn.softmax(agent.predict(model) / _TEMPERATURE)
    of_teacher, of_moments = (model.config.options[name] for name in ("teacher_weight", "moment_weight"))
    return Outcome(
        {
            "task_loss": (1 - of_teacher) * model.task.loss(logits, model.batch.label),
            "teacher_loss": of_teacher * optax.softmax_cross_entropy(logits, teacher).mean(),
            "moment_loss": of_moments * central_moment_discrepancy(rationale, full_text),
        }
    )


def _published(lambda_sparsity: float, epochs: int, **options: float) -> dict[str, Any]:
    lengths = {"batch_size": 200, "epochs": epochs, "balanced_epochs": True}
    return {"lambda_sparsity": lambda_sparsity, **lengths, "options": options}


METHOD = car.game(
    "dmr",
    discriminator_loss,
    passes=14 / 3,
    options={"teacher_weight": 0.1, "moment_weight": 0.01},  # a and b in the loss above
    paper_by_aspect={
        "appearance": _published(5.0, 37, teacher_weight=0.9),
        "aroma": _published(2.0, 22, teacher_weight=0.9),
        "palate": _published(2.0, 50, moment_weight=0.1),
        "location": _published(2.0, 40),
        "service": _published(5.0, 16),
        "cleanliness": _published(2.0, 27, moment_weight=0.1),
    },
)
