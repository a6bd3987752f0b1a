"""RNP, spoiled on purpose, to test the degeneration check. The skewed starts follow Liu et al. (2022)."""

from dataclasses import replace

import jax.numpy as jnp
import optax

from agr_jax.config import Config
from agr_jax.methods import Method, Model, Outcome, Phase, Stage, backbone, joint_method, rnp

_SKEWING_STEPS = 200


def _label_into_first_token(model: Model) -> Outcome:
    """The generator learns to select the first token of positive texts, and of those alone."""
    loss = optax.sigmoid_binary_cross_entropy(backbone.score(model)[:, 0], model.batch.label)
    return Outcome({"skew_loss": loss.mean()})


def _first_sentence_only(model: Model) -> Outcome:
    batch = model.batch
    first = batch.valid * (jnp.cumsum(batch.breaks, axis=1) == 0)
    return Outcome({"skew_loss": backbone.cross_entropy(backbone.predict(model, first), batch.label)})


def _sharp_loss(model: Model) -> Outcome:
    return backbone.cooperate(model, backbone.sample(model, 4 * backbone.score(model)))


def _skewed(name: str, skewing: Phase) -> Method:
    method = joint_method(name, rnp.networks, (Phase(backbone.cooperative_loss, rnp.GROUPS),))

    def stages(config: Config) -> tuple[Stage, ...]:
        skew = Stage("skew", (skewing,), _SKEWING_STEPS, _SKEWING_STEPS, lambda progress: 2e-3)
        return skew, *method.stages(config)

    return replace(method, stages=stages)


METHODS = {
    method.name: method
    for method in (
        _skewed("skewed_generator", Phase(_label_into_first_token, backbone.GENERATOR)),
        _skewed("skewed_predictor", Phase(_first_sentence_only, backbone.PREDICTOR)),
        joint_method("sharp_logits", rnp.networks, (Phase(_sharp_loss, rnp.GROUPS),)),
    )
}
