"""Run by test_training.py, in a process with two devices: a split batch and a stack of runs must agree."""

import json
import sys

import chex
import jax

from agr_jax.store.checkpoints import flattened
from agr_jax.training.devices import Placement
from tests.methods.specimens import Specimen


def two_steps(subject, configs):
    """For each member, what the second step logs and Adam's averages of the gradients."""
    placement, batch = Placement(len(configs), len(subject.batch.label)), subject.batch
    assert placement.mesh.size == 2
    state = placement.each([subject.start] * len(configs))
    inputs = placement.each(configs), [[batch] * len(configs)] * 2, None, placement.shared(subject.pretrained)
    state, logged = placement.steps(subject.method, subject.sizes, len(subject.stages) - 1, state, *inputs)
    return [
        {name: each[1] for name, each in values.items()}
        | {key: moment for key, moment in flattened(state).items() if ".mu." in key}
        for state, values in placement.fetch((state, logged))
    ]


if __name__ == "__main__":
    subject = Specimen(sys.argv[1], **json.loads(sys.argv[2]))
    # Numbers that a sweep may vary. Adam would magnify the rounding of a gradient that is nearly zero.
    config = subject.config.replace(learning_rate=1e-6, decode="sufficient")
    other = config.replace(seed=1, sparsity=0.5, method_weight=3.0)
    (split,), (first, second) = two_steps(subject, [config]), two_steps(subject, [config, other])
    chex.assert_trees_all_close(split, first, rtol=1e-3, atol=1e-4)
    assert any(".mu." in key for key in split) and first["loss"] != second["loss"]
    chex.assert_tree_all_finite(jax.device_get(second))
