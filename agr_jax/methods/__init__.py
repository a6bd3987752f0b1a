"""The table of methods, and the parts from which a new one is made.

Each method's file gives its equation in these symbols: X is the text and Y its label, m the mask, Z = m·X the
rationale, f the predictor, CE the task's loss, s the sparsity, w `--method_weight`, and Ω `backbone.omega`.
"""

from importlib import import_module

from agr_jax.core.errors import AgrError
from agr_jax.core.importing import imported
from agr_jax.methods import backbone, default_model
from agr_jax.methods.agent import joint_method
from agr_jax.methods.agr import make_agr
from agr_jax.methods.framework.method import Method, Outcome, Phase, Stage
from agr_jax.methods.framework.model import Model
from agr_jax.nn import Encoder

__all__ = [
    "METHODS",
    "Encoder",
    "Method",
    "Model",
    "Outcome",
    "Phase",
    "Stage",
    "backbone",
    "joint_method",
    "make_agr",
]

_NAMES = (  # Each is also the name of a file here, which has the METHOD.
    "agr",
    "rnp",
    "hardkuma",
    "ib",
    "invrat",
    "dare",
    "fr",
    "inter_rat",
    "mgr",
    "car",
    "dmr",
    "a2r",
    "dr",
    "mcd",
    "dar",
    "grat",
    "plmr",
    "mrd",
    "n2r",
    "a2i",
    "genspp",
)
METHODS: dict[str, Method] = {name: import_module(f"agr_jax.methods.{name}").METHOD for name in _NAMES}
BUILT_IN = {"agent": default_model.METHOD, **METHODS}  # the agent has no players to train


def find(name: str, own: Method | None = None) -> Method:
    """The method of that name: the caller's own if given, else a built-in one. It never imports anything."""
    if own is not None and own.name != name:
        raise AgrError(f"The run's method is {name!r}, but the Method passed is {own.name!r}.")
    if own is None and name not in BUILT_IN:
        raise AgrError(
            f"Unknown method {name!r}. Choose from: {', '.join(BUILT_IN)}. "
            "Your own is --method=package.module:NAME, or method= in Python."
        )
    return own or BUILT_IN[name]


def asked_for(method: Method | str) -> Method:
    """What a user named: a Method, a built-in's name, or package.module:NAME, which is imported.

    Never call it with what a run folder says: opening a folder must not run code.
    """
    if isinstance(method, Method):
        return method
    if ":" not in str(method):
        return find(method)
    found = imported("method", method)
    if not isinstance(found, Method):
        raise AgrError(
            f"--method={method} is a {type(found).__name__}, not a Method. Make one with joint_method."
        )
    return found
