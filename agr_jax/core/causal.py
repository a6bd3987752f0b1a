"""The paper's Eq. 5 and 7, for NumPy's arrays or JAX's.

`agr_jax.rewards` compiles them. Explaining a user's own model runs them in NumPy, since starting JAX would
take most of a GPU's memory from that model.
"""

from typing import Any


def attribution(full: Any, before: Any, after: Any) -> Any:
    """Eq. 5, from a class's log-probability given the text, the rationale, and that with a span added."""
    return full.__array_namespace__().exp(full) * (after - before)


def reward(attributed: Any, is_right: Any) -> Any:
    """Eq. 7: the attribution, plus 1 where the rationale with the span gets the class, and else minus 1."""
    return attributed + attributed.__array_namespace__().where(is_right, 1.0, -1.0)
