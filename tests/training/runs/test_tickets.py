"""The everyday case, with no optional flag: a synthetic export of 2,000 tickets in 8 unbalanced classes."""

import csv
import io
import json

import pytest

from tests.training.runs import helpers as runs
from tests.training.runs.tickets import CLASSES, write_tickets


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--method=agr"]], ids=["default", "players"])
def test_train_evaluate_and_explain_with_no_other_flag(agr, tmp_path, flags):
    write_tickets(tmp_path / "tickets.csv", 2000, seed=0)
    new = write_tickets(tmp_path / "new.csv", 300, seed=1)
    workdir = f"--workdir={tmp_path / 'run'}"

    trained = agr("train", workdir, f"--train_file={tmp_path / 'tickets.csv'}", *flags)
    assert trained.code == 0, trained.err
    settings = runs.settings(tmp_path / "run")
    assert settings["steps"] <= 1000 if flags else settings["method"] == "agent"

    scores = json.loads(agr("evaluate", workdir).out)
    assert scores["classes"].keys() == CLASSES.keys() and not scores["degenerate"]
    assert all(min(each["f1"], each["full_text_f1"]) > 0.8 for each in scores["classes"].values()), scores

    explained = agr("explain", workdir, f"--input_file={tmp_path / 'new.csv'}", "--format=csv")
    header, *rows = csv.reader(io.StringIO(explained.out.removeprefix("\ufeff")))
    assert header[:3] == list(new[0]) and [row[:3] for row in rows] == [list(row.values()) for row in new]
    labels, probabilities, reasons = zip(*(row[3:6] for row in rows), strict=True)
    right = [label == row["Category"] for label, row in zip(labels, new, strict=True)]
    assert sum(right) > 0.95 * len(new)
    assert sum(map(float, probabilities)) / len(new) == pytest.approx(sum(right) / len(new), abs=0.1)
    cues = [set(CLASSES[row["Category"]][1].replace("|", " ").split()) for row in new]
    telling = [bool(cue & set(why.replace(".", " ").split())) for cue, why in zip(cues, reasons, strict=True)]
    assert sum(telling) > 0.9 * len(new)
