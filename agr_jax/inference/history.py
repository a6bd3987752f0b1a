"""How a model was trained, for its scores and its report to tell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agr_jax.core.facts import DataFacts
from agr_jax.inference.protocol import Scorer
from agr_jax.settings.groups import FileSettings

_HELD_OUT = {
    "dev_accuracy": "Accuracy",
    "dev_baseline_accuracy": "… TF-IDF",
    "dev_balanced_accuracy": "Balanced accuracy",
    "dev_label_f1": "Label F1",
    "dev_calibration_error": "Calibration error",
}


@dataclass(frozen=True, eq=False)
class History:
    path: Path  # of the run folder that it came from, which may have gone
    config: Any  # the run's Config
    facts: DataFacts
    step: int
    lines: Sequence[Mapping[str, Any]]  # of metrics.jsonl
    neglected: Mapping[str, Sequence[Any]]  # by target: `shortfalls.neglected` of the dev texts
    files: FileSettings  # where its test set is, and how later files are read
    # Gives the scorers that it is set beside: `judge`, `baseline`, and for pairs `query_baseline`.
    references: Callable[[], Mapping[str, Scorer]]

    @property
    def finished(self) -> bool:
        return bool(self.step >= (self.config.steps or 0))

    @property
    def from_lists(self) -> bool:
        return not (self.config.dataset or self.config.train_file)

    def held_out(self, target: str | None) -> dict[str, dict[str, float]]:
        """The last scores that training logged: of one target, or a row for each and one for all."""
        lines = (
            line for line in reversed(self.lines) if "dev_accuracy" in line and line["step"] <= self.step
        )
        if (last := next(lines, None)) is None:
            return {}
        each = last.get("targets", {})
        rows = (
            {**each, "(mean)": last} if target is None else {"All classes": {**last, **each.get(target, {})}}
        )
        return {
            name: {title: own[key] for key, title in _HELD_OUT.items() if key in own}
            for name, own in rows.items()
        }
