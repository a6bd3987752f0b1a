"""Compiles the GRU's CUDA kernels for the card at hand, and decides whether they run.

NVRTC comes with JAX's CUDA packages, so neither the install nor the run needs a CUDA toolkit.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.core.arrays import Array
from agr_jax.encoders.kernel import calls, library

SOURCE = Path(__file__).parent / "source" / "cuda" / "gru_scan.cu"
KERNELS = ("forward", "forward_saving", "backward")
MOST_UNITS = 128  # the weights of more do not fit in a block's registers


def _checked(returned: Sequence[Any]) -> Any:
    status, *values = returned
    if status:
        raise RuntimeError(status.name)
    return values[0] if values else None


def compiled(units: int, capability: str) -> bytes:
    """Machine code for a compute capability such as "9.0". It needs no GPU."""
    from cuda.bindings import nvrtc

    options = ["--std=c++17", f"--gpu-architecture=sm_{capability.replace('.', '')}", f"-DHIDDEN={units}"]
    program = _checked(nvrtc.nvrtcCreateProgram(SOURCE.read_bytes(), SOURCE.name.encode(), 0, [], []))
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [each.encode() for each in options])
        if failed:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(log.decode().strip("\0\n"))
        code = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _capabilities() -> set[str]:
    try:
        return {device.compute_capability for device in jax.local_devices(backend="cuda")}
    except RuntimeError:  # JAX has no such backend
        return set()


@cache
def _launcher() -> ctypes.CDLL:
    binary = library.load().binary
    if binary is None:
        raise RuntimeError(f"the C++ kernel is missing: {library.load().why_absent}")
    jax.ffi.register_ffi_target(library.target("cuda"), jax.ffi.pycapsule(binary.agr_cuda_launch), "CUDA")
    return binary


@cache
def _load(units: int) -> str:
    """Returns why it failed, or ""."""
    capability, *others = _capabilities()
    if others:
        return "the GPUs are of several kinds, so choose one with CUDA_VISIBLE_DEVICES"
    try:
        from cuda.bindings import driver

        launcher, code = _launcher(), compiled(units, capability)
        loaded = _checked(driver.cuLibraryLoadData(code, [], [], 0, [], [], 0))
        for name in KERNELS:
            kernel = _checked(driver.cuLibraryGetKernel(loaded, name.encode()))
            launcher.agr_cuda_name(f"{name}_{units}".encode(), ctypes.c_void_p(int(kernel)))
    except (ImportError, RuntimeError) as error:
        return str(error)
    return ""


def _is_wanted(units: int) -> bool:
    asked = library.asked_for() == "cuda" and library.is_allowed()  # no default until a GPU has run it
    return asked and units <= MOST_UNITS and jax.default_backend() == "gpu" and bool(_capabilities())


def runs(units: int) -> bool:
    """Whether a GRU of this size uses the kernels. It is asked while a function is traced."""
    return _is_wanted(units) and not _load(units)


def slow_path_notice(units: int) -> str:
    if not _is_wanted(units) or not _load(units):
        return ""
    return (
        f"Training takes the slow path, on XLA. The CUDA kernel cannot run: {_load(units)}. "
        "It needs agr_jax installed with a C++ compiler, and with the cuda or cuda12 extra."
    )


def launch(name: str, units: int, shapes: Sequence[Any], *arrays: Array) -> Sequence[Array]:
    """The last of the float32 arrays is the [T, B] `valid`, which sets the grid."""
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    foreign = jax.ffi.ffi_call(library.target("cuda"), results, vmap_method="broadcast_all")
    threads = np.int64(-(-4 * units // 32) * 32)
    return calls.varying_as(arrays, foreign(*arrays, kernel=f"{name}_{units}", threads=threads))
