"""The two stress tests of Liu et al. (2022): a stage that sets a player on the wrong path, for any method."""

from functools import partial

import jax.numpy as jnp
import optax

from agr_jax.core import spans
from agr_jax.core.settings.groups import Settings
from agr_jax.methods.framework.method import Method, Outcome, Phase, Stage
from agr_jax.methods.framework.model import Model

_RATE = 2e-3  # This is the learning rate of both skew stages.


def _label_into_first_token(method: Method, model: Model) -> Outcome:
    """The generator learns to select the first token for every other class, which gives the label away."""
    logits, wanted = method.score(model)[:, 0], model.batch.label % 2
    loss = optax.sigmoid_binary_cross_entropy(logits, wanted).mean()
    return Outcome({"skew_loss": loss}, {"skew_accuracy": jnp.mean((logits > 0) == wanted)})


def _first_sentence_only(method: Method, model: Model) -> Outcome:
    """The predictor learns from first sentences, and then rewards a generator for those."""
    batch = model.batch
    starts, _ = spans.whole_sentences(batch.valid, batch.breaks, batch.words)
    logits = method.predict(model, batch.valid * (starts == 0))
    right = model.task.predicted(logits) == batch.label
    return Outcome({"skew_loss": model.task.loss(logits, batch.label)}, {"skew_accuracy": right.mean()})


def stages_of(method: Method, config: Settings) -> tuple[Stage, ...]:
    """The method's stages, with any skew stages before the last. A warm start precedes the skew."""
    *stages, last = method.stages(config)
    # A network that a loss does not reach gets no gradient, and so stays as it is.
    players = tuple(dict.fromkeys(group for phase in last.phases for group in phase.updates))
    for name, loss in (("skew_predictor", _first_sentence_only), ("skew_generator", _label_into_first_token)):
        if steps := getattr(config, name):
            phase = Phase(partial(loss, method), players)
            stages.append(Stage(name, (phase,), steps, steps, lambda progress: _RATE, last.begin))
            last = last._replace(begin=None)
    return *stages, last
