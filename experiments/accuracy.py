"""Trains AGR at its defaults on each corpus, brought as a user's own file, and records the scores.

The same command resumes. It needs the corpora and the vectors under AGR_DATA_DIR.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from absl import app, flags

from agr_jax.data.spec import data_folder
from agr_jax.training import runtime
from experiments import accuracy_tables
from experiments.accuracy_tables import FOLDER, SETUPS
from experiments.commands import peak_bytes
from experiments.jobs import run_all, usable_cores, write_result
from experiments.samples import write_files

_SETUPS = flags.DEFINE_list("setups", [*SETUPS], "Which to run.")
_SEEDS = flags.DEFINE_list("seeds", [], "In place of each set-up's own.")
_WORKDIR = flags.DEFINE_string(
    "workdir", "runs/accuracy", "Gets the files, and a folder and a log for each run."
)
_PIN = flags.DEFINE_bool("pin", True, "A run on each CPU core. Else one at a time, on all of them.")

_OF_EACH_TARGET = ("examples", "label_f1", "baseline_label_f1", "sparsity", "f1", "f1_low", "f1_high")


@dataclass(frozen=True)
class Run:
    setup: str
    seed: int
    workdir: Path

    @property
    def name(self) -> str:
        return f"{self.setup}-{self.seed}"

    def run(self, core: int | None) -> bool:
        folder, agr = self.workdir / self.name, [sys.executable, "-m", "agr_jax"]
        given = SETUPS[self.setup].flags.split()
        asked = [flag.format(data=data_folder(), made=self.workdir) for flag in given]
        with folder.with_suffix(".log").open("ab") as log:

            def command(*arguments: str) -> list[str]:
                pin = [] if core is None else ["taskset", "--cpu-list", str(core)]
                return [*pin, *agr, *arguments, f"--workdir={folder}"]

            resumed, start = folder.exists(), time.time()
            training = subprocess.Popen(
                command("train", "--method=agr", f"--seed={self.seed}", *asked), stderr=log
            )
            _, status, usage = os.wait4(training.pid, 0)
            if status:
                return False
            cost = {"seconds": round(time.time() - start), "peak": peak_bytes(usage)}
            scoring = command("evaluate", *SETUPS[self.setup].scoring.split())
            scored = subprocess.run(scoring, stdout=subprocess.PIPE, stderr=log)
        if not scored.returncode:
            evaluation = json.loads(scored.stdout)
            if len(evaluation.get("classes", ())) > 3:
                del evaluation["classes"], evaluation["confusions"]
            for name, own in evaluation.get("targets", {}).items():
                evaluation["targets"][name] = {key: own[key] for key in _OF_EACH_TARGET if key in own}
            cores = len(runtime.cores()) if core is None else 1
            result = {
                "flags": given,
                **(dict.fromkeys(cost) if resumed else cost),
                "cores": cores,
                "evaluation": evaluation,
            }
            write_result(FOLDER / f"{self.name}.json", result)
        return not scored.returncode


def main(unused: list[str]) -> None:
    if unknown := {*_SETUPS.value} - SETUPS.keys():
        sys.exit(f"Unknown set-up: {', '.join(sorted(unknown))}. Choose from: {', '.join(SETUPS)}.")
    workdir = Path(_WORKDIR.value).absolute()
    os.makedirs(workdir, exist_ok=True)
    write_files(workdir)
    runs = [
        Run(name, int(seed), workdir) for name in _SETUPS.value for seed in _SEEDS.value or SETUPS[name].seeds
    ]
    waiting = [run for run in runs if not (FOLDER / f"{run.name}.json").exists()]
    # Seed by seed, since the later ones find their judge trained.
    if failures := run_all(sorted(waiting, key=lambda run: run.seed), usable_cores(_PIN.value)):
        sys.exit("Failed; see " + ", ".join(f"{workdir / run.name}.log" for run in failures))
    print(accuracy_tables.accuracy())


if __name__ == "__main__":
    app.run(main)
