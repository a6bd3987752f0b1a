"""Records that several layers share.

Shapes use one alphabet: B texts, T tokens, D vector size, F features, H hidden units a direction, C classes,
K draws, A targets.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jax import Array
else:
    Array = Any  # so that reading a file does not load JAX

Params = dict[str, Any]  # a network's name -> its weights

DATA_AXIS = "data"  # the mesh axis that splits a batch
PRETRAINED = "pretrained"  # among the groups of weights, those of a pretrained model, which never change


class Pieces(NamedTuple):
    """A batch as a pretrained model reads it. The arrays are as wide as those of the words."""

    ids: Any  # [B, T] int32, the pieces of the words
    owners: Any  # [B, T] int32, the word that each is of; -1 on padding
    frames: (
        Any  # [B, T] int32, the special pieces and the query's, of which the last follows the text; then -1
    )
    kinds: Any  # [B] int32, the text's token type


class Aims(NamedTuple):
    """With several targets, a row of a batch is a text and one of them. Only training has all labels."""

    target: Any  # [B] int32, the one that the row's `label` and rationale are for
    labels: Any = None  # [B, A] int32, the text's class for every target; -1 where it is unknown
    chances: Any = None  # [B, A] float32, how likely each target was to be drawn for the text


class Batch(NamedTuple):
    """Right-padded texts. The fields are NumPy arrays on the host and JAX arrays in a step."""

    tokens: Any  # [B, T] int32 word ids
    valid: Any  # [B, T] float32, 1 on real tokens and 0 on padding
    breaks: Any  # [B, T] float32, 1 on a token that ends a sentence
    label: Any  # in the task's form: for one class a text, [B] int32 with -1 where it is withheld
    environment: Any  # [B] int32
    vectors: Any = None  # [B, T, D] frozen word vectors; None when embeddings are learned
    words: Any = None  # [B, T] float32, 1 on a token that has a letter or a digit
    marks: Any = None  # [B, T] under --supervise: 1 where a person marked, 0 where not, -1 if unknown
    # For pairs. The query's words follow the text's in `tokens` and `vectors`, where `valid` is 0.
    query: Any = None  # [B, T] float32, 1 on those
    asked: Any = None  # [B, T] float32, 1 on a word of the text that the query has too
    overlap: Any = None  # [B, T] float32, what its sentence shares with the query; 1 for the text's best
    pieces: Pieces | None = None  # for a pretrained encoder
    aims: Aims | None = None  # for several targets
    claims: Any = None  # [B, T] under --competition: the log-odds that a token's section is on the label


class Sizes(NamedTuple):
    """What the data fixes about the networks."""

    classes: int  # with several targets, the most that one has
    environments: int
    vector_size: int
    learned_words: int  # rows of a learned embedding; 0 with frozen vectors
    task: str = "single_label"  # a name in `tasks.TASKS`
    paired: bool = False  # whether each text has a query
    targets: tuple[int, ...] = ()  # the number of classes of each, where there are several
    sparsities: tuple[float, ...] = ()  # of each, under --target_sparsity; 0 where it is --sparsity


class Target(NamedTuple):
    """One of several things that are predicted of a text."""

    name: str
    classes: list[str]
    counts: list[int]  # in the training set


@dataclass(frozen=True)
class DataFacts:
    """What a run remembers of its data."""

    name: str
    synthetic: bool
    classes: list[str]
    class_counts: list[int]  # in the training set
    sizes: Sizes
    fingerprint: str  # of the train and dev examples
    vectors_hash: str  # of the vector file; a model's name; or ""
    sources: dict[str, str]  # path -> sha256
    marks_hash: str = ""  # of the training rows' human rationales, under --supervise
    targets: tuple[Target, ...] = ()  # where there are several, in place of `classes` and `class_counts`

    @property
    def multi_label(self) -> bool:
        return self.sizes.task == "multi_label"

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            "sizes": self.sizes._asdict(),
            "targets": [each._asdict() for each in self.targets],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "DataFacts":
        sizes: Any = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in dict(data["sizes"]).items()
        }
        targets = tuple(Target(**each) for each in data.get("targets", ()))
        parts: Any = data | {"sizes": Sizes(**sizes), "targets": targets}
        return cls(**parts).checked()

    def classes_fit_sizes(self) -> bool:
        each = [target[1:] for target in self.targets] or [(self.classes, self.class_counts)]
        wanted = self.sizes.targets or (self.sizes.classes,)
        return [(len(classes), len(counts)) for classes, counts in each] == [(n, n) for n in wanted]

    def of_target(self, index: int) -> "DataFacts":
        _, classes, counts = self.targets[index]
        return replace(self, classes=classes, class_counts=counts)

    def checked(self) -> "DataFacts":
        """Raises a ValueError for what no run could have recorded."""
        names = [*self.classes, *(name for each in self.targets for name in (each.name, *each.classes))]
        counts = [*self.class_counts, *(count for each in self.targets for count in each.counts)]
        if not (
            isinstance(self.sources, dict)
            and all(isinstance(name, str) for name in (self.name, *names, *self.sources.values()))
            and all(isinstance(count, int) and count > 0 for count in (*counts, *self.sizes[:3]))
        ):
            raise ValueError("its data block has a value of the wrong kind")
        return self
