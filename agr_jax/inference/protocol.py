"""All that explaining, scoring and reporting know of a model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.levels import LEVELS

Masks = Sequence[np.ndarray]  # for each text, a boolean for each token: whether it is shown
_Prepared = TypeVar("_Prepared")
_Item = TypeVar("_Item")


def batches(
    items: Iterable[_Item], size_of: Callable[[_Item], float], most: int, most_size: int, share: float = 1
) -> Iterator[list[_Item]]:
    """A batch ends at `most` items or at `most_size` in all. They double from `share` of those limits."""
    batch, size = [], 0.0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) >= share * most or size >= share * most_size:
            yield batch
            batch, size, share = [], 0, min(1, 2 * share)
    if batch:
        yield batch


class Documents(Sequence[Document]):
    """Some rows of a list of documents, in which a row may repeat.

    A search asks about the same texts under many masks. So what a model computes once for the list, such as
    its word ids, is cached with the list and shared by every `take` of it.
    """

    def __init__(self, documents: Sequence[Document]) -> None:
        self.rows = np.arange(len(documents))
        self._all = documents
        self._prepared: dict[Any, Any] = {}

    def take(self, rows: np.ndarray) -> "Documents":
        taken = Documents(())
        taken.rows, taken._all, taken._prepared = self.rows[rows], self._all, self._prepared
        return taken

    def prepared(self, prepare: Callable[..., _Prepared], *hints: Any) -> _Prepared:
        """The cached result of `prepare` on the whole list. Index it by `rows` for these documents.

        `prepare` gets the `hints` too, if this is the call that makes the result.
        """
        if prepare not in self._prepared:
            whole = Documents(self._all)
            whole._prepared = self._prepared
            self._prepared[prepare] = prepare(whole, *hints)
        return self._prepared[prepare]

    def each(self, prepare: Callable[["Documents"], Sequence[_Prepared]]) -> list[_Prepared]:
        """These documents' items of what is `prepared`, where that has one for each of the whole list."""
        return [*map(self.prepared(prepare).__getitem__, self.rows.tolist())]

    @cached_property
    def folds(self) -> np.ndarray:
        return np.array([document.fold for document in self], int)

    def whole(self) -> list[np.ndarray]:
        """The masks that show everything."""
        return [np.ones(len(document.tokens), bool) for document in self]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self._all[self.rows[index]]

    def __iter__(self) -> Iterator[Document]:
        return map(self._all.__getitem__, self.rows.tolist())


class Scorer(Protocol):
    """A classifier that can read part of a text.

    Example:
        def count_praise(documents, masks):
            praise = [np.isin(each.tokens, ["good", "fine"]) @ mask for each, mask in zip(documents, masks)]
            return np.multiply.outer(praise, [[0.0, 1.0]])
    """

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        """[N, A, C] logits from the tokens that each mask shows. N is 1 or more.

        A is the number of targets, and C the most classes that one has. What lies past a target's last
        class is ignored.
        """


class Weigher(Scorer, Protocol):
    """A scorer that can estimate, in a few passes, what hiding each token would do."""

    def evidence(self, documents: Documents, targets: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        """For each token: how far its text's logits for one of the [N] `targets` would fall without it.

        The fall is measured along that text's row of the [N, C] `directions`.
        """


# From some documents and their [N, A, C] logits, this gives the [N, C] directions of their evidence.
Aim = Callable[[Documents, np.ndarray], np.ndarray]


class Ranking(NamedTuple):
    """The order in which one text's tokens join its rationale."""

    levels: np.ndarray  # [T] scores, on the grid of `core.levels`
    best: np.ndarray  # [T] bool, what the text keeps at any threshold

    def priorities(self) -> np.ndarray:
        """The levels, with what is always kept on top."""
        return np.where(self.best, LEVELS, self.levels)


class Ranker(Protocol):
    def __call__(
        self, documents: Documents, targets: np.ndarray, evidence: Sequence[np.ndarray] | None
    ) -> list[Ranking]:
        """Ranks each document's tokens for one of the [N] `targets`.

        `evidence` is each token's for the label. It is None for a generator, which selects before any label.
        """
