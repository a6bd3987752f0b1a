"""One small batch and one set of sizes for every method.

A specimen runs op by op, not under jit: the methods then share each compiled operation, where a jitted step
would cost each of them ten seconds. test_training.py runs the jitted steps.
"""

import jax
import numpy as np

from agr_jax.config import Config
from agr_jax.core.arrays import PRETRAINED, Batch, Sizes
from agr_jax.methods import METHODS
from agr_jax.methods.framework.skew import stages_of
from agr_jax.nn import with_encoder
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.nn.transformer.pieces import Pieces
from agr_jax.nn.transformer.pretrained import read_pretrained
from agr_jax.training.step import begin_stage, train_step

_SIZES = Sizes(classes=3, environments=2, vector_size=5, learned_words=0)
_SETTINGS = {"hidden_size": 4, "steps": 10, "schedule_steps": 10, "agent_steps": 10, "switch_cost": 0.5}
_SETTINGS["span_length"] = 24
_LENGTHS = np.array([12, 10, 7, 5, 2, 1])
_VECTORS = np.random.default_rng(0).normal(size=(30, _SIZES.vector_size)).astype(np.float32)


def _batch(width):
    """The padding holds real words, so that a method which reads it is found out."""
    tokens = np.random.default_rng(1).integers(len(_VECTORS), size=(width, len(_LENGTHS))).T.astype(np.int32)
    valid = (np.arange(width) < _LENGTHS[:, None]).astype(np.float32)
    label, environment = np.int32([0, 1, 2, 2, 1, 0]), np.int32([0, 1, 0, 1, 0, 1])
    marks = np.where((valid > 0) & (label > 0)[:, None], tokens % 2, -1).astype(np.float32)
    place = np.arange(width, dtype=np.int32) + 0 * tokens
    pieces = Pieces(
        tokens + 4,
        np.where(valid > 0, place, -1),
        np.where(place < 2, place + 2, -1),
        0 * label,
        0 * label + 1,
    )
    phrases = np.stack([pieces.ids, place, place, place + 1], axis=-1)  # each word by itself
    pieces = pieces._replace(phrases=np.where(valid[..., None] > 0, phrases, -1))
    return Batch(
        tokens, valid, valid * (tokens < 5), label, environment, _VECTORS[tokens], valid, marks, inputs=pieces
    )


_compiled_step = jax.jit(train_step, static_argnums=(0, 1, 2))


class Specimen:
    """A method at the start of its joint stage."""

    sizes = _SIZES
    batch, wider_batch = _batch(12), _batch(17)

    def __init__(self, name, **settings):
        self.method = METHODS.get(name, name)
        self.config, self.pretrained = Config(**_SETTINGS | settings).for_method(self.method), None
        if model := self.config.pretrained_model:
            self.config = with_encoder(self.config)
            self.pretrained = read_pretrained(model, Architecture(**self.config.architecture)).weights
        self.stages, params = stages_of(self.method, self.config), None
        for index in range(len(self.stages)):
            self.start = begin_stage(self.method, self.sizes, index, self.config, params)
            params = self.start.frozen | self.start.params
        self.weights = params
        self._steps = [(self.start, {})]

    def step(self, state, stage=-1):
        index = stage % len(self.stages)
        # Op by op, a transformer's loop would be compiled anew for each reading.
        step = _compiled_step if self.pretrained else train_step
        return step(self.method, self.sizes, index, state, self.config, self.batch, None, self.pretrained)

    def after(self, steps):
        """The state, and what the last step logged."""
        while len(self._steps) <= steps:
            self._steps.append(self.step(self._steps[-1][0]))
        return self._steps[steps]

    def model(self, batch=None, params=None, **training):
        """Without dropout. Each one makes the same draws."""
        training = {"state": self.start.carried, "progress": 0.25, "random_key": jax.random.key(0)} | training
        params = self.weights | (params or {}) | {PRETRAINED: self.pretrained}
        return self.method.bind(params, self.config, self.sizes, batch or self.batch, **training)
