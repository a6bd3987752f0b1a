"""One run of an experiment: how it is trained and scored, and the small file that records it."""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from experiments import paper

RESULTS = Path(__file__).parent / "results"

# Made to degenerate, for the study of the check. skewed.py has the methods.
DEGENERATE: Mapping[str, Mapping[str, Any]] = {
    "skewed_generator": {"method": "skewed_generator", "steps": 200},
    "skewed_predictor": {"method": "skewed_predictor", "steps": 200},
    "sharp_logits": {"method": "sharp_logits", "steps": 200},
    "heavy_omega": {"method": "rnp", "steps": 200, "lambda_sparsity": 10.0, "lambda_continuity": 5.7},
}

# A variant that is not named here is a method at its defaults.
VARIANTS: Mapping[str, Mapping[str, Any]] = {
    "without_causal": {"ablation": "causal"},
    "without_embedding": {"ablation": "embedding"},
    "without_both": {"ablation": "both"},
    "fr_same_time": {"method": "fr", "steps": 2000},
    "random_spans": {"policy": "random"},
    "no_guidance": {"guidance": False},
    # About the tokens that the default reads, in place of 100 epochs.
    "paper_undertrained": {"preset": "paper", "steps": 250},
    **DEGENERATE,
}


@dataclass(frozen=True)
class Job:
    aspect: str
    variant: str
    seed: int = 0
    beer: str = "beer_small"
    vectors: str = ""
    workdir: str = "runs/experiments"
    results: str = str(RESULTS)
    changes: Mapping[str, Any] = field(default_factory=dict)  # settings that win over the variant's

    @property
    def dataset(self) -> str:
        return self.beer if paper.TASKS[self.aspect].corpus == "beer" else "hotel"

    @property
    def name(self) -> str:
        return f"{self.dataset}/{self.aspect}/{self.variant}-{self.seed}"

    @property
    def folder(self) -> Path:
        return Path(self.workdir, self.name)

    @property
    def result_file(self) -> Path:
        return Path(self.results, f"{self.name}.json")

    @property
    def settings(self) -> dict[str, Any]:
        task = {"dataset": self.dataset, "aspect": self.aspect, "sparsity": paper.TASKS[self.aspect].sparsity}
        variant = VARIANTS.get(self.variant, {"method": self.variant})
        return {**task, "seed": self.seed, "vectors": self.vectors, **variant, **self.changes}

    def run(self, core: int | None) -> bool:
        """Trains and scores in a process of its own. Its log goes beside the run folder."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "experiments.record", json.dumps(asdict(self)), json.dumps(core)]
        with self.folder.with_suffix(".log").open("ab") as log:
            return subprocess.run(command, stdout=log, stderr=log).returncode == 0
