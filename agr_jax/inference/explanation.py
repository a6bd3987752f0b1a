"""The record that explains one text, and how it shows in a notebook or a terminal."""

import html
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.masks import mask_of, spans_of
from agr_jax.data.examples import Record
from agr_jax.data.notes import printable


def paragraph(heading: str, text: str) -> str:
    # The class keeps MathJax from reading two dollar signs in a review as a formula.
    return f'<p class="tex2jax_ignore mathjax_ignore" dir="auto">{heading}: {text}</p>'


class Explanation(dict[str, Any]):
    """`text`, `tokens`, `mask`, `scores`, `label`, `probability` and `spans`, as keys or as attributes.

    A pair also has `query`.
    """

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(name)

    def _pieces(self) -> Iterator[tuple[str, bool]]:
        done = 0
        for span in self["spans"]:
            yield self["text"][done : span["start"]], False
            yield span["text"], True
            done = span["end"]
        yield self["text"][done:], False

    def highlighted(self, colour: bool = False) -> str:
        """One line for a terminal. The rationale is in reverse video, or else in [[brackets]]."""
        opening, closing = ("\x1b[7m", "\x1b[0m") if colour else ("[[", "]]")
        pieces = (
            f"{opening}{printable(p)}{closing}" if chosen else printable(p) for p, chosen in self._pieces()
        )
        query = f" for {printable(self['query'])}" if "query" in self else ""
        return f"{printable(str(self['label']))} ({self['probability']:.2f}){query}: {''.join(pieces)}"

    def _repr_html_(self) -> str:
        pieces = (
            f"<mark>{html.escape(p)}</mark>" if chosen else html.escape(p) for p, chosen in self._pieces()
        )
        # The text alone sets the direction, since `dir="auto"` passes over what is in a <bdi>.
        heading = f"<bdi><b>{html.escape(str(self['label']))}</b> ({self['probability']:.2f})</bdi>"
        heading += f" for <bdi><i>{html.escape(self['query'])}</i></bdi>" if "query" in self else ""
        return paragraph(heading, "".join(pieces))


class Explanations(list[Explanation]):
    def _repr_html_(self) -> str:
        return "\n".join(explanation._repr_html_() for explanation in self)


class Prediction(NamedTuple):
    """What a run made of one text, as far as it was read. Each output format converts only what it prints."""

    record: Record
    mask: np.ndarray  # [T] bool
    scores: np.ndarray  # [T]
    probabilities: np.ndarray  # [C]
    classes: Sequence[str]
    decode: str = "share"
    judged: Any = None  # in an evaluation: other readers' [C] probabilities, by reader and view
    nearest: Any = None  # in an evaluation of pairs: the [T] mask of the sentence of most word overlap

    @property
    def gold(self) -> np.ndarray | None:
        """[T] bool: the human rationale, where there is one."""
        spans = self.record.example.rationale
        return None if spans is None else mask_of(spans, len(self.mask))

    @property
    def label(self) -> str:
        return self.classes[int(self.probabilities.argmax())]

    @property
    def probability(self) -> float:
        return round(float(self.probabilities.max()), 6)

    def places(self) -> list[tuple[int, int]]:
        """The rationale's spans, as character offsets."""
        offsets = self.record.offsets
        return [(offsets[start][0], offsets[end - 1][1]) for start, end in spans_of(self.mask)]

    def explanation(self) -> Explanation:
        text, query = self.record.text, self.record.example.query
        return Explanation(
            {} if query is None else {"query": query},
            text=text,
            tokens=list(self.record.tokens),
            mask=self.mask.astype(np.uint8).tolist(),
            scores=self.scores.tolist(),
            label=self.label,
            probability=self.probability,
            spans=[{"start": start, "end": end, "text": text[start:end]} for start, end in self.places()],
        )
