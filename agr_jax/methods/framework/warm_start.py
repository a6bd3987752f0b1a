"""Starting the players from the weights of the pretrained agent."""

from typing import Any

import jax
from flax.traverse_util import flatten_dict

from agr_jax.core.arrays import Params, Sizes
from agr_jax.core.settings.groups import Settings
from agr_jax.methods.framework.method import Method


def _fits(source: Any, target: Any) -> bool:
    """Whether the target has each of the source's weights, by name and shape."""
    shapes = [{(path, x.shape) for path, x in flatten_dict(dict(each)).items()} for each in (source, target)]
    return shapes[0] <= shapes[1]


def warm_start(params: Params) -> Params:
    """Copies the agent's encoder into every encoder of its kind, and its head into the predictor's."""
    source = params["agent_encoder"]
    started = {group: weights | source for group, weights in params.items() if _fits(source, weights)}
    if "head" in params and _fits(params["agent_head"], params["head"]) and len(params["head"]) == 1:
        started["head"] = params["agent_head"]
    return params | started


def left_cold(method: Method, config: Settings, sizes: Sizes) -> list[str]:
    """The networks of a user's own making that --warm_start cannot reach, or all where there is no agent."""
    networks = method.networks(config, sizes)
    if "agent_encoder" not in networks:
        return [*networks]
    own = [name for name, each in networks.items() if not type(each).__module__.startswith("agr_jax.")]
    shapes = jax.eval_shape(lambda: method.initial_params(config, sizes)) if own else {}
    return [name for name in own if not _fits(shapes["agent_encoder"], shapes[name])]
