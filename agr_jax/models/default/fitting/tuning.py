"""Fine-tuning the encoder's upper layers, with a linear head."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.config import Config
from agr_jax.core.arrays import Array, Params
from agr_jax.core.facts import DataFacts, columns_of, log_frequencies
from agr_jax.core.packing import starts_of
from agr_jax.core.strata import Strata
from agr_jax.methods import default_model
from agr_jax.methods.framework.method import Outcome, Phase, Stage
from agr_jax.methods.framework.model import Model
from agr_jax.models.default.encoder import SentenceEncoder, batch_shape, network_of, passage_sums
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.head import KernelHead, unit
from agr_jax.models.default.passages import Passage, laid
from agr_jax.nn.precision import product_dtype

_EPOCHS = (2, 3)  # Tuning takes between these numbers of epochs.
_MOST_PIECES = 1_600_000  # It stops sooner once it has read this many pieces, unless --epochs is given.
_FEW_PIECES = 1_000_000  # It goes beyond two epochs only while it has read fewer pieces than this.
_SHORT = 64  # It goes beyond two epochs only if the mean text has fewer pieces than this.
LONG = 112  # If the mean text has more pieces than this, tuning costs more and gains less.
_OF_REHEARSAL = 70_000  # Going on from an earlier model, tuning reads a sample of this many tokens.
_LEAST_SHARE = 0.08  # Each class is filled up to this share of that sample, or to an equal share if less.
_OF_KNOWN = 0.3  # Going on from an earlier model, the encoder's rate is multiplied by this.
_OF_NEW = 10  # The head's rate for a new class is then multiplied by this. Known classes' weights stay fixed.
_FEWEST_STEPS = 30  # Even a small data set gets this many steps, unless --epochs is given.
_PIECES_A_BATCH = 1024  # The default batch size is chosen to hold about this many pieces.
_FEW_CORRECTIONS = 0.05  # Corrections are tuned on only if they are at least this share of the rows.
_WIDTH_STEP = 16  # A lane's width is a multiple of this, which fills a CPU's vectors.
_WARM_UP = 0.08  # The rates rise over this share of the steps, and then fall linearly to 0.
_HEAD_RATE = 2e-3  # This is the head's peak learning rate.


class _TuningBatch(NamedTuple):
    rows: Any  # the network's PieceRows, in which passage b is text b
    labels: Any  # [B, A]
    weights: Any  # [B, A]


class _Constants(NamedTuple):
    network: dict[str, Any]  # the embeddings, and the `frozen` layers if there are any
    columns: Any  # [A, C]
    priors: Any  # [A, C]
    rates: dict[str, Any]  # each parameter group's learning rate at the peak of the schedule


def _loss(model: Model) -> Outcome:
    batch: Any = model.batch
    params, (network, columns, priors, rates) = model.params, model.pretrained
    weights = network | {"tuned": params["tuned"]}
    reader = network_of(model.config, product_dtype(model.config))
    vectors = unit(passage_sums(reader, len(batch.labels), weights, batch.rows)) * len(params["head"]) ** 0.5
    logits = (vectors @ params["head"] + params["bias"][None])[:, columns] + priors[None]
    right = jnp.take_along_axis(jax.nn.log_softmax(logits), batch.labels.clip(0)[..., None], 2)[..., 0]
    return Outcome(
        {"loss": -jnp.sum(right * batch.weights) / len(right)}, rates={} if model.config.optimizer else rates
    )


def _stages(config: Config) -> tuple[Stage, ...]:
    def share(progress: Array) -> Array:
        middle = progress + 0.5 / config.schedule_steps  # Mid-step, the first rate is above 0.
        return jnp.interp(middle, jnp.array([0, _WARM_UP, 1]), jnp.array([0, 1, 0]))

    phase = Phase(_loss, ("tuned", "head", "bias"))
    return (Stage("tuning", (phase,), config.steps, config.schedule_steps, share),)


TUNING = replace(default_model.METHOD, stages=_stages)


@dataclass(frozen=True, eq=False)
class Tuning:
    """The data, the first weights and the settings with which the trainer runs TUNING."""

    encoder: SentenceEncoder
    rows: Rows
    config: Config
    facts: DataFacts
    inherited: KernelHead | None = None  # an earlier head to go on from briefly; 0 for a new class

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
        """The training rows that fit in the budget of pieces, and the passages of each."""
        rows, config = self.rows, self.config
        budget = np.inf if config.epochs else _MOST_PIECES
        costs = np.minimum(rows.lengths, config.window)
        among = self._rehearsed(costs) if self._is_brief else rows.sample(rows.train, costs, budget)
        if not self._is_brief:  # A few rows of a rare class would hardly move the head.
            among = np.repeat(among, rows.boosts[among].max(axis=1).round().astype(int))
        # A few corrections are made to hold afterwards. Here they would only reshuffle every batch.
        if len(rows.corrections) < _FEW_CORRECTIONS * len(among):
            among = among[~np.isin(among, rows.corrections)]
        among = np.r_[among, rows.parts]
        found: list[list[Passage]] = [[] for _ in among]
        for passage in self.encoder.passages(self.encoder.tokenizer(rows.listed(among))):
            found[passage.row].append(passage)
        return among, found

    @cached_property
    def _pieces(self) -> int:
        """The number of pieces in an epoch, which reads one passage of each text."""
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

    @property
    def step_config(self) -> Config:
        """The config for the trainer, with the players' options off so that it adds no loss for them."""
        plain = {
            "decode": "share",
            "supervise": 0.0,
            "skew_predictor": 0,
            "skew_generator": 0,
            "averaging": 0.0,
        }
        lengths = {"epochs": None, "steps": self.steps, "schedule_steps": self.steps}
        return self.config.replace(**plain, **lengths, batch_size=self.batch_size)

    @property
    def _rates(self) -> dict[str, Any]:
        slower, faster = 1.0, np.ones(self.rows.size)
        if self.inherited and self._is_brief:
            slower, faster = _OF_KNOWN, _OF_NEW * ~self.inherited.weights[0].any(axis=0)
        of_head = dict.fromkeys(("head", "bias"), faster * _HEAD_RATE)
        return of_head | {"tuned": slower * self.config.encoder_learning_rate}

    @property
    def constants(self) -> tuple[None, _Constants]:
        network, columns = {"embeddings": self.encoder.weights["embeddings"]}, columns_of(self.rows.targets)
        network |= {"frozen": self._layers(slice(self._frozen))} if self._frozen else {}
        priors = log_frequencies(self.rows.targets)
        # The priors follow the sample, or else the head would learn the sample's class frequencies.
        if self._is_brief or self.rows.boosts.max() > 1:
            drawn = self._passages[0]
            for own, labels, weights in zip(
                priors, self.rows.labels[drawn].T, self.rows.weights[drawn].T, strict=True
            ):
                own[:] = np.log(np.bincount(labels.clip(0), weights, len(own)) + 1e-6)
        priors = np.where(np.diff(columns, prepend=-1) == 0, -1e9, priors)
        return None, _Constants(network, columns, priors, self._rates)

    @property
    def first_weights(self) -> Params:
        head = np.zeros((self.encoder.width, self.rows.size), np.float32)
        weights = {"tuned": self._layers(slice(self._frozen, None)), "head": head, "bias": head[0]}
        if self.inherited:
            weights |= {"head": self.inherited.weights[0] / len(head) ** 0.5, "bias": self.inherited.bias[0]}
        return weights

    def batches(
        self, config: Config, stage: Stage, is_last: bool, devices: int
    ) -> Callable[[int], _TuningBatch]:
        among, passages = self._passages
        longest = np.array([own[0].size for own in passages])
        strata = Strata(longest, np.ones(len(among)), self.batch_size, (config.seed,))
        # A lane a little wider than the longest text may leave far fewer slots empty.
        widths = range(strata.width, 2 * strata.width, _WIDTH_STEP)
        width = min(widths, key=lambda own: batch_shape(len(strata.lanes(devices, 0, own)), own).cost)
        lanes = strata.lanes(devices, 0, width)
        order, starts = [row for lane in lanes for row in lane], np.zeros(self.batch_size, int)
        starts[order] = starts_of(lanes, strata.bounds[order], width)

        def batch(step: int) -> _TuningBatch:
            chosen, epoch = strata.rows(step), step * self.batch_size // len(among)
            read = [passages[n][(n + epoch) % len(passages[n])] for n in chosen]
            rows = laid(read, starts, (len(lanes), width), self.encoder.tokenizer)
            return _TuningBatch(rows, self.rows.labels[among[chosen]], self.rows.weights[among[chosen]])

        return batch

    def ended(self, weights: Params) -> tuple[SentenceEncoder, KernelHead]:
        width = self.encoder.width
        layers = jax.tree.map(
            lambda *each: np.concatenate(each), self._layers(slice(self._frozen)), weights["tuned"]
        )
        encoder = SentenceEncoder(
            self.encoder.weights | {"layers": layers}, self.encoder.tokenizer, self.config
        )
        plain = np.zeros(width, np.float32), np.zeros((width, 0), np.float32), np.zeros((0, 0), np.uint8)
        return encoder, KernelHead(
            *plain, weights["head"][None] * np.float32(width**0.5), weights["bias"][None]
        )
