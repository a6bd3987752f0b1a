"""RNP with its logits multiplied by 4, which degenerates. It tests the check for that."""

from agr_jax.methods import Model, Outcome, Phase, backbone, joint_method, rnp


def _loss(model: Model) -> Outcome:
    return backbone.cooperate(model, backbone.sample(model, 4 * backbone.score(model)))


METHODS = {"sharp_logits": joint_method("sharp_logits", rnp.networks, (Phase(_loss, rnp.GROUPS),))}
