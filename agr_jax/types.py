"""Records that several layers share.

Shapes use one alphabet: B texts, T tokens, D vector size, H hidden units a direction, C classes, K draws.
"""

from typing import Any, NamedTuple

import jax

Array = jax.Array
Params = dict[str, Any]  # parameter group -> linen parameters

DATA_AXIS = "data"  # the mesh axis that splits a batch


class Batch(NamedTuple):
    """Right-padded texts. The fields are numpy arrays on the host and JAX arrays in a step."""

    tokens: Any  # [B, T] int32 word ids
    valid: Any  # [B, T] float32, 1 on real tokens
    breaks: Any  # [B, T] float32, 1 on a token that ends a sentence
    label: Any  # [B] int32, -1 where withheld
    environment: Any  # [B] int32
    vectors: Any = None  # [B, T, D] frozen word vectors; None when embeddings are learned


class Sizes(NamedTuple):
    """What the data fixes about the networks."""

    classes: int
    environments: int
    vector_size: int
    learned_words: int  # rows of a learned embedding; 0 with frozen vectors
