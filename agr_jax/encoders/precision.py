"""How an encoder multiplies. Training steps may be rough, but a model reads alike on every device."""

from contextlib import AbstractContextManager

import jax

from agr_jax.settings.groups import EncoderSettings

_AMPERE = 8  # the first compute capability for which XLA takes bfloat16 products


def asked_precision(settings: EncoderSettings) -> str | None:
    """By --precision, or else by JAX's own setting."""
    return "highest" if settings.precision == "highest" else jax.config.values["jax_default_matmul_precision"]


def reading_precision(settings: EncoderSettings) -> AbstractContextManager[None]:
    """Within it, products are as on a CPU unless others were asked for. A GPU's own would be TF32."""
    return jax.default_matmul_precision(asked_precision(settings) or "highest")


def product_dtype(settings: EncoderSettings) -> str:
    """`auto` gives way to any precision that is set, and so to `reading_precision`."""
    by_default = settings.dtype == "auto" and settings.pretrained_model and not asked_precision(settings)
    return "bfloat16" if (by_default or settings.dtype == "bfloat16") and _has_bfloat16() else "float32"


def _has_bfloat16() -> bool:
    """A CPU only imitates it, at a third of float32's speed."""
    if jax.default_backend() == "cpu":
        return False
    # Only NVIDIA's are numbers.
    majors = (str(getattr(each, "compute_capability", "")).partition(".")[0] for each in jax.local_devices())
    return all(int(major) >= _AMPERE for major in majors if major.isdigit())
