"""Whole runs on several label columns, and on multi-label data."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import openpyxl
import pandas
import pytest

import agr_jax
from tests.training.runs import helpers as runs
from tests.training.runs.helpers import SHORT
from tests.training.runs.several import ISSUES, reviews, tickets, written

BOTH = "Hello there. My password fails. Thanks a lot. I was charged twice."
NEITHER = "Hello there. Please have a look. Thanks a lot."
REVIEWS = [row["text"] for row in reviews("test", 12)]
LOGIN = "<b>login</b>"


@pytest.fixture(scope="module")
def columns(columns_run):
    return agr_jax.load(columns_run)


@pytest.fixture(scope="module")
def tags(tags_run):
    return agr_jax.load(tags_run)


@pytest.fixture(scope="module")
def scores(agr, columns_run):
    return json.loads(agr("evaluate", f"--workdir={columns_run}").out)


def test_each_column_finds_its_own_sentence_at_its_own_share(scores):
    look, nose, body = scores["targets"].values()
    assert min(look["f1"], nose["f1"]) > 0.8
    assert min(look["accuracy"], nose["accuracy"]) > 0.9
    assert (look["examples"], nose["labelled"], "f1" in body) == (60, 51, False)
    assert (look["sparsity"], body["sparsity"]) == pytest.approx((0.2, 0.4), abs=0.04)
    assert scores["label_f1"] == pytest.approx(np.mean([each["label_f1"] for each in (look, nose, body)]))


def test_a_target_gives_the_usual_output(agr, columns_run, columns, scores):
    assert (
        json.loads(agr("evaluate", f"--workdir={columns_run}", "--target=Nose").out)
        == scores["targets"]["nose"]
    )
    assert columns.targets == ("look", "nose", "body")
    assert columns.classes["body"] == ("negative", "positive", "skipped")
    joint, alone = columns.explain(REVIEWS), columns.explain(REVIEWS, target="body")
    assert [*joint[0]] == ["text", "tokens", "targets"]
    assert [{"text": each.text, "tokens": each.tokens} | each.targets["body"] for each in joint] == alone
    assert [row["body"] for row in columns.predict(REVIEWS)] == [each.label for each in alone]
    assert {name: each.shape for name, each in columns.predict_proba(REVIEWS).items()} == {
        "look": (12, 2),
        "nose": (12, 2),
        "body": (12, 3),
    }
    assert columns.predict_proba([], [], target="look").shape == (0, 2)
    assert "(mean)" in agr("evaluate", f"--workdir={columns_run}", "--format=text").out


@pytest.mark.parametrize(
    ("run", "target", "texts"), [("columns", "nose", REVIEWS), ("tags", "billing", [BOTH])]
)
def test_a_label_comes_from_its_rationale_alone(request, run, target, texts):
    model = request.getfixturevalue(run)
    found = model.explain(texts)
    masks = [each.targets[target].mask for each in found]
    others = [
        [token if kept else "festival" for token, kept in zip(each.tokens, mask, strict=True)]
        for each, mask in zip(found, masks, strict=True)
    ]
    assert not any(map(all, masks))
    again = model.predict_proba(others, masks, target=target).max(axis=1)
    if run == "tags":  # whose probability is the whole text's
        assert again == pytest.approx(model.predict_proba(texts, masks, target=target)[:, 1], abs=1e-6)
        assert (again > model.thresholds[target]).all()
    else:
        assert again == pytest.approx([each.targets[target].probability for each in found], abs=1e-5)


def test_only_present_labels_are_listed_each_with_its_words(tags):
    both, neither, empty = tags.explain([BOTH, NEITHER, ""])
    assert both.labels == [*both.targets] == [LOGIN, "billing"]
    assert (neither.labels, neither.targets, empty.tokens) == ([], {}, [])
    for name, own in both.targets.items():
        assert all(any(span["text"] in sentence for sentence in ISSUES[name]) for span in own.spans)
        assert own.mask == tags.explain([BOTH], target=name)[0].mask
    assert tags.predict([BOTH, NEITHER]) == [both.labels, []]
    assert (tags.predict_proba([BOTH, NEITHER]) > 0.5).tolist() == [[True, True, False], [False] * 3]
    assert tags.explain([BOTH], sparsity=0.4)[0].labels == both.labels
    assert "<b>login" not in both._repr_html_()


def test_macro_f1_is_the_mean_f1_of_presence(tags):
    rows = list(tickets(40, seed=1))
    texts, given = (
        [row["text"] for row in rows],
        [row["tags"].split("; ") if row["tags"] else [] for row in rows],
    )
    assert tags.predict(texts) == given
    late = sum("late" in each for each in given)
    next(each for each in given if "late" not in each).append("late")
    found = tags.evaluate(texts, given)
    assert found["targets"]["late"]["label_f1"] == pytest.approx(2 * late / (2 * late + 1))
    assert found["label_f1"] == pytest.approx((2 + 2 * late / (2 * late + 1)) / 3)


def test_every_format(agr, columns_run, tags_run, tmp_path):
    def explained(run, text, chosen):
        finished = agr(
            "explain",
            f"--workdir={run}",
            f"--text={text}",
            f"--format={chosen}",
            f"--output={tmp_path / chosen}",
        )
        assert finished.code == 0, finished.err
        return io.BytesIO((tmp_path / chosen).read_bytes())

    record = json.load(explained(columns_run, REVIEWS[0], "jsonl"))
    labels = {name: own["label"] for name, own in record["targets"].items()}
    for read, chosen in (
        (pandas.read_csv, "csv"),
        (pandas.read_parquet, "parquet"),
        (pandas.read_excel, "xlsx"),
    ):
        (row,) = read(explained(columns_run, REVIEWS[0], chosen)).to_dict("records")
        assert {name: row[f"predicted_{name}"] for name in labels} == labels
        assert row["nose_reasons"].startswith(record["targets"]["nose"]["spans"][0]["text"])
    lines = [*map(json.loads, explained(columns_run, REVIEWS[0], "eraser"))]
    assert {line["annotation_id"]: line["classification"] for line in lines} == {
        f"1/{k}": v for k, v in labels.items()
    }
    assert (
        explained(columns_run, REVIEWS[0], "text")
        .read()
        .decode()
        .splitlines()[1]
        .startswith(f"  look: {labels['look']} (")
    )
    header, row = csv.reader(io.TextIOWrapper(explained(tags_run, BOTH, "csv")))
    assert (header[1], row[1]) == ("predicted_labels", f"{LOGIN}; billing")
    assert openpyxl.load_workbook(explained(tags_run, BOTH, "xlsx")).active["B2"].value == row[1]
    explained(tags_run, BOTH, "doccano")
    back = json.loads(agr("inspect", tmp_path / "doccano", "--format=jsonl").out)
    assert back["labels"] == sorted(back["rationales"]) == [LOGIN, "billing"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method=car"], "car cannot train on several targets, since it has a generator for each class"),
        (["--target_sparsity=smell=0.1"], "names no target. Write NAME=SHARE for some of 'aroma', 'palate'"),
        (["--target_sparsity=aroma=10"], "--target_sparsity=aroma must be between 0 and 1"),
        (["--dataset=hotel", "--aspect=location,service"], "other reviews for each aspect"),
    ],
)
def test_training_refuses(agr, tmp_path, flags, message):
    finished = agr("train", f"--workdir={tmp_path / 'run'}", "--aspect=aroma,palate", *flags)
    assert (finished.code, message in finished.err) == (2, True), finished.err
    assert not (tmp_path / "run/config.json").exists()


@pytest.mark.slow
def test_one_label_may_have_sections_and_multi_label_data_may_not(agr, tiny, demo_run, tags_run, tmp_path):
    flags = "--method=fr", "--competition=1", f"--agent_from={demo_run}", *tiny(steps=1, section_steps=400)
    assert agr("train", f"--workdir={tmp_path / 'one'}", *flags).code == 0
    assert agr_jax.load(tmp_path / "one").evaluate()["f1"] > 0.8  # after one step, so the sections found it
    file = f"--train_file={tags_run.parent / 'tickets.csv'}"
    assert "not for multi-label" in agr("train", f"--workdir={tmp_path / 'a'}", file, "--competition=1").err


def test_only_label_columns_are_adjusted_for(agr, columns, tags, demo_run, tmp_path):
    assert [each.config.adjust for each in (columns, tags, agr_jax.load(demo_run))] == [True, False, False]
    assert "--adjust needs other labels" in agr("train", f"--workdir={tmp_path / 'a'}", "--adjust").err


def test_a_wrong_target_is_named(columns, demo_run):
    with pytest.raises(agr_jax.AgrError, match=r"no target 'taste'\. Choose from 'look', 'nose', 'body'"):
        columns.explain(REVIEWS, target="taste")
    with pytest.raises(agr_jax.AgrError, match="It has one label"):
        agr_jax.load(demo_run).explain(REVIEWS, target="taste")
    with pytest.raises(agr_jax.AgrError, match="Name it with target="):
        columns.predict_proba([["a"]], [[1]])


def test_a_page_takes_no_input_cell_for_the_label_of_a_target(tags_run, agr, tmp_path):
    file = written(tmp_path / "a.csv", [{"text": BOTH, "tags": f"billing; {LOGIN}"}])
    assert (
        agr("report", f"--workdir={tags_run}", f"--input_file={file}", f"--output={tmp_path / 'a.html'}").code
        == 0
    )
    page = (tmp_path / "a.html").read_text()
    assert "predicted <b>yes</b>" in page and "✗ wrong" not in page


@pytest.mark.slow
def test_two_devices_train_as_one_does(agr, tiny, tmp_path):
    flags = (
        "--aspect=aroma,palate",
        "--method=fr",
        "--target_sparsity=aroma=0.3",
        *tiny(**SHORT | {"section_steps": 5, "competition": 1}),
    )
    assert agr("train", f"--workdir={tmp_path / 'one'}", *flags).code == 0
    command = [sys.executable, "-m", "agr_jax", "train", f"--workdir={tmp_path / 'two'}", *flags]
    two = subprocess.run(
        command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, capture_output=True, text=True
    )
    assert two.returncode == 0 and "2 x " in two.stderr, two.stderr
    runs.assert_same_to_rounding(tmp_path / "one", tmp_path / "two")


def test_the_sections_of_another_run_are_noticed(columns_run, tmp_path):
    run = shutil.copytree(columns_run, tmp_path / "run")
    arrays = dict(np.load(run / "sections.npz"))
    np.savez(run / "sections.npz", **arrays | {"keys": arrays["keys"] + 1})
    with pytest.raises(agr_jax.AgrError, match=r"sections\.npz does not belong"):
        agr_jax.load(run)


@pytest.mark.slow
def test_the_estimator_answers_in_the_form_of_y(agr, tiny_settings, tmp_path):
    rows = list(tickets(800))
    texts, lists = (
        [row["text"] for row in rows],
        [row["tags"].split("; ") if row["tags"] else [] for row in rows],
    )
    y = np.array([[name in each for name in ISSUES] for each in lists], int)
    fitted = agr_jax.RationaleClassifier(workdir=tmp_path / "run", **tiny_settings | {"eval_every": 100}).fit(
        texts, y
    )
    assert fitted.predict([BOTH, NEITHER]).tolist() == [[1, 0, 1], [0, 0, 0]]
    assert fitted.predict_proba([BOTH]).shape == (1, 3)
    assert fitted.score([BOTH, NEITHER], np.array([[1, 0, 1], [0, 1, 0]])) == 0.5
    file = written(tmp_path / "a.csv", [{"text": BOTH, "label": "0;2"}, {"text": NEITHER, "label": "1"}])
    scored = agr("evaluate", f"--workdir={tmp_path / 'run'}", f"--test_file={file}")
    assert json.loads(scored.out)["label_f1"] == pytest.approx(2 / 3)


@pytest.mark.slow
def test_the_estimator_on_a_table_of_classes(tiny_settings):
    frame = pandas.DataFrame(reviews("train", 2000))
    y = pandas.DataFrame({"look": frame["look"].map({"negative": -1, "positive": 5}), "body": frame["body"]})
    fitted = agr_jax.RationaleClassifier(**tiny_settings).fit(frame["text"], y)
    assert [each.tolist() for each in fitted.classes_] == [[-1, 5], ["negative", "positive", "skipped"]]
    assert fitted.score(frame["text"][:100], y[:100]) > 0.9
    assert fitted.explain(REVIEWS[:1])[0].targets["look"].label == fitted.predict(REVIEWS[:1])[0, 0] == -1


@pytest.mark.slow
def test_resuming_is_exact_and_a_stacked_sweep_matches(agr, tiny, tmp_path):
    file = written(tmp_path / "a.csv", reviews("test", 300))
    flags = f"--train_file={file}", "--label_column=look,nose", "--supervise=1", *tiny(**SHORT)
    assert agr("train", f"--workdir={tmp_path / 'unbroken'}", *flags).code == 0
    with runs.signal_at("joint", 2):
        assert agr("train", f"--workdir={tmp_path / 'resumed'}", *flags).code == 143
    assert agr("train", f"--workdir={tmp_path / 'resumed'}", *flags).code == 0
    runs.assert_same_run(tmp_path / "unbroken", tmp_path / "resumed")

    finished = agr("sweep", f"--workdir={tmp_path / 's'}", "--seeds=0,1", "--parallel=vmap", *flags)
    assert finished.code == 0, finished.err
    runs.assert_same_to_rounding(tmp_path / "s/seed=0", tmp_path / "unbroken")
    each = [
        json.loads(path.read_text())["targets"]["nose"]["f1"] for path in tmp_path.glob("s/*/evaluation.json")
    ]
    assert pandas.read_csv(tmp_path / "s/summary.csv")["target.nose.f1_mean"][0] == pytest.approx(
        np.mean(each)
    )
    assert agr("report", f"--workdir={tmp_path / 's'}").code == 0
    page = (tmp_path / "s/report.html").read_text()
    assert "Token F1 by target" in page
    assert "#1, nose" in page or "#2, nose" in page


@pytest.mark.slow
def test_a_transformer_takes_several_labels(agr, tiny, tiny_model, tmp_path):
    file = written(tmp_path / "a.csv", tickets(400))
    finished = agr(
        "train",
        f"--workdir={tmp_path / 'r'}",
        f"--train_file={file}",
        f"--encoder={tiny_model}",
        *tiny(steps=10, agent_steps=10),
    )
    assert finished.code == 0, finished.err
    assert agr_jax.load(tmp_path / "r").predict([BOTH, NEITHER]) == [[LOGIN, "billing"], []]
