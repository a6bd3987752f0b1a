"""What AGR's rivals have in common: defaults that suit a short run, and the family's published settings."""

from collections.abc import Callable, Mapping
from typing import Any

from agr_jax.methods.agent import joint_method
from agr_jax.methods.framework.method import Method, Networks, Phase

# This rescales a published λ2, which is on a mean over 255 padded positions, to Beer's real tokens.
PER_REAL_TOKEN = 0.57

_PUBLISHED = {"omega": "batch", "lambda_sparsity": 10.0, "lambda_continuity": 10 * PER_REAL_TOKEN}
# At the published weights, Ω's noise drowns the task's gradient, and a short run ends with a random mask.
_SHORT_RUN = {"warm_start": True, "lambda_sparsity": 1.0, "lambda_continuity": 1.0}
_TOKEN_PASSES = 12_000_000  # By default, a method's tokens times its encoder passes a step come to this.


def rival_method(
    name: str,
    networks: Networks,
    phases: tuple[Phase, ...] | Callable[[Any], tuple[Phase, ...]],
    *,
    passes: float,
    paper: Mapping[str, Any],
    defaults: Mapping[str, Any] = {},
    **fields: Any,
) -> Method:
    """`joint_method`, with a default length of training that costs all methods about the same.

    `passes` counts a step's encoder passes, forward and back; one that only goes forward is a third.
    """
    defaults, paper = {**_SHORT_RUN, **defaults}, {**_PUBLISHED, **paper}
    budget = round(_TOKEN_PASSES / max(passes, 3))
    return joint_method(name, networks, phases, defaults=defaults, paper=paper, token_budget=budget, **fields)
