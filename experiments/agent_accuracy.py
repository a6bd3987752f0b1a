"""Fits the default on each corpus, brought as a user's own file, and records its scores, time and memory.

Runs go one at a time, so run it alone. The same command resumes. It needs the corpora under AGR_DATA_DIR.
"""

import csv
import json
import shutil
import sys
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from agr_jax.core.documents import Document
from agr_jax.core.facts import labels_of
from agr_jax.data.corpus import load_corpus
from agr_jax.data.spec import DataSpec, data_folder
from agr_jax.evaluation import label_scores, scores, test_sets
from agr_jax.inference.explainer import Explainer
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import read_snapshot
from agr_jax.training import runtime
from experiments import agent_tables
from experiments.agent_tables import FOLDER, SETUPS, Setup
from experiments.commands import finished, processor
from experiments.jobs import write_result
from experiments.samples import write_fever, write_files

_SETUPS = flags.DEFINE_list("setups", [*SETUPS], "Which to run.")
_SEEDS = flags.DEFINE_list("seeds", [], "In place of each set-up's own.")
_WORKDIR = flags.DEFINE_string("workdir", "runs/agent", "Gets the files, and a folder for each run.")
_SCORED = flags.DEFINE_bool("scored", True, "Else it only fits, for a later call to score.")
_TIMED = flags.DEFINE_bool("timed", True, "Else no time is recorded, and the machine may do other work.")

_REVIEWS, _REVIEWS_SCORED = 400_000, 2000


def _write_more(folder: Path, setup: Setup) -> None:
    """The 400,000 reviews are `beer_small`'s for Appearance, repeated. They are scored on its dev reviews."""
    if "fever" in setup.train and not (folder / "fever").exists():
        write_fever(folder)
    if "reviews" in setup.train and not (folder / "reviews_test.csv").exists():
        beer = load_corpus(DataSpec("beer_small").resolved())
        for name, rows in (
            ("reviews", islice(cycle(beer.train), _REVIEWS)),
            ("reviews_test", beer.dev[:_REVIEWS_SCORED]),
        ):
            with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("text", "label"), *((row.text, row.label) for row in rows)])


def _cost(setup: Setup, seed: int, folder: Path) -> dict[str, Any]:
    """Of a new process with an empty compilation cache. The pretrained model is downloaded already."""
    record = folder.with_suffix(".json")
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        given = f"--train_file={setup.train} --test_file={setup.test} --seed={seed} {setup.flags}".split()
        asked = [flag.format(data=data_folder(), made=folder.parent) for flag in given]
        with tempfile.TemporaryDirectory() as cache:
            ended = finished(Path.cwd(), Path(cache), "-m", "agr_jax", "train", f"--workdir={folder}", *asked)
        timing = {
            "seconds": ended.seconds,
            "cores": len(runtime.cores()),
            "processor": processor(),
        }
        write_result(record, {"flags": given, "peak": ended.peak} | (timing if _TIMED.value else {}))
    return json.loads(record.read_text())  # type: ignore[no-any-return]


def _of_labels(explainer: Explainer, examples: list[Document]) -> dict[str, Any]:
    """As `evaluate` has them, with no search for rationales."""
    nowhere = np.zeros((len(examples), len(explainer.targets)), bool)
    plain = replace(explainer, only_target=0)
    results = [*plain.stream(lambda: examples, nowhere if explainer.decoder.reads_whole else None)]
    labels, key = labels_of(examples, explainer.targets), "label_f1" if explainer.multi_label else "accuracy"
    choices, probabilities = (
        np.array([getattr(each, name) for each in results]) for name in ("choices", "probabilities")
    )
    every = range(labels.shape[1])
    return {
        "examples": len(examples),
        "score": np.mean(
            [label_scores.scores(choices[:, a], labels[:, a], explainer.multi_label)[key] for a in every]
        ),
        "calibration_error": np.mean(
            [label_scores.calibration_error(probabilities[:, a], labels[:, a]) for a in every]
        ),
        "coverage": np.mean([not each.abstains for each in results]),
    }


def _of_rationales(explainer: Explainer, examples: list[Document]) -> dict[str, Any]:
    results = scores.read(explainer, examples)
    found, each = scores.summary(explainer, results), [result.of(0) for result in results]
    same = {
        f"same_{name}": np.mean([getattr(own.findings, name).argmax() == own.choice for own in each])
        for name in ("alone", "without")
    }
    kept = ("examples", "sparsity", "spans_per_text", "f1", "mask_probe", "length_probe")
    by_class = {
        f"f1_{name}": own["rationale_f1"] for name, own in found["classes"].items() if "rationale_f1" in own
    }
    misleads = [
        (x.findings.evidence[x.mask] < -0.05 * x.findings.evidence.max(initial=0)).any()
        for x in each
        if x.findings
    ]
    shares = {"no_evidence": found["no_evidence"] / len(each), "against_shown": np.mean(misleads)}
    return {key: found[key] for key in kept if key in found} | by_class | same | shares


def main(unused: list[str]) -> None:
    if unknown := {*_SETUPS.value} - SETUPS.keys():
        sys.exit(f"Unknown set-up: {', '.join(sorted(unknown))}. Choose from: {', '.join(SETUPS)}.")
    workdir = Path(_WORKDIR.value).absolute()
    workdir.mkdir(parents=True, exist_ok=True)
    write_files(workdir)
    runtime.configure()
    for name, setup in ((name, SETUPS[name]) for name in _SETUPS.value):
        for seed in map(int, _SEEDS.value or setup.seeds):
            folder, file = workdir / f"{name}-{seed}", FOLDER / f"{name}-{seed}.json"
            if file.exists():
                continue
            _write_more(workdir, setup)
            found = _cost(setup, seed, folder)
            if _SCORED.value:
                snapshot = read_snapshot(RunFolder(folder))
                explainer = snapshot.explainer(None)
                examples = test_sets.load_examples(explainer)
                found |= {"tuned": not explainer.has_players and snapshot.notes["step"] > 0}
                found |= _of_labels(explainer, examples)
                if setup.explained and not seed:
                    found["rationales"] = _of_rationales(explainer, examples[: setup.explained])
                write_result(file, found)
            print(folder.name, found, file=sys.stderr)
    print(agent_tables.accuracy())


if __name__ == "__main__":
    app.run(main)
