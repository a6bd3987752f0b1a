"""What is predicted, and what else a run remembers of its data."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.arrays import Sizes
from agr_jax.core.documents import Document

_OF_SINGLE_LABEL = ("classes", "class_counts", "class_masses")


class Target(NamedTuple):
    """One thing that is predicted of a text. Where texts have a single label, its name is ""."""

    name: str
    classes: Sequence[str]
    counts: Sequence[int] = ()  # of each class in the training set
    masses: Sequence[float] = ()  # the same with the rows' weights, where they have any

    @property
    def frequencies(self) -> np.ndarray:
        """[C]: how much each class weighs in training, up to a factor."""
        return np.array(self.masses or self.counts or [1] * len(self.classes))


def labels_of(documents: Sequence[Document], targets: Sequence[Target]) -> np.ndarray:
    """[N, A]: each document's class for each target, or -1 where it has none of them."""
    labels = np.empty((len(documents), len(targets)), np.int16)
    for column, target in zip(labels.T, targets, strict=True):
        places: dict[Any, int] = {name: place for place, name in enumerate(target.classes)}
        column[:] = [places.get(document.label_of(target.name), -1) for document in documents]
    return labels


def log_frequencies(targets: Sequence[Target]) -> np.ndarray:
    """[A, C], with 0 past a target's last class."""
    table = np.zeros((len(targets), max(len(target.classes) for target in targets)))
    for row, target in zip(table, targets, strict=True):
        row[: len(target.classes)] = np.log(target.frequencies)
    return table


def columns_of(targets: Sequence[Target]) -> np.ndarray:
    """[A, C]: where each class is, among those of all targets side by side. A target's last one repeats."""
    sizes = np.array([len(target.classes) for target in targets])
    return (sizes.cumsum() - sizes)[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)


@dataclass(frozen=True)
class DataFacts:
    name: str
    synthetic: bool
    targets: tuple[Target, ...]
    sizes: Sizes
    fingerprint: str  # of the train and dev examples
    vectors_hash: str  # of the vector file; a model's name; or ""
    sources: dict[str, str]  # path -> sha256
    marks_hash: str = ""  # of the training rows' human rationales, under --supervise
    dev_was_replaced: bool = False  # The given dev set overlapped train, and was partly redrawn.
    groups_copies: bool = True  # Near-copies are on one side of the split, which old runs did not ensure.
    corrected: Sequence[str] = ()  # the `short_key` of each correction, which is never scored as a test row

    @property
    def multi_label(self) -> bool:
        return self.sizes.task == "multi_label"

    def weighed(self, class_weight: str) -> tuple[Target, ...]:
        """The targets, with all classes weighing the same if `class_weight` is "balanced"."""
        balanced = (target._replace(masses=[1.0] * len(target.classes)) for target in self.targets)
        return tuple(balanced) if class_weight else self.targets

    def as_json(self) -> dict[str, Any]:
        """The facts for config.json. A single label's classes are top-level keys, which are easy to find."""
        first, several = self.targets[0], [each._asdict() for each in self.targets if each.name]
        single = dict(zip(_OF_SINGLE_LABEL, [[]] * 3 if several else first[1:], strict=True))
        found = vars(self) | single | {"sizes": self.sizes._asdict(), "targets": several}
        return json.loads(json.dumps(found))

    @classmethod
    def from_json(cls, recorded: dict[str, Any]) -> "DataFacts":
        """Raises a ValueError or a TypeError for what no run could have recorded."""
        data = dict(recorded)
        single = Target("", *(data.pop(name) for name in _OF_SINGLE_LABEL))
        sizes: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in dict(data["sizes"]).items()}
        targets = tuple(Target(**each) for each in data["targets"]) or (single,)
        parts: Any = {"sizes": Sizes(**sizes), "targets": targets, "corrected": tuple(data["corrected"])}
        facts = cls(**data | parts)
        names = [name for each in facts.targets for name in (each.name, *each.classes)]
        counts = [count for each in facts.targets for count in each.counts]
        if not (
            isinstance(facts.sources, dict)
            and all(isinstance(name, str) for name in (facts.name, *names, *facts.sources.values()))
            and all(isinstance(count, int) and count > 0 for count in (*counts, *facts.sizes[:3]))
        ):
            raise ValueError("its data block has a value of the wrong kind")
        return facts

    def classes_fit_sizes(self) -> bool:
        found = [{len(each.classes), len(each.counts), len(each.frequencies)} for each in self.targets]
        return found == [{size} for size in self.sizes.targets or (self.sizes.classes,)]
