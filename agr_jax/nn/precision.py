"""The precision of an encoder's matrix products. docs/performance.md has the rules as a table."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.core.settings.groups import EncoderSettings

_AMPERE = 8  # the first compute capability for which XLA takes bfloat16 products
_NARROWEST_ROUNDED = 256  # On a CPU, a narrower network spends its time elsewhere than in products.


def asked_precision(settings: EncoderSettings) -> str | None:
    """The precision asked for by --precision, or else by JAX's own setting."""
    return "highest" if settings.precision == "highest" else jax.config.values["jax_default_matmul_precision"]


def reading_precision(settings: EncoderSettings) -> AbstractContextManager[None]:
    """A context in which products are full float32, not a GPU's TF32, unless the user asked otherwise."""
    return jax.default_matmul_precision(asked_precision(settings) or "highest")


def product_dtype(settings: EncoderSettings) -> str:
    """The dtype of products. `auto` is float32 wherever a precision is set, as in `reading_precision`."""
    by_default = settings.dtype == "auto" and settings.pretrained_model and not asked_precision(settings)
    is_wanted = by_default or settings.dtype == "bfloat16"
    return "bfloat16" if is_wanted and _is_faster_rounded(settings) else "float32"


def product(dtype: str, left: Array, right: Array) -> Array:
    """`left @ right`. In bfloat16 only the operands are rounded, and the sums stay float32."""
    return _rounded_product(left, right) if dtype == "bfloat16" else left @ right


def _rounded(axes: str, left: Array, right: Array) -> Array:
    operands = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.einsum(axes, *operands, precision="default", preferred_element_type=jnp.float32)


@jax.custom_vjp
def _rounded_product(left: Array, right: Array) -> Array:
    return _rounded("...ij,...jk->...ik", left, right)


def _rounded_gradients(operands: tuple[Array, Array], d_product: Array) -> tuple[Array, Array]:
    """JAX's own would not round `d_product`, and so would multiply at float32's speed."""
    left, right = operands
    d_right = _rounded("...ij,...ik->...jk", left, d_product)
    return _rounded("...ik,...jk->...ij", d_product, right), d_right


_rounded_product.defvjp(lambda *operands: (_rounded_product(*operands), operands), _rounded_gradients)


def bulk_dtype(settings: EncoderSettings) -> str:
    """The dtype in which the default model reads texts. Only a CPU is slow enough to round them unasked."""
    with nullcontext() if jax.default_backend() == "cpu" else reading_precision(settings):
        return product_dtype(settings)


@cache
def cpu_has_bfloat16() -> bool:
    """Whether the CPU has native bfloat16. Others emulate it, at a third of float32's speed."""
    features = Path("/proc/cpuinfo")
    return features.exists() and "avx512_bf16" in features.read_text().split()


def _is_faster_rounded(settings: EncoderSettings) -> bool:
    if jax.default_backend() == "cpu":
        return settings.architecture.get("width", 0) >= _NARROWEST_ROUNDED and cpu_has_bfloat16()
    # Only NVIDIA's devices give a number as their compute capability.
    majors = (str(getattr(each, "compute_capability", "")).partition(".")[0] for each in jax.local_devices())
    return all(int(major) >= _AMPERE for major in majors if major.isdigit())
