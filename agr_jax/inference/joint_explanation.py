"""The record that explains one text for several targets."""

import html
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from agr_jax.data.examples import Record
from agr_jax.data.notes import printable
from agr_jax.inference.explanation import Explanation, Prediction, paragraph

_SHARED = ("query", "text", "tokens")


class JointExplanation(Explanation):
    """`text`, `tokens` and `targets`, which has the other keys of an Explanation for each name.

    For multi-label data, `labels` names those that are present, and `targets` holds only these.
    """

    def _each(self) -> dict[str, Explanation]:
        return {name: Explanation(own, text=self["text"]) for name, own in self["targets"].items()}

    def highlighted(self, colour: bool = False) -> str:
        """The text, then a line for each target with its label and its rationale."""
        lines = [f"{self['query']}: {self['text']}" if "query" in self else self["text"]]
        for name, own in self["targets"].items():
            label = "" if "labels" in self else f": {own['label']}"
            reasons = " ".join(f"[[{span['text']}]]" for span in own["spans"])
            lines.append(f"  {name}{label} ({own['probability']:.2f}) {reasons}")
        return "\n".join(map(printable, lines if self["targets"] else [*lines, "  no label"]))

    def _repr_html_(self) -> str:
        query = {"query": self["query"]} if "query" in self else {}
        each = [
            Explanation(
                own, **query, label=name if "labels" in self else f"{name}: {own['label']}"
            )._repr_html_()
            for name, own in self._each().items()
        ]
        return "\n".join(each) or paragraph("<bdi><b>no label</b></bdi>", html.escape(self["text"]))


class JointPrediction(NamedTuple):
    record: Record
    targets: Mapping[str, Prediction]  # for multi-label data, of the labels that are present
    presence: np.ndarray | None = None  # for multi-label data, the [A] probabilities of all labels

    @property
    def labels(self) -> list[str] | dict[str, str]:
        if self.presence is not None:
            return sorted(self.targets)
        return {name: own.label for name, own in self.targets.items()}

    def explanation(self) -> JointExplanation:
        record, query = self.record, self.record.example.query
        found = JointExplanation(
            {} if query is None else {"query": query}, text=record.text, tokens=[*record.tokens]
        )
        if self.presence is not None:
            found["labels"] = self.labels
        found["targets"] = {
            name: Explanation({key: value for key, value in own.explanation().items() if key not in _SHARED})
            for name, own in self.targets.items()
        }
        return found


Result = Prediction | JointPrediction


def targets_of(result: Result) -> Mapping[str, Prediction]:
    """A run of one label has the one target ""."""
    return result.targets if isinstance(result, JointPrediction) else {"": result}
