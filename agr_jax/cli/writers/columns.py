"""The columns that a model's answers add to a table."""

from collections.abc import Mapping

import numpy as np

from agr_jax.core.documents import NO, YES
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.results import Result, TargetResult

# The columns come in groups of fields. With several label columns, a group is repeated for each.
_VERDICTS = [("label", "probability", "runner_up"), ("abstain",)]
_RATIONALES = [("label", "probability", "reasons")]
_EVIDENCE = [*_RATIONALES, ("reasons_against", "runner_up"), ("abstain",), ("no_evidence",)]
_PLURALS = {"label": "predicted_labels", "probability": "probabilities"}  # for multi-label data


def _reasons(own: TargetResult, mask: np.ndarray | None = None) -> str:
    return " | ".join(" ".join(own.document.text[start:end].split()) for start, end in own.places(mask))


def _cell(field: str, own: TargetResult) -> str | float | None:
    match field:
        case "reasons":
            return _reasons(own)
        case "reasons_against":
            return own.findings and _reasons(own, own.findings.against)
        case "runner_up":
            return (own.runner_up or [""])[0]
        case "no_evidence":
            return YES if own.no_evidence else NO
    return own.label if field == "label" else own.probability


class AnswerColumns:
    """`types` has each column's name with its type in Parquet, and `cells` fills them."""

    def __init__(self, explainer: Explainer, explains: bool) -> None:
        self._explainer = explainer
        self._lists_labels = explainer.multi_label and explainer.only_target is None
        has_columns = explainer.only_target is None and not explainer.multi_label
        self._fields: list[tuple[str, str]] = []  # for each column, its target and its field
        for group in _VERDICTS if not explains else _EVIDENCE if explainer.reads_whole else _RATIONALES:
            fields = [field for field in group if not (self._lists_labels and field == "runner_up")]
            for target in explainer.target_names if has_columns and "abstain" not in group else [""]:
                self._fields += [(target, field) for field in fields]
        self.types = dict(self._column(*each) for each in self._fields)

    def _column(self, target: str, field: str) -> tuple[str, str]:
        if self._lists_labels:
            return _PLURALS.get(field, field), "string"
        if field == "label":
            return f"predicted_{target or field}", "string"
        return f"{target}_{field}" if target else field, "double" if field == "probability" else "string"

    def _of_labels(self, field: str, present: Mapping[str, TargetResult]) -> str | None:
        """For multi-label data, one cell tells of all the labels that are present."""
        if field in ("label", "no_evidence"):
            return "; ".join(name for name, own in present.items() if field == "label" or own.no_evidence)
        cells = {name: _cell(field, own) for name, own in present.items()}
        if field == "probability":
            return "; ".join(map(str, cells.values())) if self._explainer.has_probabilities else None
        return "\n".join(f"{name}: {cell}" for name, cell in cells.items() if cell or field == "reasons")

    def cells(self, result: Result) -> list[str | float | None]:
        shown, cells = result.shown(), list[str | float | None]()
        for target, field in self._fields:
            if field == "abstain":
                cells.append(YES if result.abstains else NO)
            elif self._lists_labels:
                cells.append(self._of_labels(field, shown))
            else:
                cells.append(_cell(field, shown[target]))
        return cells
