"""Counts, in a traced program, the places where an accelerator would wait."""

from collections import Counter
from typing import Any

from jax.extend import core

_TO_THE_HOST = ("while", "cond", "pure_callback", "io_callback", "debug_callback")


def waits(program: Any) -> dict[str, int]:
    """The `turns` of all its loops, and the `transfers`: what a GPU must ask its host about as it runs.

    A loop whose count is known only at run time is one transfer here, and one in each turn there.
    """
    found = Counter(turns=0, transfers=0)
    for equation in getattr(program, "jaxpr", program).eqns:
        name, times = equation.primitive.name, 1
        if name == "scan":
            times = equation.params["length"]
            found["turns"] += -(-times // (int(equation.params["unroll"]) or times))
        found["transfers"] += name in _TO_THE_HOST
        for inner in core.jaxprs_in_params(equation.params):
            found.update({kind: times * count for kind, count in waits(inner).items()})
    return dict(found)
