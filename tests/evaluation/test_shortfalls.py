import html
import json
import shutil
from pathlib import Path

import pytest

import agr_jax
from agr_jax import Config
from agr_jax.core.facts import Target
from agr_jax.evaluation import degeneration, shortfalls
from tests.api.test_estimator import SMALL

OWN = Config(method="agr", train_file="own.csv")


def warnings(baseline=0.9, full_text=0.9, config=OWN, decode="sufficient", cut=False):
    scores = {"accuracy": 0.88, "baseline_accuracy": baseline, "full_text_accuracy": full_text}
    return " ".join(shortfalls.of_accuracy(scores, config, decode, cut))


def test_more_than_two_points_below_either_is_said():
    assert not warnings() and not warnings(baseline=None)
    assert "2.1 points below TF-IDF" in warnings(baseline=0.901) and "full-text" not in warnings(
        baseline=0.901
    )
    assert "7.0 points below a full-text" in warnings(full_text=0.95)


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ({"config": OWN.replace(sparsity=0.2), "decode": "share"}, "--decode=sufficient"),
        ({"decode": "share"}, "Leave out --sparsity"),
        ({"cut": True}, "--max_length"),
        ({}, "--vectors"),
        ({"config": OWN.replace(method="agent")}, "--finetune=yes"),
        ({"config": OWN.replace(vectors="glove.txt")}, "more labelled rows"),
    ],
)
def test_the_remedy_fits_the_run(case, remedy):
    assert remedy in warnings(baseline=0.95, **case)


def test_a_judge_near_chance_is_named_and_not_asked():
    signs = dict.fromkeys(degeneration.SIGNS, 0.4) | {"judge_chance": 1 / 3}
    weak, sound = signs | {"judge_text": 0.49}, signs | {"judge_text": 0.7}
    assert "near chance" in shortfalls.of_judge(weak, OWN)[0] and not degeneration.symptoms(weak, 0.2)
    assert not shortfalls.of_judge(sound, OWN) and degeneration.symptoms(sound, 0.2)


@pytest.mark.parametrize(
    ("counts", "given", "predicted", "named"),
    [
        ([4950, 50], [900, 100], [1000, 0], [("b", 0, 100)]),
        ([4950, 50], [900, 100], [990, 10], [("b", 10, 100)]),
        ([4950, 50], [99, 1], [100, 0], [("b", 0, 1)]),
        ([4950, 50], [900, 100], [950, 50], []),
        ([9, 9], [1, 1], [2, 0], []),
        ([4950, 50], [100, 0], [100, 0], []),
    ],
)
def test_a_class_is_neglected_if_chance_does_not_explain_it(counts, given, predicted, named):
    classes = {name: {"examples": given[n], "predicted": predicted[n]} for n, name in enumerate("ab")}
    assert shortfalls.neglected(Target("", ["a", "b"], counts), classes) == named


@pytest.mark.slow
def test_a_class_that_is_never_predicted_is_named_and_weights_find_it(tmp_path, caplog):
    """Of the synthetic texts that say `late`, a quarter are complaints."""
    texts = [f"order {number} was {'late' if number % 8 == 0 else 'here'}" for number in range(1600)]
    labels = ["complaint" if number % 32 == 0 else "ok" for number in range(1600)]
    model = agr_jax.train(Config(**SMALL), texts, labels, workdir=tmp_path / "plain")
    model.report(tmp_path / "page.html")
    scored = model.evaluate(texts, labels)
    for said in (
        caplog.text,
        " ".join(scored["warnings"]),
        html.unescape((tmp_path / "page.html").read_text("utf-8")),
    ):
        assert "hardly ever predicts 'complaint' (0 times" in said and "--class_weight=balanced" in said
    balanced = agr_jax.train(
        Config(**SMALL, class_weight="balanced"), texts, labels, workdir=tmp_path / "even"
    )
    assert balanced.predict(["order 9999 was late", "order 9999 was here"]) == ["complaint", "ok"]
    assert "hardly ever" not in " ".join(balanced.evaluate(texts, labels)["warnings"])


@pytest.mark.slow
def test_a_weak_run_says_so_in_training_in_its_scores_and_on_its_page(agr, tiny, ticket_run, tmp_path):
    workdir, file = f"--workdir={tmp_path}", ticket_run.parent / "tickets.csv"
    trained = agr("train", workdir, f"--train_file={file}", "--sparsity=0.2", *tiny(steps=1, agent_steps=1))
    scored = agr("evaluate", workdir)
    assert agr("report", workdir).code == 0 and "\r" not in trained.err
    for said in (trained.err, scored.err, scored.out, (tmp_path / "report.html").read_text("utf-8")):
        assert "points below TF-IDF" in said and "judge is near chance" in said


def test_a_sound_run_has_no_warning_and_a_short_table(agr, ticket_run):
    found = json.loads(agr("evaluate", f"--workdir={ticket_run}").out)
    assert found["warnings"] == [] and min(found["accuracy"], found["baseline_accuracy"]) > 0.95
    assert found["calibration_error"] < 0.05
    for reader in found["readers"].values():
        assert reader["rationale"] > (reader["random"] + reader["text"]) / 2
    table = agr("evaluate", f"--workdir={ticket_run}", "--format=text").out.split("\n\n")[0].splitlines()
    assert len(table) < 20 and any(
        "TF-IDF" in x and f"{100 * found['baseline_accuracy']:.1f}" in x for x in table
    )


def test_format_1_gets_its_baseline_from_its_data_if_that_is_unchanged(agr, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1", tmp_path / "copy"))
    shutil.copy("synthetic.csv", "test.csv")
    assert json.loads(agr("evaluate", "--workdir=run").out)["baseline_accuracy"] > 0.9
    Path("synthetic.csv").write_text("text,label\nsomething,else\n")
    assert (
        json.loads(agr("evaluate", "--workdir=run", "--test_file=test.csv").out)["baseline_accuracy"] is None
    )
