"""The CUDA kernels against XLA's scan: on the GPU where there is one, and else on a CPU's threads."""

import ctypes
import shutil
import subprocess
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agr_jax import Config
from agr_jax.encoders.gru import scan
from agr_jax.encoders.gru.encoder import Gru
from agr_jax.encoders.kernel import cuda, library
from tests.encoders.test_gru import with_gradients

ON_GPU = jax.default_backend() == "gpu"
# B, T, H. The units leave lanes empty, fill a warp, and spill into the next.
SHAPES = [(1, 1, 2), (4, 6, 2), (4, 5, 8), (3, 4, 21)]
SHAPES += [(128, 256, 100), (5, 700, 16), (9, 33, 127), (9, 33, cuda.MOST_UNITS)] * ON_GPU


@pytest.fixture(scope="module")
def on_threads(tmp_path_factory):
    """A stand-in for `cuda.launch`, which runs the same source."""
    folder, shim = tmp_path_factory.mktemp("cuda"), Path(__file__).with_name("cuda_on_threads.cc")

    @cache
    def built(units):
        flags = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas", "-shared", "-fPIC"]
        files = [f"-I{cuda.SOURCE.parents[1]}", shim, "-o", folder / f"{units}.so"]
        subprocess.run(["g++", *flags, "-pthread", f"-DHIDDEN={units}", *files], check=True)
        return ctypes.CDLL(folder / f"{units}.so")

    def launch(name, units, shapes, *arrays):
        def run(*arrays):
            *members, width, texts = arrays[-1].shape
            results = [np.full((*members, *shape), np.nan, "f") for shape in shapes]
            both = [*map(np.ascontiguousarray, arrays), *results]
            pointers = (ctypes.c_void_p * len(both))(*(array.ctypes.data for array in both))
            built(units).launch(cuda.KERNELS.index(name), pointers, int(np.prod(members)), width, texts)
            return results

        results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
        return jax.pure_callback(run, results, *arrays, vmap_method="broadcast_all")

    return launch


@pytest.fixture
def kernel(on_threads, monkeypatch):
    monkeypatch.setenv("AGR_KERNEL", "cuda")
    if not ON_GPU:
        if not shutil.which("g++"):
            pytest.skip("neither a GPU nor g++")
        monkeypatch.setattr(scan, "uses_cpu_kernel", lambda dtype: False)
        monkeypatch.setattr(cuda, "runs", lambda units: library.is_allowed())
        monkeypatch.setattr(cuda, "launch", on_threads)


def drawn(texts, width, units, seed=0):
    """The differentiable inputs, and `valid`: a whole text, an empty one, and gaps within the rest."""
    random = np.random.default_rng(seed)
    shapes = (2, 3, 3, units), (2, 3, units, units), (2, 4, texts, units), (texts, width, 3)
    inputs = [random.normal(0, units**-0.5, shape).astype("f") for shape in shapes]
    valid = (np.arange(width) < random.integers(1, width + 1, (texts, 1))) & (
        random.random((texts, width)) < 0.9
    )
    valid[0], valid[1:2] = True, False
    return [*inputs, random.random((texts, width), "f")], valid.astype("f")


def states(valid):
    def read(kernel, recurrent, bias, words, mask):
        return jnp.stack(
            scan.bidirectional(scan.Weights(kernel, recurrent, bias), words, jnp.float32)(mask, valid)
        )

    return read


def assert_same_as_on_xla(function, inputs):
    def is_a_loop():
        return "scan[" in str(jax.make_jaxpr(lambda *inputs: function(*inputs))(*inputs))

    assert not is_a_loop()
    found = [*with_gradients(function, inputs), with_precision(function, inputs)]
    with library.portable():
        assert is_a_loop()
        expected = with_gradients(function, inputs)
    for ours, theirs in zip(found, [*expected, expected[0]], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * max(1, np.abs(theirs).max()))


def with_precision(function, inputs):
    """Without gradients, another kernel runs."""
    with jax.default_matmul_precision("highest"):
        return jax.jit(lambda *inputs: function(*inputs))(*inputs)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_states_and_gradients_equal_xlas(kernel, shape):
    inputs, valid = drawn(*shape)
    assert_same_as_on_xla(states(valid), inputs)


def test_seeds_and_masks_may_both_be_vmapped(kernel):
    (first, valid), (second, _) = drawn(3, 4, 2), drawn(3, 4, 2, seed=1)
    inputs = [np.stack(pair) for pair in zip(first, second, strict=True)]
    inputs[-1] = np.stack([inputs[-1], 1 - inputs[-1], inputs[-1] ** 2], axis=1)
    assert_same_as_on_xla(jax.vmap(jax.vmap(states(valid), (None, None, None, None, 0))), inputs)


def test_saturated_gates_stay_finite(kernel):
    inputs, valid = drawn(3, 4, 2)
    inputs[3] *= 1e4
    assert all(np.isfinite(each).all() for each in with_gradients(states(valid), inputs))


@pytest.mark.parametrize(("units", "capability"), [(100, "9.0"), (cuda.MOST_UNITS, "7.5"), (3, "12.0")])
def test_it_compiles_for_old_and_new_cards(units, capability):
    pytest.importorskip("cuda.bindings")
    code = cuda.compiled(units, capability)
    assert code.startswith(b"\x7fELF") and all(name.encode() in code for name in cuda.KERNELS)


def test_a_kernel_that_cannot_load_leaves_xla_and_says_why(monkeypatch):
    pytest.importorskip("cuda.bindings")
    monkeypatch.setenv("AGR_KERNEL", "cuda")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(cuda, "_capabilities", lambda: {"1.0"})  # which no NVRTC knows
    monkeypatch.setattr(cuda, "_launcher", lambda: None)
    monkeypatch.setattr(cuda, "_load", cache(cuda._load.__wrapped__))
    name, notice = Gru.kernel(Config())
    assert name == "xla" and "slow path" in notice and "gpu-architecture" in notice
    assert not Gru.skips_padding(Config())
    assert Gru.kernel(Config(hidden_size=cuda.MOST_UNITS + 1)) == ("xla", "")
    for other in ("", "native", "xla"):
        monkeypatch.setenv("AGR_KERNEL", other)
        assert Gru.kernel(Config()) == ("xla", "")
