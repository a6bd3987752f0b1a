"""Each class's scores and the confusions, from `evaluate` to the terminal and the model card."""

import json
import shutil

import numpy as np
import pytest
from sklearn import metrics as sk

import agr_jax
from agr_jax.api.model import Rationalizer
from agr_jax.cli.evaluate import score_table
from agr_jax.core.facts import Target
from tests.inference.stand_ins import naming, tagging
from tests.training.runs.several import written
from tests.web.report.test_pages import words


def assert_as_sklearn(classes, *given, **options):
    theirs = sk.precision_recall_fscore_support(*given, zero_division=np.nan, **options)
    for key, values in zip(("precision", "recall", "examples"), (*theirs[:2], theirs[3]), strict=True):
        assert [each[key] for each in classes.values()] == pytest.approx(
            [None if np.isnan(value) else value for value in values]
        )


def pairs(scores):
    return [(each["label"], each["predicted"], each["count"]) for each in scores["confusions"]]


def test_they_are_scikit_learn_s():
    """Class 0 is never predicted, 4 never occurs, and 5 does neither."""
    random = np.random.default_rng(0)
    given, chosen = random.integers(0, 4, 90), random.integers(1, 5, 90)
    model = Rationalizer(naming(Target("", [*"012345"])))
    found = model.evaluate([f"c{n}" for n in (*chosen, 1)], [*given.tolist(), None])
    assert_as_sklearn(found["classes"], given, chosen, labels=range(6))
    matrix, counts = sk.confusion_matrix(given, chosen), [count for *_, count in pairs(found)]
    wrong = {(str(a), str(b), n) for (a, b), n in np.ndenumerate(matrix) if n and a != b}
    assert {*pairs(found)} == wrong and counts == sorted(counts, reverse=True)
    commonest = np.bincount(given).argmax()
    assert found["commonest_class"] == str(commonest)
    assert found["commonest_accuracy"] == sk.accuracy_score(given, [commonest] * 90)
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_multi_label_data_pairs_the_missed_label_with_the_added_one():
    model = Rationalizer(tagging(*"abcd"))
    found = model.evaluate(["c1", "c1 c2", "c0", "c0 c2"], [["a"], ["a", "c"], ["a", "b"], ["a"]])
    given = [[1, 0, 0, 0], [1, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]]
    assert_as_sklearn(found["classes"], given, [[0, 1, 0, 0], [0, 1, 1, 0], [1, 0, 0, 0], [1, 0, 1, 0]])
    assert pairs(found) == [("a", "b", 2), (None, "c", 1), ("b", None, 1)]
    assert "(no label) c 1" in " ".join(score_table(found | {"method": ""}, "test").split())


def test_each_column_has_its_own_on_the_rows_that_have_its_label():
    model = Rationalizer(naming(Target("size", ["s", "m"]), Target("hue", ["red", "tan"])))
    found = model.evaluate(["c0 c1", "c1 c1"], [{"size": "m", "hue": "tan"}, {"size": "m"}])
    assert [*map(pairs, found["targets"].values())] == [[("m", "s", 1)], []]
    assert found["targets"]["hue"]["classes"]["tan"]["predicted"] == 1
    table = " ".join(score_table(found | {"method": ""}, "test").split())
    assert "Most confused: size" in table and "hue, worst first" in table


def test_a_terminal_gets_every_class_as_it_is_spelled():
    model = Rationalizer(naming(Target("", ["1.10", "\x1b[2Jb", "007"])))
    table = score_table(model.evaluate(["c0", "c1"], ["1.10", "1.10"]), "test")
    rows = [line.split() for line in table.splitlines()]
    assert "\x1b" not in table and "2 test texts" in table
    assert ["always", "the", "commonest", "class", "100.0"] in rows and ["1.10", "\\x1b[2Jb", "1"] in rows
    assert ["1.10", "2", "100.0", "50.0", "66.7"] in rows and ["007", "0", "-", "-", "-"] in rows


@pytest.fixture(scope="module")
def tested(agr, tiny_model, tmp_path_factory):
    """A run on synthetic rows. Three of its test rows have the other class's word."""
    folder, classes = tmp_path_factory.mktemp("tested"), {"<b>|bill": "refund", "login": "password"}
    train = [
        {"text": f"{start} my {word} {end}", "label": label}
        for start in "abcde"
        for end in "vwxyz"
        for label, word in classes.items()
    ]
    test = [{"text": f"{row['text']} quokka", "label": row["label"]} for row in train[:7]]
    test += [{"text": f"{start} my refund wombat", "label": "login"} for start in "abc"]
    files = (
        f"--{x}_file={written(folder / f'{x}.csv', rows)}" for x, rows in (("train", train), ("test", test))
    )
    finished = agr("train", f"--workdir={folder / 'run'}", f"--encoder={tiny_model}", *files)
    assert finished.code == 0, finished.err
    return folder


def test_a_saved_model_keeps_its_test_scores_and_no_text(agr, tested, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert agr_jax.load(tested / "run").evaluate()["accuracy"] == 0.7
    assert agr("export", f"--workdir={tested / 'run'}", "--output=model").code == 0
    card = (tmp_path / "model/README.md").read_text("utf-8")
    assert "on 10 test texts" in card and "| All classes | 70.0 | 60.0 |" in card and "held out" in card
    assert "| 4 | 57.1 | 100.0 |" in card and "| login | \\<b\\>\\|bill | 3 |" in card
    assert agr("report", "--workdir=model").code == 0
    page = words((tmp_path / "report.html").read_text("utf-8"))
    assert "All classes 70.0 60.0" in page and "3 login taken for <b>|bill" in page
    for text in (card, page, (tmp_path / "model/config.json").read_text()):
        assert "wombat" not in text and "quokka" not in text
    agr_jax.load("model").save("again")
    assert (tmp_path / "again/README.md").read_text("utf-8") == card


def test_a_card_without_its_test_file_has_the_held_out_classes(agr, tested, tmp_path):
    config = shutil.copytree(tested / "run", tmp_path / "run") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"test_file": str(tmp_path / "gone.csv")}))
    export = "export", f"--workdir={config.parent}", f"--output={tmp_path / 'model'}"
    finished, card = agr(*export), tmp_path / "model/README.md"
    assert finished.code == 0 and "The model card has no test scores" in finished.err
    assert "test text" not in card.read_text("utf-8") and "on the held-out texts" in card.read_text("utf-8")
    assert "| 100.0 | 100.0 |" in card.read_text("utf-8").partition("## Classes")[2]
    assert agr(*export, f"--test_file={tmp_path / 'gone.csv'}").code == 2
    assert agr(*export, f"--test_file={tested / 'test.csv'}").code == 0
    assert "on 10 test texts" in card.read_text("utf-8")


@pytest.mark.parametrize("run", ["columns_run", "tags_run"])
def test_a_card_of_several_targets_has_the_figures_of_evaluate(agr, request, run, tmp_path):
    run = request.getfixturevalue(run)
    rows = run.parent / ("test.csv" if (run.parent / "test.csv").exists() else "tickets.csv")
    (few := tmp_path / "few.csv").write_text("".join(rows.read_text().splitlines(True)[:40]))
    found = json.loads(agr("evaluate", f"--workdir={run}", f"--test_file={few}").out)
    agr_jax.load(run).save(tmp_path / "model", test_file=few)
    card = (tmp_path / "model/README.md").read_text("utf-8")
    own = found["classes"]["late"] if "classes" in found else found["targets"]["nose"]["classes"]["positive"]
    assert f"| {own['examples']} | {100 * own['precision']:.1f} | {100 * own['recall']:.1f} |" in card
    assert f"| {100 * found['accuracy']:.1f} | {100 * found['commonest_accuracy']:.1f} |" in card
    target = agr_jax.load(run).targets[1]
    agr_jax.load(tmp_path / "model").report(tmp_path / "page.html", target=target)
    accuracy = found["targets"][target]["accuracy"]
    assert f"Label F1 All classes {100 * accuracy:.1f}" in words((tmp_path / "page.html").read_text("utf-8"))
