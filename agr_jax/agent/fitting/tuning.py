"""Fine-tuning the encoder's upper layers, with a linear head."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.agent.encoder import Encoder, Program
from agr_jax.agent.fitting.rows import Rows
from agr_jax.agent.head import Head, unit
from agr_jax.agent.passages import Passage, padded
from agr_jax.config import Config
from agr_jax.core.arrays import Array
from agr_jax.core.facts import columns_of, log_frequencies
from agr_jax.encoders.transformer.passages import is_packed
from agr_jax.encoders.transformer.pieces import Pieces
from agr_jax.text.texts import width_for

_EPOCHS, _MOST_PIECES = (2, 3), 1_600_000
_FEW_PIECES, _SHORT = 1_000_000, 64  # in all, and in a mean text: the third epoch is within both
LONG = 112  # pieces in a mean text. Beyond that, tuning costs more and gains less
_OF_REHEARSAL, _LEAST_SHARE = 70_000, 0.08  # tokens; and of the rows, for each class
_OF_KNOWN, _OF_NEW = 0.3, 10  # factors on the rates of the encoder, and of a new class. The others stay
_FEWEST_STEPS, _PIECES_A_BATCH = 30, 1024
_WARM_UP, _HEAD_RATE, _DECAYS, _LONGEST_GRADIENT = 0.08, 2e-3, (0.9, 0.99), 1.0

State = dict[str, Any]  # `weights`, Adam's `means` and `squares` of the same form, and `step`


class _Batch(NamedTuple):
    pieces: Pieces
    labels: Any  # [B, A]
    weights: Any  # [B, A]


def _loss(program: Program, weights: Any, fixed: Any, batch: _Batch) -> Array:
    network, columns, priors = fixed
    vectors = unit(program.sums(network | {"tuned": weights["tuned"]}, batch.pieces))
    logits = (vectors * program.shape.width**0.5 @ weights["head"] + weights["bias"])[:, columns] + priors
    right = jnp.take_along_axis(jax.nn.log_softmax(logits), batch.labels.clip(0)[..., None], 2)[..., 0]
    return -jnp.sum(right * batch.weights) / len(right)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _step(program: Program, state: State, fixed: Any, batch: _Batch, rates: Any) -> tuple[State, Array]:
    """Adam, on a clipped gradient."""
    loss, gradient = jax.value_and_grad(partial(_loss, program))(state["weights"], fixed, batch)
    length = jnp.sqrt(sum(jnp.vdot(each, each) for each in jax.tree.leaves(gradient)))
    factor, (slow, slower), step = (
        _LONGEST_GRADIENT / jnp.maximum(length, _LONGEST_GRADIENT),
        _DECAYS,
        state["step"] + 1,
    )
    means = jax.tree.map(lambda old, new: slow * old + (1 - slow) * factor * new, state["means"], gradient)
    squares = jax.tree.map(
        lambda old, new: slower * old + (1 - slower) * (factor * new) ** 2, state["squares"], gradient
    )
    unbiased = jnp.sqrt(1 - slower**step) / (1 - slow**step)

    def moved(rate: Array, *own: Any) -> Any:
        return jax.tree.map(
            lambda old, mean, square: old - rate * unbiased * mean / (jnp.sqrt(square) + 1e-8), *own
        )

    weights = jax.tree.map(moved, rates, state["weights"], means, squares)
    return {"weights": weights, "means": means, "squares": squares, "step": step}, loss


@dataclass(frozen=True, eq=False)
class Tuning:
    """Each step depends on its number alone, so a run that resumes ends as one that never stopped."""

    encoder: Encoder
    rows: Rows
    config: Config
    inherited: Head | None = None  # to go on from, briefly. It is 0 for a new class

    @property
    def _is_brief(self) -> bool:
        return self.inherited is not None and not self.config.epochs

    def _rehearsed(self, costs: np.ndarray) -> np.ndarray:
        """A sample of the rows, and more of the new and the rare classes, repeated if need be."""
        rows, random = self.rows, np.random.default_rng(0)
        found = [rows.sample(rows.train, costs, _OF_REHEARSAL)]
        counts = [np.bincount(column[column >= 0]) for column in rows.labels[found[0]].T]
        least = int(len(found[0]) * min(_LEAST_SHARE, 1 / rows.size))
        for column, own in zip(rows.labels[rows.train].T, counts, strict=True):
            for label in np.flatnonzero(own < least):
                found.append(np.resize(random.permutation(rows.train[column == label]), least - own[label]))
        return np.concatenate(found)

    @cached_property
    def _passages(self) -> tuple[np.ndarray, list[list[Passage]]]:
        """Some training rows, at least as many as it has time for, and the passages of each."""
        rows, config = self.rows, self.config
        budget = np.inf if config.epochs else _MOST_PIECES
        costs = np.minimum(rows.lengths, config.window)
        among = self._rehearsed(costs) if self._is_brief else rows.sample(rows.train, costs, budget)
        if not self._is_brief:  # A few rows of a rare class would hardly move the head.
            among = np.repeat(among, rows.boosts[among].max(axis=1).round().astype(int))
        found: list[list[Passage]] = [[] for _ in among]
        for passage in self.encoder.passages(self.encoder.tokenizer(rows.listed(among))):
            found[passage.row].append(passage)
        return among, found

    @cached_property
    def _pieces(self) -> int:
        """Of an epoch, which reads one passage of each text."""
        return sum(own[0].size for own in self._passages[1])

    @cached_property
    def batch_size(self) -> int:
        suited = 2 ** round(math.log2(_PIECES_A_BATCH * len(self._passages[0]) / self._pieces))
        return self.config.batch_size or int(np.clip(suited, 8, 64))

    @cached_property
    def steps(self) -> int:
        is_short = self._pieces < _SHORT * len(self._passages[0])
        epochs = min(np.clip(is_short * _FEW_PIECES / self._pieces, *_EPOCHS), _MOST_PIECES / self._pieces)
        epochs = 1 if self._is_brief else epochs
        steps = math.ceil((self.config.epochs or epochs) * len(self._passages[0]) / self.batch_size)
        return steps if self.config.epochs else max(steps, _FEWEST_STEPS)

    @property
    def _frozen(self) -> int:
        layers, asked = self.config.architecture["layers"], self.config.frozen_layers
        usual = layers // (2 if self._pieces > LONG * len(self._passages[0]) else 3)
        return int(min(usual if asked is None else asked, layers - 1))

    def _layers(self, part: slice) -> Any:
        return jax.tree.map(itemgetter(part), self.encoder.weights["layers"])

    @cached_property
    def _fixed(self) -> Any:
        network, columns = {"embeddings": self.encoder.weights["embeddings"]}, columns_of(self.rows.targets)
        network |= {"frozen": self._layers(slice(self._frozen))} if self._frozen else {}
        priors = log_frequencies(self.rows.targets)
        if (
            self._is_brief or self.rows.boosts.max() > 1
        ):  # or the head would learn how often the sample has each class
            drawn = self._passages[0]
            for own, labels, weights in zip(
                priors, self.rows.labels[drawn].T, self.rows.weights[drawn].T, strict=True
            ):
                own[:] = np.log(np.bincount(labels.clip(0), weights, len(own)) + 1e-6)
        priors = np.where(np.diff(columns, prepend=-1) == 0, -1e9, priors)
        return jax.device_put((network, columns, priors.astype(np.float32)))

    def begun(self) -> State:
        head = np.zeros((self.config.architecture["width"], self.rows.size), np.float32)
        weights = {"tuned": self._layers(slice(self._frozen, None)), "head": head, "bias": head[0]}
        if self.inherited:
            weights |= {"head": self.inherited.weights[0] / len(head) ** 0.5, "bias": self.inherited.bias[0]}
        moments = {name: jax.tree.map(np.zeros_like, weights) for name in ("means", "squares")}
        return jax.tree.map(jnp.array, {"weights": weights, **moments, "step": np.int32(0)})  # type: ignore[no-any-return]

    def _batch(self, step: int) -> _Batch:
        (among, passages), size, config = self._passages, self.batch_size, self.config
        epochs, places = np.divmod(np.arange(step * size, (step + 1) * size), len(among))
        orders = {
            each: np.random.default_rng((config.seed, each)).permutation(len(among))
            for each in {*epochs.tolist()}
        }
        chosen = [orders[epoch][place] for epoch, place in zip(epochs.tolist(), places, strict=True)]
        read = [passages[n][(n + epoch) % len(passages[n])] for n, epoch in zip(chosen, epochs, strict=True)]
        width = config.window if is_packed() else min(config.window, width_for(max(own.size for own in read)))
        pieces, rows = padded(read, size, width, self.encoder.tokenizer), among[chosen]
        return _Batch(
            pieces, self.rows.labels[rows].astype(np.int32), self.rows.weights[rows].astype(np.float32)
        )

    def stepped(self, state: State, step: int) -> tuple[State, Array]:
        """Also the batch's loss."""
        share = np.float32(np.interp((step + 0.5) / self.steps, [0, _WARM_UP, 1], [0, 1, 0]))
        slower, faster = 1.0, np.float32(1)
        if self.inherited and self._is_brief:
            slower, faster = _OF_KNOWN, np.float32(_OF_NEW * ~self.inherited.weights[0].any(axis=0))
        rates = dict.fromkeys(("head", "bias"), share * faster * _HEAD_RATE)
        rates["tuned"] = share * slower * self.config.encoder_learning_rate
        return _step(Program.of(self.config), state, self._fixed, self._batch(step), rates)  # type: ignore[no-any-return]

    def ended(self, state: State) -> tuple[Encoder, Head]:
        weights, width = jax.device_get(state["weights"]), self.config.architecture["width"]
        layers = jax.tree.map(
            lambda *each: np.concatenate(each), self._layers(slice(self._frozen)), weights["tuned"]
        )
        encoder = Encoder(self.encoder.weights | {"layers": layers}, self.encoder.tokenizer, self.config)
        plain = np.zeros(width, np.float32), np.zeros((width, 0), np.float32), np.zeros((0, 0), np.uint8)
        return encoder, Head(*plain, weights["head"][None] * np.float32(width**0.5), weights["bias"][None])
