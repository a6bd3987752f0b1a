"""The result files: a small JSON file for each case and seed."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agr_jax.core.cache import atomic_write
from experiments.common import hardware

RESULTS = Path(__file__).parents[1] / "results"

Figures = dict[str, Any]
Runs = Sequence[Mapping[str, Any]]  # the figures of each seed


def read_figures(path: Path) -> Figures:
    figures: Figures = json.loads(path.read_text())
    return figures


def write_figures(path: Path, result: Mapping[str, Any]) -> None:
    """A line for each field, and five digits for each number."""
    rounded = json.loads(json.dumps(result), parse_float=lambda text: float(f"{float(text):.5g}"))
    fields = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in rounded.items())
    with atomic_write(path) as file:
        file.write(f"{{\n{fields}\n}}\n".encode())


class Results(NamedTuple):
    """The folder of one experiment's result files."""

    folder: Path

    @classmethod
    def of(cls, experiment: str) -> "Results":
        """Those that the docs show."""
        return cls(RESULTS.joinpath(*experiment.split(".")))

    def file(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def has(self, name: str) -> bool:
        return self.file(name).exists()

    def one(self, name: str) -> Figures:
        return read_figures(self.file(name))

    def get(self, name: str) -> Figures:
        """It is empty if the case has not been measured."""
        return self.one(name) if self.has(name) else {}

    def without_hardware(self, name: str) -> Figures:
        """For a table that shows every field."""
        left_out = hardware.described()
        return {key: value for key, value in self.one(name).items() if key not in left_out}

    def runs(self, case: str) -> list[Figures]:
        """The seeds that have been measured. `case` may be a pattern."""
        return [read_figures(path) for path in sorted(self.folder.glob(f"{case}-[0-9]*.json"))]
