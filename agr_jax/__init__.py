"""Selective rationalization in JAX. docs/api.md describes every public name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agr_jax.core.errors import AgrError

if TYPE_CHECKING:
    from agr_jax.api.audits import audit
    from agr_jax.api.estimator import RationaleClassifier
    from agr_jax.api.model import load
    from agr_jax.api.outside import cite, explain
    from agr_jax.api.suggestions import suggest
    from agr_jax.api.sweeps import run_sweep
    from agr_jax.api.training import train
    from agr_jax.config import Config

__version__ = "0.1.0"
__all__ = [
    "AgrError",
    "Config",
    "RationaleClassifier",
    "audit",
    "cite",
    "explain",
    "load",
    "run_sweep",
    "suggest",
    "train",
]

# Imported on first use, so that `from agr_jax import rewards` loads neither flax nor orbax.
_HOMES = {
    "Config": "config",
    "RationaleClassifier": "api.estimator",
    "audit": "api.audits",
    "cite": "api.outside",
    "explain": "api.outside",
    "load": "api.model",
    "run_sweep": "api.sweeps",
    "suggest": "api.suggestions",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name in ("functional", "losses", "methods", "rewards"):
        return import_module(f"agr_jax.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'agr_jax' has no attribute {name!r}")
    return getattr(import_module(f"agr_jax.{_HOMES[name]}"), name)
