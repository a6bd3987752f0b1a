"""A method's networks, bound to their weights and to one batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.core import spans
from agr_jax.core.arrays import PRETRAINED, Array, Batch, Params, Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods.framework.task import Task

_SECTIONS_GAIN = 0.5  # Under --competition, the sections' log-odds join the selection logits at this weight.
# From a random start, the generator would not find the one sentence that matters.
_OVERLAP_GAIN = 10.0  # For pairs, a sentence's overlap with the query joins them at this weight.
_EVEN_OVERLAP = 0.75  # A sentence with this share of the best overlap gets no push either way.
_IMPOSSIBLE = -1e4  # This logit rules a class out. It is finite, so that a divergence has no 0 · inf.


@dataclass
class Model:
    """What a loss function is given. It lives while one function is traced.

    It remembers what each encoder has prepared and read of the full text, so asking twice costs nothing.

    Attributes:
        networks: each network by name. The name is also that of its group of weights.
        params: the weights, by group.
        config: the run's Config. Its rates and weights are traced arrays; `config.options` are plain values.
        sizes: the number of `classes` and of `environments`, and the size of the word vectors.
        batch: `tokens`, `valid` and `breaks` of [B, T]; `label` and `environment` of [B].
        state: the method's own scalars, carried between steps without gradient.
        progress: from 0 to 1 over the stage's schedule.
        learning: the groups that this phase updates. The others run without dropout.
        pretrained: the weights that pretrained encoders start from.
        own_selections: under --competition, each selector's [B, T] logits before the sections' part.
    """

    networks: Mapping[str, Any]
    params: Params
    config: Settings
    sizes: Sizes
    batch: Batch
    state: Mapping[str, Array] = field(default_factory=dict)
    progress: Any = 1.0
    learning: Sequence[str] = ()
    random_key: Any = None
    pretrained: Any = None
    _draws: int = 0
    own_selections: list[Array] = field(default_factory=list, init=False)
    _prepared: dict[str, Any] = field(default_factory=dict, init=False)
    _full_text: dict[tuple[str, str], Array] = field(default_factory=dict, init=False)

    @property
    def task(self) -> Task:
        """What is predicted: `model.task.loss(logits, label)` is a predictor's loss."""
        return Task(self.sizes.classes)

    def key(self) -> Array:
        """A fresh random key. There are none outside training."""
        self._draws += 1
        return jax.random.fold_in(self.random_key, self._draws)

    @property
    def sparsity(self) -> Any:
        """The share to select: `config.sparsity`, or [B, 1] where targets have their own."""
        if not (self.batch.targets and self.config.target_sparsity):
            return self.config.sparsity
        own = jnp.array(self.sizes.sparsities)[self.batch.targets.chosen, None]
        return jnp.where(own > 0, own, self.config.sparsity)

    def apply(self, group: str, *inputs: Any) -> Any:
        """Calls the linen module of that name. A head of several targets gives each row its own target's."""
        outputs = self.for_all_targets(group, *inputs)
        if not getattr(self.networks[group], "targets", 0):
            return outputs
        assert self.batch.targets
        return jax.vmap(lambda row, target: row[..., target, :])(outputs, self.batch.targets.chosen)

    def for_all_targets(self, group: str, *inputs: Any) -> Any:
        """`apply`, but a head gives [..., A, outputs] where there are several targets."""
        network = self.networks[group]
        outputs = network.apply({"params": self.params[group]}, *inputs)
        if not getattr(network, "targets", 0) or network.selects:
            return outputs
        has_class = np.arange(self.sizes.classes) < np.array(self.sizes.targets)[:, None]
        return jnp.where(has_class, outputs, _IMPOSSIBLE)

    def head(self, group: str, features: Array) -> Array:
        """[..., outputs] from a head of the backbone, with dropout if this phase trains it."""
        outputs = self.apply(group, features, self.key() if group in self.learning else None)
        if not getattr(self.networks[group], "selects", False):
            return outputs
        if self.batch.sections is not None:
            self.own_selections.append(outputs[..., 0])
            outputs = outputs.at[..., 0].add(_SECTIONS_GAIN * self.config.competition * self.batch.sections)
        if self.batch.pair:
            # Starting from chance, a generator would never find the one sentence that bears on the query.
            return outputs.at[..., 0].add(_OVERLAP_GAIN * (self.batch.pair.overlap - _EVEN_OVERLAP))
        return outputs

    def pooled(self, values: Array) -> Array:
        """[B, T] values, or under --unit=sentence the mean over each token's sentence."""
        if self.config.unit == "token":
            return values
        sentences = spans.whole_sentences(self.batch.valid, self.batch.breaks, self.batch.words)
        return spans.span_means(values[..., None], *sentences)[..., 0]

    def spread(self, draws: Array) -> Array:
        """[B, T] draws, or under --unit=sentence that of the first token in each token's sentence."""
        if self.config.unit == "token":
            return draws
        starts, _ = spans.whole_sentences(self.batch.valid, self.batch.breaks, self.batch.words)
        return jnp.take_along_axis(draws, starts, axis=1) * self.batch.valid

    def read(
        self, group: str, mask: Array | None = None, tag: Array | None = None, segments: Array | None = None
    ) -> Array:
        """[B, T, F]: an encoder's features for each token.

        Args:
            group: the encoder's name.
            mask: [B, T] from 0 to 1, how much of each word is shown. None shows the whole text.
            tag: a [B] integer that is told to an encoder that was made with `tags`.
            segments: [B, T], 1 on each token that ends a segment. Segments are read apart.
        """
        return self._encoded(group, "encode", mask, tag, segments, segments is None)

    def pool(self, group: str, mask: Array | None = None, tag: Array | None = None) -> Array:
        """[B, F]: an encoder's features for each text as a whole. The arguments are those of `read`."""
        return self._encoded(group, "pool", mask, tag, self.batch.valid, True)

    def raw_pool(self, group: str, mask: Array) -> Array:
        """`pool`, from before the encoder's normalisation."""
        return self._encoded(group, "raw_pool", mask, None, self.batch.valid, True)

    def _encoded(self, group: str, how: str, mask: Any, tag: Any, last: Any, whole: bool) -> Array:
        encoder, plain = self.networks[group], whole and mask is None and tag is None
        if plain and (group, how) in self._full_text:
            return self._full_text[group, how]
        mask = self.batch.valid if mask is None else mask
        chex.assert_shape(mask, ({1, len(self.batch.valid)}, self.batch.valid.shape[1]))
        weights = self.params[group]
        weights = {**weights, PRETRAINED: self.pretrained} if self.pretrained else weights
        if tag is None and group not in self._prepared:
            self._prepared[group] = encoder.prepare(weights, self.batch, None)
        prepared = self._prepared[group] if tag is None else encoder.prepare(weights, self.batch, tag)
        features = getattr(encoder, how)(prepared, mask, last)
        if plain:
            self._full_text[group, how] = features
        return features
