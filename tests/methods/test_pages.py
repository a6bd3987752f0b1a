"""WORKSPACE.md's example runs, and the figures of docs/methods.md are the code's."""

import json
import re
from pathlib import Path

import pytest

import agr_jax
from agr_jax.methods import METHODS
from experiments.paper.counts import parameter_counts

ROOT = Path(__file__).parents[2]


def table(heading):
    """The cells of each method's row, in the section of that name."""
    page = (ROOT / "docs" / "methods.md").read_text(encoding="utf-8")
    section = page.split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.MULTILINE)
    return {name: cells.split(" | ") for name, cells in rows}


@pytest.mark.slow
def test_a_method_defined_outside_the_package_trains_and_loads(tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "WORKSPACE.md").read_text("utf-8"), re.DOTALL)
    assert len(example.splitlines()) < 50
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})

    last = json.loads(Path("runs/leftover/metrics.jsonl").read_text().splitlines()[-1])
    assert {"adversary_loss", "leak_loss"} <= last.keys() and last["dev_accuracy"] > 0.8
    texts = ["the head is murky and very dull ."]
    assert agr_jax.load("runs/leftover", method=names["leftover"]).explain(texts) == names["model"].explain(
        texts
    )
    with pytest.raises(agr_jax.AgrError, match="method="):
        agr_jax.load("runs/leftover")


def test_rnp_parameters_by_hand():
    encoder = 2 * (3 * 100 * 100 + 3 * 100 * 100 + 4 * 100) + 2 * 200
    expected = {"generator": encoder, "selector": 201, "encoder": encoder, "head": 402}
    assert parameter_counts(METHODS["rnp"]) == expected


def test_the_page_has_each_methods_parameter_count():
    counts = {name: f"{sum(parameter_counts(method).values()):,}" for name, method in METHODS.items()}
    assert {name: cells[-1] for name, cells in table("The methods").items()} == counts


def test_the_page_has_each_rivals_defaults():
    rivals = {name: method for name, method in METHODS.items() if name != "agr"}
    budgets = {name: f"{method.token_budget / 1e6:.1f}M" for name, method in rivals.items()}
    assert {name: cells[0] for name, cells in table("Settings").items()} == budgets
