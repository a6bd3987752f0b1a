"""What the tests of resuming, devices and sweeps share."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from agr_jax.core.sampling import name_code
from agr_jax.store.folder import RunFolder
from agr_jax.training.sampler import Sampler

ROOT = Path(__file__).parents[3]

# Five steps of each stage in one bucket: the cheapest run that another way of training can be compared with.
SHORT = {"steps": 5, "agent_steps": 5, "eval_every": 2, "max_length": 16, "dev_examples": 32}


@pytest.fixture(scope="session")
def short_run(shared_run, tiny):
    """Each file that imports this fixture has its own, so they share the run through its folder."""
    return shared_run("short", lambda folder: tiny(**SHORT))


def lines(workdir):
    """The logged evaluations, without their times."""
    return [{k: v for k, v in line.items() if k != "time"} for line in RunFolder(workdir).read_metrics()]


def saved(workdir):
    return RunFolder(workdir).checkpoints.latest()[1]


def names(workdir):
    return RunFolder(workdir).checkpoints.names()


def settings(workdir):
    return json.loads((workdir / "config.json").read_text())


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_weights(one, other):
    one, other = saved(one).arrays, saved(other).arrays
    assert one.keys() == other.keys()
    assert [key for key in one if one[key].tobytes() != other[key].tobytes()] == []


def assert_same_run(one, other):
    assert_same_weights(one, other)
    assert lines(one) == lines(other)
    assert saved(one).notes == saved(other).notes


def assert_same_to_rounding(one, other):
    """The training losses, and Adam's first moments, which are averages of the gradients."""
    assert [(x["stage"], x["step"]) for x in lines(one)] == [(x["stage"], x["step"]) for x in lines(other)]
    np.testing.assert_allclose([x["loss"] for x in lines(one)], [x["loss"] for x in lines(other)], rtol=1e-4)
    one, other = saved(one).arrays, saved(other).arrays
    moments = [key for key in one if ".mu." in key]
    assert moments
    for key in moments:
        np.testing.assert_allclose(one[key], other[key], rtol=1e-3, atol=1e-5, err_msg=key)


@contextmanager
def at_step(stage, step, action):
    """Calls `action` once, as the batch of that step is drawn."""
    draw, pending = Sampler.batch, [action]

    def batch(sampler, number):
        if pending and (sampler._key[1], number) == (name_code(stage), step):
            pending.pop()()
        return draw(sampler, number)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sampler, "batch", batch)
        yield
    assert not pending, f"{stage} step {step} was never reached"


def signal_at(stage, step, number=signal.SIGTERM):
    return at_step(stage, step, lambda: signal.raise_signal(number))


@contextmanager
def started(*arguments, **environment):
    """A Python process on the CPU, which does not outlive the block."""
    variables = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, env=variables, **output) as child:
        try:
            yield child
        finally:
            child.kill()


def ended(child, code=0):
    """Its log."""
    _, log = child.communicate(timeout=900)
    assert child.returncode == code, log
    return log


def wait_until(condition, child=None):
    for _ in range(90_000):
        if condition():
            return
        assert not child or child.poll() is None, child.communicate()[1]
        time.sleep(0.01)
    pytest.fail("it never happened")
