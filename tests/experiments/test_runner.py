import json
import os

import pytest

from experiments import registry
from experiments.__main__ import main
from experiments.common import hardware
from experiments.common.experiment import ROOT
from experiments.common.results import Results

TOY = """
import os
from experiments.common.experiment import NO_SEEDS, Experiment, Option

def measure(job):
    assert job.case != "broken"
    resumed = job.folder.exists()
    job.folder.mkdir(parents=True, exist_ok=True)
    return {"value": job.options["scale"] * job.seed / 3, "resumed": resumed, "process": os.getpid()}

EXPERIMENT = Experiment(
    {"broken": NO_SEEDS, "a/one": (1, 2), "a/two": (1,), "b": NO_SEEDS},
    measure,
    {"toy": lambda results: f"{len(results.runs('a/one'))} seeds", "b": lambda results: results.one("b")},
    {"scale": Option(1, "")},
    series=lambda job: job.case,
)
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Runs the command on a toy experiment, and gives all its result files."""
    (tmp_path / "toy_experiment.py").write_text(TOY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    monkeypatch.setitem(registry.SUMMARIES, "toy", "A toy.")
    monkeypatch.setattr(registry, "module_of", lambda name: "toy_experiment")
    monkeypatch.setattr(hardware, "has_accelerator", lambda: False)
    folder = tmp_path / "results"

    def run(*arguments):
        main(["toy", f"--results={folder}", f"--workdir={tmp_path / 'runs'}", *arguments])
        return {path.stem: json.loads(path.read_text()) for path in folder.rglob("*.json")}

    return run


def test_cases_are_picked_by_name_recorded_with_the_hardware_and_not_repeated(toy, capsys):
    first = toy("a/*")
    assert first.keys() == {"one-1", "one-2", "two-1"}
    assert first["one-2"]["value"] == 0.66667
    assert first["one-2"].items() >= hardware.described().items()
    assert first["one-1"]["process"] == first["one-2"]["process"] != first["two-1"]["process"]
    assert capsys.readouterr().out == "2 seeds\n\n"
    assert toy("a/one,a/two", "--scale=3") == toy("a/two", "--scale=3", "--norecord") == first


def test_again_measures_the_chosen_seed_anew_from_an_empty_folder(toy):
    first, again = toy("a/one"), toy("a/one", "--seeds=2", "--again", "--scale=3")
    assert again["one-1"] == first["one-1"]
    assert (again["one-2"]["value"], again["one-2"]["resumed"]) == (2, False)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system cannot pin a process")
def test_a_pinned_case_has_one_core_and_a_failure_stops_no_other(toy, tmp_path):
    with pytest.raises(SystemExit, match="Measuring broken failed"):
        toy("broken", "b", "--pin")
    results = Results(tmp_path / "results")
    assert (results.one("b")["cores"], results.has("broken")) == (1, False)


def test_an_unknown_case_is_refused_with_the_known_ones(toy):
    with pytest.raises(SystemExit, match=r"No case matches c\. Choose from: broken, a/one"):
        toy("b", "c")
