"""The records that readers produce."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

Spans = tuple[tuple[int, int], ...]  # half-open
Offsets = Sequence[tuple[int, int]]  # of each token, in characters
Documents = tuple[tuple[str, int], ...]  # those of ERASER that make up a text, and the first token of each

# The classes of Beer, Hotel and the synthetic demo.
POLARITY = ("negative", "positive")
NO, YES = "no", "yes"  # the classes of each label in multi-label data


class Present(dict[str, str | None]):
    """A text's labels in multi-label data: YES for those that it has, and None where that is unknown."""

    def __missing__(self, name: str) -> str:
        return NO

    @property
    def names(self) -> list[str]:
        return sorted(name for name, value in self.items() if value)


class Targets(dict[str, tuple[str, ...]]):
    """The classes of each of several targets, by name. It stands where one label's classes do."""

    def __init__(self, classes: Mapping[str, Sequence[str]], multi_label: bool, asked: str = "") -> None:
        super().__init__({name: tuple(own) for name, own in classes.items()})
        self.multi_label = multi_label
        self.asked = asked  # the one that a row's single label is taken for


Classes = Sequence[str] | Targets


@dataclass(frozen=True, slots=True)
class Example:
    """One text. `rationale` is None where nobody marked it, and () where somebody marked nothing."""

    tokens: tuple[str, ...]
    label: str | None = None
    rationale: Spans | None = None
    environment: str | None = None
    id: str | None = None
    query: str | None = None  # a second text, which is always read and never selected
    # With several targets, by name. A `rationale` then stands for all that have none of their own.
    labels: Mapping[str, str | None] | None = None
    rationales: Mapping[str, Spans] | None = None

    @property
    def is_labelled(self) -> bool:
        return self.label is not None or self.labels is not None

    @property
    def is_marked(self) -> bool:
        return self.rationale is not None or bool(self.rationales)

    @property
    def classes(self) -> list[tuple[str, str]]:
        """Each target and its class, where one is given. The one label's target is ""."""
        given = {"": self.label} if self.labels is None else self.labels
        return [(target, label) for target, label in given.items() if label is not None]

    def label_of(self, name: str) -> str | None:
        return self.labels[name] if isinstance(self.labels, Present) else (self.labels or {}).get(name)

    def of_target(self, name: str) -> "Example":
        """With that target's label and rationale alone. Nobody marks why a label is absent."""
        label = self.label_of(name)
        shared = None if isinstance(self.labels, Present) and label != YES else self.rationale
        rationale = self.rationales.get(name) if self.rationales else shared
        return replace(self, label=label, rationale=rationale, labels=None, rationales=None)

    def unmarked(self) -> "Example":
        return replace(self, rationale=None, rationales=None) if self.is_marked else self

    @property
    def query_tokens(self) -> tuple[str, ...]:
        from agr_jax.data.text.tokenizer import split_tokens  # here, since it imports this file

        return split_tokens(self.query or "")


@dataclass(frozen=True, slots=True)
class Record:
    """One input to explain: `text[start:end]` is each token, and `columns` are the user's own cells."""

    text: str
    tokens: tuple[str, ...]
    offsets: Offsets
    example: Example
    columns: dict[str, str]
    line: int = 0  # or the row of a sheet
    documents: Documents = ()


class Row(NamedTuple):
    """An example and where it came from. `text` is None if the file gave tokens."""

    line: int
    example: Example
    cells: Mapping[str, Any]
    text: str | None = None
    offsets: Offsets = ()
    documents: Documents = ()
    given: Any = None  # what a table says for the label, which may turn out to be several


def interned(tokens: Iterable[str]) -> tuple[str, ...]:
    """Shares one string among all uses of a word, so that a token costs 8 bytes and not 60."""
    return tuple(map(sys.intern, tokens))


def joined_offsets(tokens: Sequence[str]) -> Spans:
    """Where each token stands in `" ".join(tokens)`."""
    starts = accumulate((len(token) + 1 for token in tokens), initial=0)
    return tuple((start, start + len(token)) for start, token in zip(starts, tokens, strict=False))


def record_of(example: Example) -> Record:
    """Its text is the tokens, joined by spaces."""
    text = " ".join(example.tokens)
    return Record(text, example.tokens, joined_offsets(example.tokens), example, {"text": text})
