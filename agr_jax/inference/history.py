"""How a model was trained, for its scores and its report to tell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agr_jax.core.facts import DataFacts
from agr_jax.inference.protocol import Scorer
from agr_jax.settings.groups import FileSettings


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
