"""GenSPP (Ruggeri and Signorelli, 2025): generators evolve, and each is judged by a predictor of its own.

That predictor starts from nothing, so a generator cannot be held to what an earlier one taught it. With CE
its loss on texts that it has not yet seen, a generator's cost is 1 − √((1 − Ω(m))·(1 − CE)). Each
generation keeps the fitter half, and breeds the other by one-point crossover and Gaussian noise.

Paper: https://arxiv.org/abs/2412.10312
"""

import math
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from agr_jax.core.arrays import Array, Sizes
from agr_jax.core.errors import AgrError
from agr_jax.core.sampling import symmetric
from agr_jax.core.settings.groups import Settings
from agr_jax.losses import continuity_penalty
from agr_jax.methods import backbone, rnp
from agr_jax.methods.framework.method import Outcome, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.rival import rival_method

_RATE = 4.0  # The members' predictors learn by SGD, at this rate times the number of classes.


class Population(nn.Module):
    """Each member's selector, as an offset from the fittest's, its linear predictor, and sums of CE and Ω."""

    members: int
    features: int
    classes: int

    def initial(self, key: Array) -> dict[str, Array]:
        genes = symmetric(self.features**-0.5)(key, (self.members, self.features + 1))
        predictors = jnp.zeros((self.members, self.features, self.classes))
        return {"genes": genes, "predictors": predictors, "sums": jnp.zeros((self.members, 2))}


def networks(config: Settings, sizes: Sizes) -> dict[str, Any]:
    if config.options["population"] < 2 or config.options["generations"] < 1:
        raise AgrError("genspp needs a population of 2 or more, and a generation or more. Raise the option.")
    members = 2 * config.options["population"]  # the survivors, and their children
    return rnp.networks(config, sizes) | {
        "population": Population(members, backbone.features(config), sizes.classes)
    }


def _states(model: Model) -> Array:
    """Encodes each sentence alone, or a member could signal the label by which sentence it selects."""
    return stop_gradient(model.read("generator", segments=model.batch.breaks))


def words_alone(model: Model) -> Array:
    """Returns [B, T, F] features of each word that say nothing of the other words.

    A GRU does not read the token that ends a segment. So the text is read twice: each time every other word
    is shown, and the hidden word after it ends its segment.
    """
    valid = model.batch.valid
    odd = valid * (jnp.arange(valid.shape[1]) % 2)
    first, second = (
        turn[..., None] * model.read("generator", turn, segments=valid - turn) for turn in (odd, valid - odd)
    )
    return first + second


def score(model: Model) -> Array:
    return model.head("selector", _states(model))[..., 0]


def _omega(model: Model, mask: Array) -> Array:
    """Ω, with each text's own sparsity. The preset aims at 0 as published, so one class gets no words."""
    config, valid = model.config, model.batch.valid
    shares = mask.sum(axis=1) / valid.sum(axis=1).clip(1)
    miss = jnp.abs(shares - (0 if config.preset else config.sparsity)).mean()
    return config.lambda_sparsity * miss + config.lambda_continuity * continuity_penalty(mask, valid)


def _trial(
    model: Model, logits: Array, states: Array, words: Array, genes: Array, predictor: Array
) -> tuple[Array, Array]:
    """Returns a member's predictor after a step on this batch, and its CE and Ω before that step."""
    valid = model.batch.valid
    mask = valid * (model.pooled(logits + states @ genes[:-1] + genes[-1]) > 0)
    read = jnp.einsum("bt,btf->bf", mask, words) / jnp.sqrt(mask.sum(axis=1, keepdims=True) + 1)
    read /= jnp.sqrt(jnp.mean(jnp.sum(read**2, axis=1)) + 1e-6)
    surprise, slope = jax.value_and_grad(lambda own: model.task.loss(read @ own, model.batch.label))(
        predictor
    )
    return predictor - _RATE * model.sizes.classes * slope, jnp.stack([surprise, _omega(model, mask)])


def costs(surprises: Array, omegas: Array, classes: int) -> Array:
    """Returns 1 − √((1 − Ω)·(1 − CE)), with CE scaled so that chance is log 2 for any number of classes."""
    skill = jnp.maximum(1 - surprises * math.log(2) / math.log(classes), 0)
    return 1 - jnp.sqrt(jnp.maximum(1 - omegas, 0) * skill)


def next_generation(key: Array, genes: Array, cost: Array, noise: float) -> Array:
    """Keeps half, the fittest first: a quarter by rank and one by roulette. Parents are drawn by roulette."""
    count, (luck, choice, cut, mutation) = len(genes) // 2, jax.random.split(key, 4)
    fitness, ranks = -jnp.log(cost + 1e-8), jnp.argsort(jnp.argsort(cost))
    drawn = fitness + jax.random.gumbel(luck, cost.shape)
    survivors = jnp.argsort(jnp.where(ranks < count // 2, ranks - 1e3, -drawn))[:count]
    first, second = genes[survivors[jax.random.categorical(choice, fitness[survivors], shape=(2, count))]]
    from_first = jnp.arange(genes.shape[1]) < jax.random.randint(cut, (count, 1), 0, genes.shape[1])
    children = jnp.where(from_first, first, second) + noise * jax.random.normal(mutation, first.shape)
    return jnp.concatenate([genes[survivors], children])


def loss(model: Model) -> Outcome:
    """Evolves the population by `shifts`. The gradient trains only the predictor, on the fittest's masks."""
    config, valid, before = model.config, model.batch.valid, stop_gradient(model.params["population"])
    logits, words = stop_gradient((score(model), words_alone(model)))
    # Each word is centred, and not each text's sum, so that an empty rationale stays 0 and says nothing.
    words -= words.mean(axis=(0, 1), where=valid[..., None] > 0)
    trial = jax.vmap(partial(_trial, model, logits, _states(model), words))
    predictors, found = stop_gradient(trial(before["genes"], before["predictors"]))
    after, age = before | {"predictors": predictors, "sums": before["sums"] + found}, model.state["age"] + 1
    surprises, omegas = (after["sums"] / age).T
    cost = costs(surprises, omegas, model.sizes.classes)
    genes = next_generation(model.key(), before["genes"], cost, config.options["mutation"])
    ends = age >= config.schedule_steps // config.options["generations"]
    after = optax.tree.where(ends, optax.tree.zeros_like(after) | {"genes": genes - genes[0]}, after)
    shifts = {"population": optax.tree.sub(after, before)}
    shifts["selector"] = {"output": {"kernel": ends * genes[0, :-1, None], "bias": ends * genes[0, -1:]}}
    mask = backbone.sample(model, logits)
    terms = {"task_loss": model.task.loss(backbone.predict(model, mask), model.batch.label)}
    metrics = backbone.selected(model, mask) | {"least_cost": cost.min()}
    return Outcome(terms, metrics, {"age": jnp.where(ends, 0, age)}, shifts=shifts)


METHOD = rival_method(
    "genspp",
    networks,
    (Phase(loss, ("selector", "population", *backbone.PREDICTOR)),),
    score=score,
    state={"age": 0.0},
    options={"population": 50, "generations": 100, "mutation": 0.05},
    one_target="its population evolves for one label",
    passes=2,
    paper={
        "hidden_size": 16,
        "batch_size": 64,
        "learning_rate": 1e-2,
        "dropout": 0.0,
        "lambda_sparsity": 1.0,
        "lambda_continuity": 0.0,
    },
)
