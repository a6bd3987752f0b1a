import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from agr_jax import Config, methods
from agr_jax.config.for_data import completed
from experiments import pages, sharp_logits, tables, tallies
from experiments.jobs import Job
from experiments.variants import VARIANTS


def test_the_pages_are_what_the_result_files_give():
    shown = set()
    for page in pages.PAGES:
        text = page.read_text("utf-8")
        shown |= {place[2] for place in pages.PLACE.finditer(text)}
        assert pages.refreshed(page) == text, "run python -m experiments.pages"
    runs = tables.Results.read()
    with_rows = {name for name in pages.TABLES.keys() - shown if pages.TABLES[name](runs).count("\n") > 1}
    assert with_rows == {"6", "headline"}  # the sizes are in methods.md, and the others' rows in other tables


def test_the_readme_repeats_the_headline_figures():
    readme = (pages.ROOT / "README.md").read_text("utf-8")
    rows = [line.split(" | ") for line in tables.TABLES["headline"](tables.Results.read()).splitlines()]
    figures = [row[6] for row in rows if row[1:2] == ["agr"]]
    assert figures
    assert [figure for figure in figures if figure not in readme] == []


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_names_real_settings(variant):
    """And they make it another run than the plain one of its method."""
    config = Config(**Job("palate", variant).settings)
    method = (methods.METHODS | sharp_logits.METHODS)[config.method]
    plain = Config(**Job("palate", "agr").settings | {"method": method.name})
    assert config.for_method(method) != plain.for_method(method)


def test_the_last_addition_differs_from_the_default_in_omega_alone():
    last, default = (
        completed(Config(**Job("palate", name).settings), methods.find("agr"), np.full(30_000, 143)).as_dict()
        for name in ("plus_disturbance", "agr")
    )
    differing = {name for name in default if last[name] != default[name]} - {"preset", "balanced_epochs"}
    assert differing == {"omega", "lambda_sparsity", "lambda_continuity"}


def test_a_difference_is_tested_on_the_recorded_counts():
    def runs(right):
        return [{"tally": tallies.packed([np.tile([right, 400, 400], (50, 1, 1))])}]

    assert tables._difference(runs(300), runs(200)) == "−25.0 (p < 0.001)"


def test_a_table_gives_the_mean_and_the_sample_deviation():
    runs = [{"evaluation": {"f1": f1}} for f1 in (0.5, 0.6, 0.7)]
    assert tables._percent(runs, "evaluation", "f1") == "60.0 ± 10.0"


@pytest.mark.slow
def test_a_table_is_made_resumed_and_never_mixed_with_another(tmp_path):
    if not Path(os.environ.get("AGR_DATA_DIR", "unset"), "hotel").exists():
        pytest.skip("AGR_DATA_DIR does not hold the Hotel files, which may not be redistributed")

    def reproduce(steps):
        settings = {"steps": steps, "warm_start": False, "agent_steps": 2, "hidden_size": 4, "max_length": 16}
        flags = ["--table=3", "--aspects=cleanliness", "--variants=rnp", f"--settings={json.dumps(settings)}"]
        folders = [f"--workdir={tmp_path / 'runs'}", f"--results={tmp_path / 'results'}"]
        command = [sys.executable, "-m", "experiments.reproduce", *flags, *folders]
        return subprocess.run(command, capture_output=True, text=True, cwd=pages.ROOT)

    first, again, other = reproduce(2), reproduce(2), reproduce(3)
    assert "| Cleanliness | rnp | 1 |" in first.stdout, first.stderr
    assert (again.stdout, "Training" in again.stderr) == (first.stdout, False)
    assert "another --steps" in other.stderr
