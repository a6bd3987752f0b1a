import json
import shutil

import numpy as np
import pytest
from sklearn import metrics as sk

from agr_jax import AgrError
from agr_jax.data.corpora import demo
from agr_jax.data.examples import record_of
from agr_jax.data.formats.json_lines import example_line
from agr_jax.evaluation import joint_scores
from agr_jax.evaluation import scores as evaluation
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.loaded import LoadedRun


@pytest.fixture(scope="module")
def run(demo_run):
    return LoadedRun(demo_run)


@pytest.fixture(scope="module")
def scores(run):
    return joint_scores.evaluate(run)


@pytest.fixture
def evaluated(agr, demo_run, tmp_path):
    """`agr evaluate` on a file of these rows."""

    def finished(rows, *flags):
        (tmp_path / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return agr("evaluate", f"--workdir={demo_run}", f"--test_file={tmp_path / 'test.jsonl'}", *flags)

    return finished


def rows(split="test", count=8):
    return [json.loads(example_line(example)) for example in demo.generate(split)[:count]]


def edited(demo_run, tmp_path, **settings):
    folder = shutil.copytree(demo_run, tmp_path / "run")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


def test_the_command_prints_the_same_scores_every_time(agr, demo_run, scores):
    finished = agr("evaluate", f"--workdir={demo_run}")
    assert finished.code == 0
    assert json.loads(finished.out) == scores
    assert (scores["examples"], scores["synthetic"], scores["cut"]) == (500, True, 0)


def test_a_trained_model_lies_between_the_baselines_and_the_ceiling(scores):
    assert 2 * max(scores["f1_random"], scores["f1_first_k"]) < scores["f1_low"] < scores["f1"]
    assert scores["f1"] <= min(scores["f1_high"], scores["f1_ceiling"])
    assert scores["sufficiency"] < scores["comprehensiveness"]


def test_the_scores_are_those_of_what_explain_prints(agr, demo_run, scores, tmp_path):
    examples = demo.generate("test")
    (tmp_path / "in.jsonl").write_text("".join(example_line(example) + "\n" for example in examples))
    out = agr(
        "explain", f"--workdir={demo_run}", f"--input_file={tmp_path / 'in.jsonl'}", "--format=jsonl"
    ).out
    printed = [json.loads(line) for line in out.splitlines()]
    selected = [flag for line in printed for flag in line["mask"]]
    gold = [e.rationale[0][0] <= at < e.rationale[0][1] for e in examples for at in range(len(e.tokens))]
    assert scores["f1"] == pytest.approx(sk.f1_score(gold, selected))
    assert scores["sparsity"] == pytest.approx(np.mean(selected))
    each = sk.f1_score([e.label for e in examples], [line["label"] for line in printed], average=None)
    assert [scores["classes"][name]["f1"] for name in ("negative", "positive")] == pytest.approx(each)


def test_each_class_stands_beside_the_full_text_classifier(run):
    def result(example, own, judge):
        judged = {("judge", view): np.eye(2)[judge] for view in ("text", "rationale", "random", "rest")}
        return Prediction(
            record_of(example), np.ones(1, bool), np.ones(1), np.eye(2)[own], run.facts.classes, judged=judged
        )

    results = map(result, demo.generate("dev")[:4], [0, 0, 0, 1], [0, 1, 0, 1])  # the labels are 0, 1, 0, 1
    scores = evaluation.score(list(results), run.task)
    assert (scores["accuracy"], scores["full_text_accuracy"]) == (0.75, 1)
    assert scores["classes"]["positive"] == pytest.approx({"examples": 2, "f1": 2 / 3, "full_text_f1": 1})


def test_each_class_has_the_token_f1_of_its_own_rows(run):
    results = evaluation.read(run, evaluation.load_examples(run))
    alone = evaluation.score([r for r in results if r.record.example.label == "negative"], run.task)
    together = evaluation.score(results, run.task)
    assert together["classes"]["negative"]["rationale_f1"] == alone["f1"] != together["f1"]


@pytest.mark.parametrize("sparsity", [0.1, 0.4])
def test_calibrating_on_the_input_meets_the_sparsity(run, sparsity):
    assert joint_scores.evaluate(run, sparsity, "input")["sparsity"] == pytest.approx(sparsity, abs=0.002)


def test_a_subset_scores_the_same_however_it_is_taken(run):
    examples = evaluation.load_examples(run)
    before = evaluation.read(run, [example for example in examples if int(example.id) > 450])
    after = [result for result in evaluation.read(run, examples) if int(result.record.example.id) > 450]
    first, second = (evaluation.score(results, run.task) for results in (before, after))
    assert (first["examples"], first["f1"]) == (50, second["f1"])


def test_rows_without_a_label_or_a_rationale_count_only_where_they_can(evaluated):
    first, second, third = rows(count=3)
    del second["rationale"], third["rationale"], third["label"]
    scores = json.loads(evaluated([first, second, third]).out)
    assert (scores["examples"], scores["labelled"], scores["marked"]) == (3, 2, 1)
    assert scores["f1"] == json.loads(evaluated([first]).out)["f1"]
    bare = json.loads(evaluated([third]).out)
    assert bare["accuracy"] is None
    assert "f1" not in bare


def test_long_texts_and_their_rationales_are_cut_and_counted(evaluated):
    finished = evaluated([{"tokens": ["head"] * 100, "label": "positive", "rationale": [[48, 90]]}])
    scores = json.loads(finished.out)
    assert (scores["cut"], scores["human_sparsity"]) == (1, 16 / 64)
    assert "1 of 1 texts are cut at --max_length=64" in finished.err


def test_column_flags_describe_the_test_file(evaluated):
    renamed = [{"words": " ".join(r["tokens"]), "verdict": r["label"], "why": r["rationale"]} for r in rows()]
    flags = ["--text_column=words", "--label_column=verdict"]
    assert evaluated(renamed, *flags, "--rationale_column=why").out == evaluated(rows()).out
    misspelt = evaluated(renamed, *flags, "--rationale_column=wy")
    assert (misspelt.code, misspelt.out) == (2, "")
    assert "--rationale_column=wy" in misspelt.err


def test_a_degenerate_run_says_so(agr, demo_run, tmp_path, scores):
    log = edited(demo_run, tmp_path) / "metrics.jsonl"
    *lines, last = log.read_text().splitlines()
    log.write_text("\n".join([*lines, json.dumps(json.loads(last) | {"judge_rationale": 0.5}), ""]))
    finished = agr("evaluate", f"--workdir={log.parent}")
    assert (scores["degenerate"], json.loads(finished.out)["degenerate"]) == (False, True)
    assert "looks degenerate" in finished.err
    assert "Try " in finished.err


def test_a_recorded_file_that_has_changed_or_gone_is_named(demo_run, tmp_path, caplog):
    recorded = tmp_path / "test.jsonl"
    recorded.write_text(json.dumps(rows()[0]))
    run = LoadedRun(edited(demo_run, tmp_path, test_file=str(recorded)))
    run.facts.sources[str(recorded)] = "another hash"
    assert len(evaluation.load_examples(run)) == 1
    assert "has changed since training" in caplog.text
    recorded.unlink()
    with pytest.raises(AgrError, match=r"is gone\. Give --test_file"):
        evaluation.load_examples(run)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--sparsity=20", "between 0 and 1"),
        ("--test_file=missing.csv", "no such file"),
        ("--workdir=missing", "not a run folder"),
        ("--checkpoint=first", "last|best"),
        ("--label_column=stars", "none is named"),
    ],
)
def test_a_mistake_gets_one_message(agr, demo_run, flag, cause):
    finished = agr("evaluate", f"--workdir={demo_run}", flag)
    assert (finished.code, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert cause in finished.err
