"""Selective rationalization in JAX. docs/api.md describes every public name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agr_jax.core.errors import AgrError

if TYPE_CHECKING:
    from agr_jax.api.audits import audit as audit
    from agr_jax.api.estimator import RationaleClassifier as RationaleClassifier
    from agr_jax.api.model import load as load
    from agr_jax.api.outside import cite as cite
    from agr_jax.api.outside import explain as explain
    from agr_jax.api.suggestions import suggest as suggest
    from agr_jax.api.training import run_sweep as run_sweep
    from agr_jax.api.training import train as train
    from agr_jax.config import Config as Config

__version__ = "0.1.0"

# Imported on first use, so that `from agr_jax import rewards` loads neither flax nor orbax.
_HOMES = {
    "Config": "config",
    "RationaleClassifier": "api.estimator",
    "audit": "api.audits",
    "cite": "api.outside",
    "explain": "api.outside",
    "load": "api.model",
    "run_sweep": "api.training",
    "suggest": "api.suggestions",
    "train": "api.training",
}
__all__ = ["AgrError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("functional", "losses", "methods", "rewards"):
        return import_module(f"agr_jax.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'agr_jax' has no attribute {name!r}")
    return getattr(import_module(f"agr_jax.{_HOMES[name]}"), name)
