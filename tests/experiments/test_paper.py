import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from agr_jax import Config, methods
from agr_jax.training.for_data import completed
from experiments.common import tallies
from experiments.common.experiment import ROOT, Job
from experiments.common.results import Results
from experiments.paper import cells, failures, plans, sharp_logits, summaries
from experiments.paper.variants import BY_TOKEN, VARIANTS


def settings(task, variant):
    return plans.settings_of(Job.of(f"{plans.dataset_of(task)}/{task}/{variant}", 0, Path(), {}))


def test_the_readme_repeats_the_headline_figures():
    readme = (ROOT / "README.md").read_text("utf-8")
    headline = summaries.IN_FULL["headline"](cells.PaperRuns(Results.of("paper.runs")))
    rows = [line.split(" | ") for line in headline.splitlines()]
    figures = [row[6] for row in rows if row[1:2] == ["agr"]]
    assert figures
    assert [figure for figure in figures if figure not in readme] == []


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_names_real_settings(variant):
    """And they make it another run than the plain one of its method."""
    task = "service_sentences" if variant in BY_TOKEN else "palate"
    config = Config(**settings(task, variant))
    method = (methods.METHODS | sharp_logits.METHODS)[config.method]
    plain = Config(**settings(task, "agr") | {"method": method.name})
    assert config.for_method(method) != plain.for_method(method)


def test_the_last_addition_differs_from_the_default_in_omega_alone():
    last, default = (
        completed(Config(**settings("palate", name)), methods.find("agr"), np.full(30_000, 143)).as_dict()
        for name in ("plus_disturbance", "agr")
    )
    differing = {name for name in default if last[name] != default[name]} - {"preset", "balanced_epochs"}
    assert differing == {"omega", "lambda_sparsity", "lambda_continuity"}


def test_a_difference_is_tested_on_the_recorded_counts():
    def runs(right):
        return [{"tally": tallies.packed([np.tile([right, 400, 400], (50, 1, 1))])}]

    assert cells.difference(runs(300), runs(200)) == "−25.0 (p < 0.001)"


def test_a_summary_stars_a_difference_from_agr_and_quotes_the_paper():
    def runs(right):
        tally = tallies.packed([np.tile([right, 400, 400], (50, 1, 1))])
        return [{"tally": tally, "evaluation": {"f1": right / 400}}]

    assert cells.f1_cell(runs(200), runs(300), 42.0) == r"50.0\* (42.0)"
    assert cells.f1_cell(runs(300), runs(300), None) == "75.0"


def test_a_table_gives_the_mean_and_the_sample_deviation():
    runs = [{"evaluation": {"f1": f1}} for f1 in (0.5, 0.6, 0.7)]
    assert cells.figure(runs, "evaluation", "f1") == "60.0 ± 10.0"


def test_the_checks_counts_keep_apart_the_runs_that_set_its_limits():
    def run(variant, f1, decisiveness):
        signs = {"judge_rationale": 0.9, "judge_random": 0.6, "decisiveness": decisiveness}
        signs |= dict.fromkeys(["position_accuracy", "empty_share", "full_share"], 0)
        scores = {"f1": f1, "f1_first_k": 0.5, "f1_random": 0.2, "f1_ceiling": 0.9, "degeneration": signs}
        return {"task": "aroma", "variant": variant, "evaluation": scores, "settings": {"sparsity": 0.2}}

    runs = [run("high_rate", 0.4, 0), run("heavy_omega", 0.4, 0.5), run("agr", 0.8, 0.5)]
    assert failures.flag_counts(runs).splitlines()[2:] == [
        "| Unseen, failed | 2 | 1 | 0 |",
        "| Unseen, the others | 0 | 0 | 0 |",
        "| Used to set the limits, failed | 0 | 0 | 0 |",
        "| Used to set the limits, the others | 1 | 0 | 0 |",
    ]


@pytest.mark.slow
def test_a_table_is_made_resumed_and_never_mixed_with_another(tmp_path):
    if not Path(os.environ.get("AGR_DATA_DIR", "unset"), "hotel").exists():
        pytest.skip("AGR_DATA_DIR does not hold the Hotel files, which may not be redistributed")

    def reproduce(steps):
        changes = {"steps": steps, "warm_start": False, "agent_steps": 2, "hidden_size": 4, "max_length": 16}
        flags = ["--table=3", "--aspects=cleanliness", "--variants=rnp", f"--settings={json.dumps(changes)}"]
        folders = [f"--workdir={tmp_path / 'runs'}", f"--results={tmp_path / 'results'}"]
        command = [sys.executable, "-m", "experiments.reproduce", *flags, *folders]
        return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)

    first, again, other = reproduce(2), reproduce(2), reproduce(3)
    assert "| Cleanliness | rnp | 1 |" in first.stdout, first.stderr
    assert "Measuring" in first.stderr
    assert (again.stdout, "Measuring" in again.stderr) == (first.stdout, False)
    assert "another --steps" in other.stderr
