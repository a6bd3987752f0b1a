"""The arrays that a step is given, and their sizes.

Shapes use one alphabet: B texts, T tokens, D vector size, F features, H hidden units a direction, C classes,
K draws, A targets.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jax import Array
else:
    Array = Any  # This keeps reading a file from importing JAX.

Params = dict[str, Any]  # a network's name -> its weights

DATA_AXIS = "data"  # the mesh axis that splits a batch
PRETRAINED = "pretrained"  # the key in Params of a pretrained model's weights, which never change


class Pair(NamedTuple):
    """How texts stand to their queries. A query's words follow the text's in `tokens`, where `valid` is 0."""

    query: Any  # [B, T] float32, 1 on those words
    shared: Any  # [B, T] float32, 1 on a word of the text that the query has too
    overlap: Any  # [B, T] float32, what its sentence shares with the query; 1 for the text's best


class BatchTargets(NamedTuple):
    """With several targets, a row of a batch is a text and one of them. Only training has all labels."""

    chosen: Any  # [B] int32, the one that the row's `label` and rationale are for
    labels: Any = None  # [B, A] int32, the text's class for every target; -1 where it is unknown
    chances: Any = None  # [B, A] float32, how likely each target was to be drawn for the text


class Batch(NamedTuple):
    """B texts, padded on the right to T tokens. A loss needs `tokens`, `valid` and `label` alone."""

    tokens: Any  # [B, T] int32 word ids
    valid: Any  # [B, T] float32, 1 on real tokens and 0 on padding
    breaks: Any = None  # [B, T] float32, 1 on a token that ends a sentence
    label: Any = None  # [B] int32, -1 where it is withheld
    environment: Any = None  # [B] int32
    vectors: Any = None  # [B, T, D] frozen word vectors; None when embeddings are learned
    words: Any = None  # [B, T] float32, 1 on a token that has a letter or a digit
    marks: Any = None  # [B, T] under --supervise: 1 where a person marked, 0 where not, -1 if unknown
    pair: Pair | None = None
    inputs: Any = None  # what a pretrained encoder made of the texts, which only it reads
    targets: BatchTargets | None = None
    sections: Any = None  # [B, T] under --competition: the log-odds that a token speaks of the row's target
    # [L, S] int32: the texts end to end in L lanes, with an empty slot between them. Each slot has its
    # token's number, b·T + t, or -1. With None, each text is a lane.
    lanes: Any = None


class Sizes(NamedTuple):
    """What the data fixes about the networks."""

    classes: int  # with several targets, the most that one has
    environments: int
    vector_size: int
    learned_words: int  # rows of a learned embedding; 0 with frozen vectors
    task: str = "single_label"  # or "multi_label"
    paired: bool = False  # whether each text has a query
    targets: tuple[int, ...] = ()  # the number of classes of each, where there are several
    sparsities: tuple[float, ...] = ()  # each target's, under --target_sparsity; 0 means --sparsity
