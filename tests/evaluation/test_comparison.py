import json
import shutil

import numpy as np
import pytest
from scipy import stats

from agr_jax.cli.compare import as_latex
from agr_jax.evaluation import bootstrap


def accuracy(right):
    return [np.stack([right, np.ones(len(right)), np.ones(len(right))], axis=-1)[:, None]]


def test_it_agrees_with_a_paired_t_test():
    random = np.random.default_rng(0)
    first = random.random(2000) < 0.5
    second = np.where(random.random(2000) < 0.1, random.random(2000) < 0.6, first)
    found, theirs = (
        bootstrap.paired_test([accuracy(first)], [accuracy(second)]),
        stats.ttest_rel(1.0 * second, 1.0 * first),
    )
    assert found.difference == pytest.approx(second.mean() - first.mean())
    assert (found.low, found.high) == pytest.approx(theirs.confidence_interval(), abs=0.0015)
    assert found.p == pytest.approx(theirs.pvalue, abs=0.03)
    assert found.high - found.low < 0.4 * np.ptp(
        stats.ttest_ind(1.0 * second, 1.0 * first).confidence_interval()
    )


def test_one_lucky_seed_is_no_lead():
    usual, lucky = (accuracy(np.arange(1000) < count) for count in (500, 800))
    assert bootstrap.paired_test([usual], [lucky]).p < 0.002
    assert bootstrap.paired_test([usual] * 3, [usual, usual, lucky]).p > 0.3
    assert bootstrap.paired_test([usual], [usual]) == (0, 0, 0, 1)


@pytest.mark.parametrize("run", ["demo_run", "columns_run", "tags_run"])
def test_the_figures_are_those_of_evaluate(agr, request, run):
    folder = request.getfixturevalue(run)
    scores = json.loads(agr("evaluate", f"--workdir={folder}").out)
    (entry,) = json.loads(agr("compare", folder, "--format=json").out)["entries"]
    found = {name: each["mean"] for name, each in entry.items() if isinstance(each, dict)}
    assert found == pytest.approx(
        {name: scores[name] for name in ("accuracy", "label_f1", "sparsity", "f1") if name in scores}
    )


def test_a_sweep_beside_runs(agr, demo_run, ticket_run, tmp_path):
    for seed in (0, 1):
        member = shutil.copytree(demo_run, tmp_path / f"grid/sparsity=0.05,seed={seed}")
        config = json.loads((member / "config.json").read_text())
        (member / "config.json").write_text(json.dumps(config | {"sparsity": 0.05, "seed": seed}))
    finished = agr("compare", demo_run, tmp_path / "grid", ticket_run, "--format=json")
    found = json.loads(finished.out)
    assert [each["name"] for each in found["entries"]] == [
        str(demo_run),
        "grid: agr sparsity=0.05",
        str(ticket_run),
    ]
    assert found["entries"][1]["seeds"] == [0, 1]
    (f1,) = (each for each in found["differences"] if each["score"] == "f1")
    assert f1["high"] < -0.2 and f1["p"] < 0.002
    assert "have other test rows" in finished.err
    latex = as_latex(found).splitlines()
    assert latex[6].endswith(r"$\pm$ 0.0$^\dagger$ \\") and "dagger" not in latex[5]
    assert "Token F1" in agr("compare", tmp_path / "grid").out
    assert "neither a run folder nor a sweep's" in agr("compare", demo_run, tmp_path / "nothing").err


def test_a_name_stays_text_in_latex():
    entry = {"name": r"[a]_b & \input{c} 5%", "seeds": [0]}
    assert r"{[}a]\_b \& \textbackslash{}input\{c\} 5\% & 1 \\" in as_latex(
        {"entries": [entry], "differences": []}
    )
