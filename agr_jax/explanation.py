"""The record that explains one text, and how it shows in a notebook or a terminal."""

import html
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from agr_jax.data.examples import Record

# C0 and C1 controls could move the cursor or recolour the terminal; bidirectional overrides reorder a line.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def runs_of(mask: np.ndarray) -> list[tuple[int, int]]:
    """The half-open spans of a 0/1 mask."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def printable(text: str) -> str:
    """One line with no control codes: white space becomes a space, and the rest is spelled out."""
    return _CONTROLS.sub(lambda code: " " if code[0].isspace() else ascii(code[0])[1:-1], text)


class Explanation(dict[str, Any]):
    """`text`, `tokens`, `mask`, `scores`, `label`, `probability` and `spans`, as keys or as attributes."""

    @classmethod
    def of(cls, record: Record, mask: np.ndarray, scores: np.ndarray, label: str, probability: float) -> Any:
        places = [(record.offsets[first][0], record.offsets[last - 1][1]) for first, last in runs_of(mask)]
        return cls(
            text=record.text,
            tokens=list(record.tokens),
            mask=mask.astype(int).tolist(),
            scores=scores.tolist(),
            label=label,
            probability=probability,
            spans=[{"start": start, "end": end, "text": record.text[start:end]} for start, end in places],
        )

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
        return f"{printable(self['label'])} ({self['probability']:.2f}): {''.join(pieces)}"

    def _repr_html_(self) -> str:
        pieces = (
            f"<mark>{html.escape(p)}</mark>" if chosen else html.escape(p) for p, chosen in self._pieces()
        )
        heading = f"<b>{html.escape(self['label'])}</b> ({self['probability']:.2f})"
        # The class keeps MathJax from reading two dollar signs in a review as a formula.
        return f'<p class="tex2jax_ignore mathjax_ignore">{heading}: {"".join(pieces)}</p>'


class Explanations(list[Explanation]):
    def _repr_html_(self) -> str:
        return "\n".join(explanation._repr_html_() for explanation in self)
