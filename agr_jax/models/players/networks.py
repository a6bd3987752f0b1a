"""A method's networks, as a scorer and as a ranker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.core import decoding
from agr_jax.core.arrays import Array, BatchTargets
from agr_jax.core.levels import to_levels
from agr_jax.inference.protocol import Documents, Masks, Ranking
from agr_jax.inference.spans import standardised
from agr_jax.methods import agent
from agr_jax.methods.framework.method import Method
from agr_jax.methods.framework.model import Model
from agr_jax.models.players.runner import Runner


def _for_every_target(predict: Callable[[Model, Array], Array], model: Model, mask: Array) -> Array:
    """Returns [B, A, C] logits. Under vmap, what does not depend on the target, the encoder, runs once."""

    def of(target: Array) -> Array:
        batch = model.batch._replace(targets=BatchTargets(jnp.full(len(mask), target)))
        return predict(replace(model, batch=batch), mask)

    count = len(model.sizes.targets)
    return jax.vmap(of, out_axes=1)(jnp.arange(count)) if count else predict(model, mask)[:, None]


def of_predictor(method: Method, model: Model, mask: Array) -> Array:
    return _for_every_target(method.predict, model, mask)


def of_agent(method: Method, model: Model, mask: Array) -> Array:
    return _for_every_target(agent.predict, model, mask)


@dataclass(frozen=True, eq=False)
class NetworkScorer:
    """A scorer that runs a method's predictor or agent. Like training, it weighs the classes equally."""

    runner: Runner
    logits: Callable[[Method, Model, Array], Array] = of_predictor

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        return np.array(self.runner.map(self.logits, documents, masks))

    def evidence(self, documents: Documents, targets: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        """Returns each token's evidence: the gradient of logits · `directions` with respect to the mask."""
        whole, extra = documents.whole(), directions.astype(np.float32)
        slopes = self.runner.map(_Slopes(self.logits), documents, whole, targets, of_texts=extra)
        return [own[: len(document.tokens)] for own, document in zip(slopes, documents, strict=True)]


@dataclass(frozen=True)
class _Slopes:
    """The job that computes the evidence. It is a dataclass so that equal jobs are compiled only once."""

    logits: Callable[[Method, Model, Array], Array]

    def __call__(self, method: Method, model: Model, mask: Array, directions: Array) -> Array:
        targets = model.batch.targets.chosen if model.batch.targets else jnp.zeros(len(mask), int)

        def lead(shown: Array) -> Array:
            return jnp.sum(self.logits(method, model, shown)[jnp.arange(len(mask)), targets] * directions)

        return jax.grad(lead)(mask)


def _rank(method: Method, model: Model, boosts: Array) -> tuple[Array, Array, Array]:
    """Returns each token's level, the best token, and the logits, so that one program serves both callers."""
    logits, batch = method.score(model) + boosts, model.batch
    levels = to_levels(method.decode(model, logits))
    return levels, decoding.best_token(levels, logits, batch.valid, batch.words), logits


@dataclass(frozen=True, eq=False)
class Generator:
    """A ranker: the generator's logits, smoothed by its method's decoder.

    Attributes:
        boost: the weight of the evidence, if any is given. The evidence is scaled to a root mean square of 1
            in each text, multiplied by this, and added to the logits.
    """

    runner: Runner
    boost: float = 1.0

    def __call__(
        self, documents: Documents, targets: np.ndarray, evidence: Sequence[np.ndarray] | None
    ) -> list[Ranking]:
        boosts = evidence and [self.boost * standardised(own) for own in evidence]
        return [Ranking(levels, best) for levels, best, _ in self._ranked(documents, targets, boosts)]

    def logits(self, documents: Documents, targets: np.ndarray) -> list[np.ndarray]:
        return [logits for *_, logits in self._ranked(documents, targets, None)]

    def _ranked(
        self, documents: Documents, targets: np.ndarray, boosts: Sequence[np.ndarray] | None
    ) -> list[Any]:
        each = zip(self.runner.map(_rank, documents, boosts, targets), documents, strict=True)
        return [[values[: len(document.tokens)] for values in found] for found, document in each]
