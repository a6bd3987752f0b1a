"""Inter-RAT (Yue et al., 2023): both players adjust for the class, taken as a confounder.

The loss is CE(f(Z), Y) + Ω(m). Each head reads [h; Σ_c π_c·a_c·d_c] in place of the features h, where d_c is
a learned vector for class c, a_c the attention of h on it, and π the prior.

Paper: https://aclanthology.org/2023.emnlp-main.700
"""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method


class Confounder(nn.Module):
    """The class vectors d_c, and the generator's keys W·d_c + b."""

    classes: int
    size: int

    def initial(self, key: Array) -> Any:
        return self.init(key)["params"]

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        vectors = self.param("vectors", nn.initializers.normal(self.size**-0.5), (self.classes, self.size))
        return vectors, nn.Dense(self.size, name="keys")(vectors)


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    return {
        "generator": backbone.encoder(config, sizes),
        "selector": backbone.selector(config, states=2),
        "encoder": backbone.encoder(config, sizes),
        "head": backbone.head(config, sizes.classes, states=2),
        "confounder": Confounder(sizes.classes, backbone.features(config)),
    }


def adjusted(features: Array, keys: Array, vectors: Array) -> Array:
    """[h; Σ_c π_c·a_c·d_c] with a = softmax_c(h·key_c). Batches are balanced, so the prior π is uniform."""
    chex.assert_shape([keys, vectors], (len(keys), features.shape[-1]))
    attention = jax.nn.softmax(features @ keys.T)
    return jnp.concatenate([features, attention @ vectors / len(vectors)], axis=-1)


def score(model: Model) -> Array:
    vectors, keys = model.apply("confounder")
    return model.head("selector", adjusted(model.read("generator"), keys, vectors))[..., 0]


def predict(model: Model, mask: Array) -> Array:
    vectors, _ = model.apply("confounder")
    total = jnp.einsum("bt,bth->bh", model.batch.valid, model.read("encoder", mask))
    return model.head("head", adjusted(total / jnp.maximum(mask.sum(axis=1), 1)[:, None], vectors, vectors))


def loss(model: Model) -> Outcome:
    mask = backbone.sample(model, score(model))
    task = model.task.loss(predict(model, mask), model.batch.label)
    return Outcome({"task_loss": task, **backbone.omega(model, mask)}, backbone.selected(model, mask))


METHOD = rival_method(
    "inter_rat",
    networks,
    (Phase(loss, (*rnp.GROUPS, "confounder")),),
    score=score,
    predict=predict,
    one_target="it takes the classes of one label for its confounder",
    passes=2,
    paper={
        "omega": "text",
        "batch_size": 256,
        "lambda_sparsity": 0.05,
        "lambda_continuity": 0.01,
        "learning_rate": 1e-3,
        "epochs": 20,
    },
)
