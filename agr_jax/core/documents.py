"""A text with all that is known of it, from the reader to the record that explains it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from agr_jax.core.errors import AgrError
from agr_jax.core.masks import spans_of
from agr_jax.core.tokenizer import interned, split_tokens

Spans = tuple[tuple[int, int], ...]  # half-open

MAX_TOKENS = 200_000  # in one text

# The classes of Beer, Hotel and the synthetic demo.
POLARITY = ("negative", "positive")
NO = "no"  # In multi-label data, this is the class of a label that a text lacks.
YES = "yes"  # This is the class of a label that it has.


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
        self.asked = asked  # the target that a row's single label belongs to


Classes = Sequence[str] | Targets


@dataclass(frozen=True, slots=True)
class Document:
    """One text. `rationale` is None where nobody marked it, and () where somebody marked nothing."""

    tokens: tuple[str, ...]
    label: str | None = None
    rationale: Spans | None = None
    environment: str | None = None
    id: str | None = None
    query: str | None = None  # a second text, which is always read and never selected
    # These two serve several targets, by name. `rationale` then stands for each target without its own.
    labels: Mapping[str, str | None] | None = None
    rationales: Mapping[str, Spans] | None = None
    raw: str | None = field(default=None, compare=False)  # as it was typed; None if only tokens were given
    line: int = field(default=0, compare=False)  # in its file, or the row of a sheet
    cells: Mapping[str, str] | None = field(default=None, compare=False)  # its row, in a file to explain
    # ERASER's documents that make up the text, each with the place of its first token.
    parts: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    weight: float = field(default=1.0, compare=False)  # how much it counts in training
    fold: int = field(default=0, compare=False)  # above 0 for a dev text; see `inference.calibration`
    is_cut: bool = field(default=False, compare=False)
    is_correction: bool = field(default=False, compare=False)  # the model must get it right

    @classmethod
    def of(cls, text: str | Iterable[str], query: str | None = None) -> "Document":
        """Raw text is tokenised; a list of tokens is kept as given."""
        raw = str(text) if isinstance(text, str) else None
        tokens = checked_tokens(text) if raw is None else within_limit(split_tokens(raw))
        return cls(tokens, query=query, raw=raw)

    @property
    def text(self) -> str:
        return " ".join(self.tokens) if self.raw is None else self.raw

    @property
    def offsets(self) -> Spans:
        """Where each token stands in `text`. Offsets are not cached, since they outweigh the text."""
        return joined_offsets(self.tokens) if self.raw is None else offsets_in(self.raw, self.tokens)

    @property
    def key(self) -> bytes:
        """Equal for texts that differ only in case or in their tokens' edges. A query is part of its text."""
        tokens = self.tokens if self.query is None else (*self.tokens, "\0", *self.query_tokens)
        return hashlib.sha256("".join(tokens).lower().encode(errors="surrogatepass")).digest()

    @property
    def short_key(self) -> str:
        """Enough of `key` for a run to store, and to know the text again by."""
        return self.key[:8].hex()

    def shown(self, mask: Any) -> str:
        """The text without the tokens that a mask hides."""
        return self.text if len(mask) and all(mask) else shortened(self.text, self.offsets, mask)

    def cut(self, length: int) -> "Document":
        """Its first tokens, with what lies in them of its rationales."""
        if len(self.tokens) <= length:
            return self

        def within(spans: Spans) -> Spans:
            return tuple((start, min(end, length)) for start, end in spans if start < length)

        tokens = self.tokens[:length]
        return replace(
            self,
            tokens=tokens,
            raw=self.raw and self.raw[: offsets_in(self.raw, tokens)[-1][1]],
            rationale=self.rationale and within(self.rationale),
            rationales=self.rationales and {name: within(spans) for name, spans in self.rationales.items()},
            is_cut=True,
        )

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
        if not name:
            return self.label
        return self.labels[name] if isinstance(self.labels, Present) else (self.labels or {}).get(name)

    def of_target(self, name: str) -> "Document":
        """With that target's label and rationale alone. Nobody marks why a label is absent."""
        if not name:
            return self
        label = self.label_of(name)
        shared = None if isinstance(self.labels, Present) and label != YES else self.rationale
        rationale = self.rationales.get(name) if self.rationales else shared
        return replace(self, label=label, rationale=rationale, labels=None, rationales=None)

    def unmarked(self) -> "Document":
        return replace(self, rationale=None, rationales=None) if self.is_marked else self

    @property
    def query_tokens(self) -> tuple[str, ...]:
        return split_tokens(self.query or "")


def checked_tokens(tokens: Any) -> tuple[str, ...]:
    """Refuses what is not a list of strings, or is too long."""
    try:
        found = None if isinstance(tokens, Mapping) else interned(map(str.__str__, tokens))
    except TypeError:
        found = None
    if found is None:
        raise AgrError(f"the tokens {tokens!r:.60} are not a list of strings. Give the words, not their ids.")
    return within_limit(found)


def within_limit(tokens: tuple[str, ...]) -> tuple[str, ...]:
    if len(tokens) > MAX_TOKENS:
        raise AgrError(f"a text of {len(tokens):,} tokens is over the limit of {MAX_TOKENS:,}. Split it up.")
    return tokens


def joined_offsets(tokens: Sequence[str], between: str = " ") -> Spans:
    """Where each token stands in `between.join(tokens)`."""
    starts = accumulate((len(token) + len(between) for token in tokens), initial=0)
    return tuple((start, start + len(token)) for start, token in zip(starts, tokens, strict=False))


def offsets_in(text: str, tokens: Sequence[str]) -> Spans:
    """Where each token stands in a text that has them all, in order."""
    offsets, end = [], 0
    for token in tokens:
        start = text.index(token, end)
        offsets.append((start, end := start + len(token)))
    return tuple(offsets)


def placed(offsets: Spans, mask: Any) -> list[tuple[int, int]]:
    """Where each run of a mask stands in the text whose parts have these offsets."""
    return [(offsets[start][0], offsets[end - 1][1]) for start, end in spans_of(mask)]


def quoted(text: str, places: Iterable[tuple[int, int]]) -> list[dict[str, Any]]:
    """Some places in a text, as a record lists its spans."""
    return [{"start": start, "end": end, "text": text[start:end]} for start, end in places]


def shortened(text: str, offsets: Spans, mask: Any) -> str:
    """What a mask shows of a text's parts. Each run stays as it was typed, with the space beside it."""
    found: list[str] = []
    last = 0
    for start, end in spans_of(mask):
        run = text[offsets[start][0] : offsets[end - 1][1]]
        if found:
            gaps = (text[offsets[place - 1][1] : offsets[place][0]] for place in (start, last))
            gap = max(gaps, key=lambda own: (own.count("\n"), bool(own)))
            # Without their comma, the words of `this,that` must stay two.
            found.append(gap or " " * (len(split_tokens(found[-1][-1] + run[0])) < 2))
        found.append(run)
        last = end
    return "".join(found)
