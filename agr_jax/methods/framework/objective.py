"""The loss of one phase, as the trainer and `agr_jax.functional` both compute it."""

from typing import Any, NamedTuple

import jax

from agr_jax.core.arrays import Array, Batch, Params, Sizes
from agr_jax.methods.framework import common_losses
from agr_jax.methods.framework.method import Method, Outcome, Phase


class Objective(NamedTuple):
    """A phase of a method, for one run. `is_joint` says whether the phase is of the last stage."""

    method: Method
    config: Any
    sizes: Sizes
    phase: Phase
    is_joint: bool

    def __call__(
        self, params: Params, batch: Batch, key: Array, **training: Any
    ) -> tuple[Array, tuple[Outcome, dict[str, Array]]]:
        """The sum to descend, with the phase's own Outcome and the terms that the run's settings add to it.

        Only the networks that the phase updates get a gradient. `training` are further attributes of Model.
        """
        updates = self.phase.updates
        params = {
            group: own if group in updates else jax.lax.stop_gradient(own) for group, own in params.items()
        }
        model = self.method.bind(
            params, self.config, self.sizes, batch, learning=updates, random_key=key, **training
        )
        with self.config.chosen_precision():
            outcome = Outcome(*map(dict, self.phase.loss(model)))
            # Every phase gets these terms. The compiler drops those that reach none of its networks.
            common = common_losses.terms(self.method, model) if self.is_joint else {}
        return sum(common.values(), sum(outcome.terms.values())), (outcome, common)  # type: ignore[return-value]
