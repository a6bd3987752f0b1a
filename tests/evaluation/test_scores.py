import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as sk

import agr_jax
from agr_jax import AgrError
from agr_jax.api.model import Rationalizer
from agr_jax.data.corpora import demo
from agr_jax.data.formats.json_lines import example_line
from agr_jax.evaluation import scores as evaluation
from agr_jax.evaluation import test_sets
from agr_jax.inference.explainer import Explainer
from tests.inference.stand_ins import POLARITY, explainer_in, word_scorer


@pytest.fixture(scope="module")
def run(demo_run):
    return explainer_in(demo_run)


@pytest.fixture(scope="module")
def scores(run):
    return Rationalizer(run).evaluate()


@pytest.fixture(scope="module")
def results(run):
    return evaluation.read(run, test_sets.load_examples(run))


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
    judge = word_scorer({"b": 1, "d": 1})
    model = replace(
        Explainer.of(word_scorer({"d": 1}), [POLARITY]),
        history=replace(run.history, references=lambda: {"judge": judge}),
    )
    scores = Rationalizer(model).evaluate([*"abcd"], POLARITY.classes * 2)
    assert (scores["accuracy"], scores["full_text_accuracy"]) == (0.75, 1)
    expected = {"examples": 2, "predicted": 1, "precision": 1, "recall": 0.5, "f1": 2 / 3, "full_text_f1": 1}
    assert scores["classes"]["positive"] == pytest.approx(expected)


def test_each_class_has_the_token_f1_of_its_own_rows(run, results, scores):
    alone = evaluation.summary(run, [r for r in results if r.document.label == "negative"])
    assert scores["classes"]["negative"]["rationale_f1"] == alone["f1"] != scores["f1"]


@pytest.mark.parametrize("sparsity", [0.1, 0.4])
def test_calibrating_on_the_input_meets_the_sparsity(run, sparsity):
    found = Rationalizer(run).evaluate(sparsity=sparsity, calibrate="input")
    assert found["sparsity"] == pytest.approx(sparsity, abs=0.002)


def test_a_subset_scores_the_same_however_it_is_taken(run, results):
    examples = test_sets.load_examples(run)
    before = evaluation.read(run, [example for example in examples if int(example.id) > 450])
    after = [result for result in results if int(result.document.id) > 450]
    first, second = (evaluation.summary(run, own) for own in (before, after))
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


def test_a_long_text_is_scored_whole_as_it_is_predicted(agr, ticket_run, tmp_path):
    texts = [
        f"{'Hello there. ' * 30}{ending}" for ending in ("The parcel never arrived.", "I was charged twice.")
    ]
    labels, model = ["Shipping", "Billing"], agr_jax.load(ticket_run)
    assert model.config.max_length < 90 and model.predict(texts) == labels
    (tmp_path / "long.csv").write_text(
        "text,label\n" + "".join(f"{t},{x}\n" for t, x in zip(texts, labels, strict=True))
    )
    printed = json.loads(
        agr("evaluate", f"--workdir={ticket_run}", f"--test_file={tmp_path / 'long.csv'}").out
    )
    assert (printed["accuracy"], printed["cut"], model.evaluate(texts, labels)["accuracy"]) == (1, 0, 1)


def test_a_named_benchmark_is_cut_with_its_rationales(agr, demo_run, tmp_path):
    (tmp_path / "beer").mkdir()
    (tmp_path / "beer/annotations.json").write_text(
        json.dumps({"x": ["head"] * 100, "y": [0.9] * 5, "0": [[48, 90]]})
    )
    folder = edited(demo_run, tmp_path, dataset="beer_small")
    finished = agr("evaluate", f"--workdir={folder}", f"--data_dir={tmp_path}")
    scores = json.loads(finished.out)
    assert (scores["cut"], scores["human_sparsity"]) == (1, 16 / 64)
    assert "1 of 1 text is cut" in finished.err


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
    run = explainer_in(edited(demo_run, tmp_path, test_file=str(recorded)))
    run.history.facts.sources[str(recorded)] = "another hash"
    assert len(test_sets.load_examples(run)) == 1
    assert "has changed since training" in caplog.text
    recorded.unlink()
    with pytest.raises(AgrError, match=r"is gone\. Give --test_file"):
        test_sets.load_examples(run)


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
