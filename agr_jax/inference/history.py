"""How a model was trained, for its scores and its report to tell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agr_jax.core.facts import DataFacts
from agr_jax.core.settings.groups import DEFAULT_METHOD, FileSettings
from agr_jax.inference.protocol import Scorer

_HELD_OUT = {
    "dev_accuracy": "Accuracy",
    "dev_baseline_accuracy": "… {baseline}",
    "dev_commonest_accuracy": "… the commonest class",
    "dev_balanced_accuracy": "Balanced accuracy",
    "dev_label_f1": "Label F1",
    "dev_calibration_error": "Calibration error",
}


def baseline_name(method: str) -> str:
    """What `baseline_accuracy` is of. The default model stores no TF-IDF, which would list its words."""
    return "its n-grams alone" if method == DEFAULT_METHOD else "TF-IDF"


@dataclass(frozen=True, eq=False)
class History:
    path: Path  # the run folder that it came from, which may no longer exist
    config: Any  # the run's Config
    facts: DataFacts
    step: int
    lines: Sequence[Mapping[str, Any]]  # of metrics.jsonl
    neglected: Mapping[str, Sequence[Any]]  # by target: `shortfalls.neglected` of the dev texts
    recorded: Mapping[str, Mapping[str, Any]]  # `confusions.to_record` of the "held_out" and "test" texts
    files: FileSettings  # where its test set is, and how later files are read
    # This returns the scorers to compare with: `judge`, `baseline`, and for pairs `query_baseline`.
    references: Callable[[], Mapping[str, Scorer]]

    @property
    def finished(self) -> bool:
        return bool(self.step >= (self.config.steps or 0))

    @property
    def from_lists(self) -> bool:
        return not (self.config.dataset or self.config.train_file)

    @property
    def baseline_name(self) -> str:
        return baseline_name(self.config.method)

    @property
    def last_scores(self) -> Mapping[str, Any]:
        """The last line that training logged with scores on held-out texts. It is empty if there is none."""
        lines = (line for line in self.lines if "dev_accuracy" in line and line["step"] <= self.step)
        return [{}, *lines][-1]

    def held_out(self, target: str | None) -> dict[str, dict[str, float]]:
        """The last scores that training logged: of one target, or a row for each and one for all."""
        if not (last := self.last_scores):
            return {}
        each = last.get("targets", {})
        rows = {**each, "(mean)": last}
        if target is not None:
            rows = {"All classes": {**last, **each.get(target, {})}}
        titles = {key: title.format(baseline=self.baseline_name) for key, title in _HELD_OUT.items()}
        return {name: {titles[key]: own[key] for key in titles if key in own} for name, own in rows.items()}
