"""What a method is: networks, two functions for inference, and stages of training."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agr_jax import decoding
from agr_jax.config import Config
from agr_jax.nets.states import States
from agr_jax.types import Array, Batch, Params, Sizes

_TIE_BREAK = 1e-3  # smoothing gives all the tokens of a span one score


@dataclass
class Model:
    """A method's networks, bound to parameters and one batch while a function is traced.

    It remembers each encoder's input projection and full-text states, so a method may ask for them twice
    at no cost.
    """

    networks: Mapping[str, Any]
    params: Params
    config: Config
    sizes: Sizes
    batch: Batch
    state: Mapping[str, Array] = field(default_factory=dict)  # carried between steps, without gradient
    progress: Any = 1.0  # from 0 to 1 over the stage's schedule
    learning: Sequence[str] = ()  # the groups that this phase updates; the others run without dropout
    random_key: Any = None
    _draws: int = 0
    _readers: dict[str, Callable[..., States]] = field(default_factory=dict)
    _full_text: dict[str, States] = field(default_factory=dict)

    def key(self) -> Array:
        """A fresh random key."""
        self._draws += 1
        return jax.random.fold_in(self.random_key, self._draws)

    def apply(self, group: str, *inputs: Any) -> Any:
        return self.networks[group].apply({"params": self.params[group]}, *inputs)

    def read(self, group: str, mask: Array | None = None, tag: Array | None = None) -> Array:
        """[B, T, 2H]: an encoder's states for the masked text. `tag` is a [B] class joined to each word."""
        return self._states(group, mask, tag).of_tokens()

    def _states(self, group: str, mask: Array | None, tag: Array | None) -> States:
        if tag is not None:
            return self.apply(group, self.batch, tag)(self.batch.valid if mask is None else mask)
        if mask is not None:
            return self.reader(group)(mask)
        if group not in self._full_text:
            self._full_text[group] = self.reader(group)()
        return self._full_text[group]

    def reader(self, group: str) -> Callable[..., States]:
        """An encoder's `read(mask, valid)`. Its state starts afresh after each token where `valid` is 0."""
        if group not in self._readers:
            self._readers[group] = self.apply(group, self.batch)
        return self._readers[group]

    def pool(self, group: str, mask: Array | None = None, tag: Array | None = None) -> Array:
        """[B, 2H]: `read`, then the maximum over real tokens."""
        return self._states(group, mask, tag).pooled(self.batch.valid)

    def head(self, group: str, features: Array) -> Array:
        return self.apply(group, features, self.key() if group in self.learning else None)


class Outcome(NamedTuple):
    """What a loss function returns. Every value but a rate is a scalar."""

    terms: Mapping[str, Array]  # summed into the loss, and logged
    metrics: Mapping[str, Array] = {}  # only logged
    state: Mapping[str, Array] = {}  # new values for `Model.state`
    rates: Mapping[str, Any] = {}  # a factor on a group's rate; an array runs over its weights' last axis


class Phase(NamedTuple):
    """One update, with an optimizer state of its own. Groups outside `updates` cannot move."""

    loss: Callable[[Model], Outcome]
    updates: tuple[str, ...]


class Stage(NamedTuple):
    """A stretch of training. Each step runs the phases in order, on one batch."""

    name: str
    phases: tuple[Phase, ...]
    steps: int
    schedule_steps: int
    rate: Callable[[Array], Any]  # of the progress through the schedule
    begin: Callable[[Params], Params] | None = None


def smoothed(model: Model, logits: Array) -> Array:
    """The shared decoder's scores: Viterbi, with a cost on each edge of a span.

    Centring keeps the texts of one class from taking the whole budget and leaving the others empty.
    """
    config, batch = model.config, model.batch
    logits = logits - config.centring * decoding.high_logit(logits, batch.valid)
    costs = config.switch_cost * (1 - config.sentence_discount * batch.breaks)
    return decoding.viterbi_scores(logits, batch.valid, costs)


def top_share(model: Model, logits: Array) -> Array:
    """Scores that select the same share of each text, after smoothing. The logits' scale has no effect."""
    valid = model.batch.valid
    variance = logits.var(axis=1, keepdims=True, where=valid > 0)
    logits = jnp.where(valid > 0, jax.nn.standardize(logits, variance=variance, where=valid > 0), 0)
    return decoding.rank_scores(smoothed(model, logits) + _TIE_BREAK * logits, valid)


@dataclass(frozen=True, eq=False)
class Method:
    """A rationalization method. WORKSPACE.md has a worked example."""

    name: str
    networks: Callable[[Config, Sizes], dict[str, Any]]  # parameter group -> module
    score: Callable[[Model], Array]  # [B, T] logits of selecting each token
    predict: Callable[[Model, Array], Array]  # [B, C] logits, from a [B, T] mask
    stages: Callable[[Config], tuple[Stage, ...]]
    decode: Callable[[Model, Array], Array] = smoothed  # logits -> the scores that are thresholded
    state: Mapping[str, float] = field(default_factory=dict)  # first values of `Model.state`
    defaults: Mapping[str, Any] = field(default_factory=dict)
    paper: Mapping[str, Any] = field(default_factory=dict)  # the settings of --preset=paper
    ablations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    token_budget: int = 4_000_000  # the most tokens that joint training reads by default
    needs_environments: bool = False

    def initial_params(self, config: Config, sizes: Sizes) -> Params:
        """A group's weights depend on the seed and its name alone, so methods share their starting points."""
        key = jax.random.key(config.seed)
        return {
            group: module.initial(jax.random.fold_in(key, name_code(group)))
            for group, module in self.networks(config, sizes).items()
        }

    def bind(self, params: Params, config: Config, sizes: Sizes, batch: Batch, **training: Any) -> Model:
        return Model(self.networks(config, sizes), params, config, sizes, batch, **training)


def name_code(name: str) -> int:
    """A number to fold into a key. Unlike hash(), it is the same in every process."""
    return zlib.crc32(name.encode()) >> 1
