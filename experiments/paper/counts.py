"""How large each method is, as in the paper's Table 6."""

import jax

from agr_jax.config import Config
from agr_jax.core.arrays import Sizes
from agr_jax.methods.framework.method import Method

BEER_SIZES = Sizes(classes=2, environments=2, vector_size=100, learned_words=0)


def parameter_counts(method: Method, sizes: Sizes = BEER_SIZES) -> dict[str, int]:
    """For each network, at the method's defaults. An agent that only gives the warm start is left out."""
    config = Config(warm_start=False).for_method(method)
    shapes = jax.eval_shape(lambda: method.initial_params(config, sizes))
    return {group: sum(leaf.size for leaf in jax.tree.leaves(weights)) for group, weights in shapes.items()}
