"""The table of methods, and the parts from which a new one is made."""

from agr_jax.errors import AgrError
from agr_jax.methods import (
    a2r,
    agr,
    backbone,
    car,
    dar,
    dare,
    dmr,
    dr,
    fr,
    grat,
    hardkuma,
    ib,
    inter_rat,
    invrat,
    mcd,
    mgr,
    rnp,
)
from agr_jax.methods.agent import joint_method
from agr_jax.methods.base import Method, Model, Outcome, Phase, Stage

__all__ = ["METHODS", "Method", "Model", "Outcome", "Phase", "Stage", "backbone", "joint_method"]

_MODULES = (agr, rnp, hardkuma, ib, invrat, dare, fr, inter_rat, mgr, car, dmr, a2r, dr, mcd, dar, grat)
METHODS: dict[str, Method] = {module.METHOD.name: module.METHOD for module in _MODULES}


def find(name: str, own: Method | None = None) -> Method:
    """The method of that name: the caller's own if given, else a built-in one."""
    if own is not None and own.name == name:
        return own
    if own is not None:
        raise AgrError(f"The run's method is {name!r}, but the Method passed is {own.name!r}.")
    if name not in METHODS:
        raise AgrError(
            f"Unknown method {name!r}. Choose from: {', '.join(METHODS)}. In Python, method= takes your own."
        )
    return METHODS[name]
