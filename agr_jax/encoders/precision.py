"""The type of an encoder's products, which depends on the device in use and not on the one that trained."""

import jax

from agr_jax.settings.groups import EncoderSettings

_AMPERE = 8  # the first compute capability for which XLA takes bfloat16 products


def product_dtype(settings: EncoderSettings) -> str:
    by_default = settings.dtype == "auto" and settings.pretrained_model and settings.precision != "highest"
    return "bfloat16" if (by_default or settings.dtype == "bfloat16") and _has_bfloat16() else "float32"


def _has_bfloat16() -> bool:
    """A CPU only imitates it, at a third of float32's speed."""
    if jax.default_backend() == "cpu":
        return False
    # Only NVIDIA's are numbers.
    majors = (str(getattr(each, "compute_capability", "")).partition(".")[0] for each in jax.local_devices())
    return all(int(major) >= _AMPERE for major in majors if major.isdigit())
