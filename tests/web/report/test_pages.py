import html
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import agr_jax
from agr_jax.core.documents import Document
from agr_jax.core.facts import Target
from agr_jax.data.corpora import demo
from agr_jax.evaluation import scores as evaluation
from agr_jax.evaluation import test_sets
from agr_jax.inference.explainer import Explainer
from agr_jax.web.report import charts, guidance, text_views
from agr_jax.web.report.page import Request, audit_page
from agr_jax.web.report.phrases import top_phrases
from agr_jax.web.report.run_page import f1_by_sparsity
from agr_jax.web.report.run_page import run_page as page_of
from tests.inference.stand_ins import POLARITY, explainer_in, made, word_scorer


def words(page):
    """What a reader sees, with single spaces."""
    bare = re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)
    return " ".join(html.unescape(bare).split())


def selected(text, mask, label="a"):
    return made(text, mask, [label]).of(0)


def test_a_run_s_page_has_its_scores_and_a_curve_of_everything_logged(run_page, demo_run):
    page, run = run_page.read_text("utf-8"), explainer_in(demo_run)
    scores, last = agr_jax.load(demo_run).evaluate(), run.history.lines[-1]
    assert "AGR on demo/appearance (synthetic)" in words(page)
    assert f"interval {100 * scores['f1_low']:.1f} to {100 * scores['f1_high']:.1f}" in words(page)
    for key in ("f1", "macro_f1", "iou_f1"):
        row = [scores[key + suffix] for suffix in ("", "_ceiling", "_random", "_first_k")]
        assert " ".join(f"{100 * value:.1f}" for value in row) in words(page)
    captions = set(re.findall(r"<figcaption>(.*?)</figcaption><div[^>]*><svg", page))
    assert captions >= {"reward", "Sparsity", "Token F1 against sparsity", *(k for k in last if "loss" in k)}
    assert "judge on random" in words(page)
    assert page.count('<section class="step">') == 3


@pytest.mark.parametrize("kind", ["run_page", "sweep_page"])
def test_a_page_refers_to_nothing_outside_itself(kind, request, tmp_path_factory):
    page = request.getfixturevalue(kind).read_text("utf-8")
    assert not re.findall(r"""https?:|<(?:link|img)|(?:src|href)=["'][^#]|url\([^#]|@import""", page)
    assert str(tmp_path_factory.getbasetemp()) not in page


def test_the_test_set_is_shown_up_to_a_limit_and_degeneration_is_said(agr, demo_run, tmp_path):
    log = shutil.copytree(demo_run, tmp_path / "run") / "metrics.jsonl"
    line = {
        "stage": "joint",
        "step": 1,
        "judge_rationale": 0.5,
        "judge_random": 0.6,
        "position_accuracy": 0.5,
    }
    log.write_text(json.dumps(line | {"empty_share": 0, "full_share": 0}) + "\n")
    assert agr("report", f"--workdir={log.parent}", "--max_texts=3").code == 0
    page = (log.parent / "report.html").read_text("utf-8")
    assert page.count("<article") == 3
    assert f"a sample of the {len(demo.generate('test')):,} texts" in page
    for article in map(words, (f"<{each}" for each in page.split("<article")[1:])):
        number = int(re.search(r"#\D*(\d+)", article)[1])
        assert " ".join(demo.generate("test")[number - 1].tokens) in article
    assert "This run looks degenerate" in page


def _sorted_by_class():
    """A model that reads a text's first word as its class, and 20 texts a class. It errs on `d` and `c`."""
    classes = [*"abcde"]

    def scorer(documents, masks):
        each = zip(documents, masks, strict=True)
        return np.array(
            [[[sum(np.equal(x.tokens, name) & mask) for name in classes]] for x, mask in each], float
        )

    texts = {
        "a": ["a"] * 20,
        "b": ["b"] * 20,
        "c": ["c"] * 19 + ["a"],
        "d": ["d"] * 10 + ["b"] * 9 + ["b b b"],
    }
    examples = [replace(Document.of(text), label=label) for label, own in texts.items() for text in own]
    return Explainer.of(scorer, [Target("", classes)]), examples


def test_a_sample_has_every_class_and_the_surest_errors_and_the_worst_class_leads():
    explainer, examples = _sorted_by_class()
    page = words(page_of(explainer, Request(most_texts=8), examples))
    shown = re.findall(r"#(\d+) · label (\w) · predicted (\w)", page)
    assert [label for _, label, _ in shown] == [*"aabbccdd"]
    assert [number for number, label, predicted in shown if label != predicted] == ["60", "80"]
    assert re.findall(r"(\w) \d+ \d+ (?:\d+\.\d|–)", page.partition("worst first")[2]) == [*"dbcae"]
    assert "d 20 10 100.0 50.0 66.7" in page and "e 0 0 – – –" in page and "commonest class 25.0" in page
    assert "#80 · label d" in words(page_of(explainer, Request(most_texts=1), examples))


@pytest.mark.parametrize("calibrate", ["dev", "input"])
def test_a_long_input_is_sampled_too_and_its_texts_keep_their_numbers(calibrate):
    explainer, examples = _sorted_by_class()
    request = Request(most_texts=4, inputs=lambda _: examples)
    results, total = request.explained_inputs(explainer.with_options(calibrate=calibrate))
    assert ([each.document.label for each in results], total) == ([*"abcd"], 80)
    assert all(examples[int(each.document.id) - 1].label == each.document.label for each in results)


def test_new_texts_are_shown_when_the_test_set_has_gone(agr, demo_run, tmp_path):
    config = shutil.copytree(demo_run, tmp_path / "run") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"test_file": str(tmp_path / "gone.csv")}))
    (config.parent / "metrics.jsonl").unlink()
    assert agr("report", f"--workdir={config.parent}").code == 2
    (tmp_path / "in.txt").write_text(" ".join(demo.generate("dev")[0].tokens) + "\n\n")
    assert agr("report", f"--workdir={config.parent}", f"--input_file={tmp_path / 'in.txt'}").code == 0
    page = words((config.parent / "report.html").read_text("utf-8"))
    assert all(
        part in page for part in ("There are no scores", "2 of 2 texts", "(no text)", "Predicted class")
    )


def test_the_page_replaces_no_other_kind_of_file(agr, demo_run, tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    finished = agr("report", f"--workdir={demo_run}", f"--output={tmp_path / 'data.csv'}")
    assert (finished.code, (tmp_path / "data.csv").read_text()) == (2, "mine")


@pytest.mark.parametrize("flag", ["input_file", "test_file"])
def test_a_misspelt_column_is_refused(agr, demo_run, tmp_path, flag):
    (tmp_path / "in.csv").write_text("text,why\na golden head,golden\n")
    flags = f"--{flag}={tmp_path / 'in.csv'}", "--rationale_column=wy", f"--output={tmp_path / 'page.html'}"
    finished = agr("report", f"--workdir={demo_run}", *flags)
    assert finished.code == 2
    assert "--rationale_column=wy" in finished.err


def test_a_sweep_s_page_has_means_and_the_same_texts_side_by_side(sweep_page):
    page = sweep_page.read_text("utf-8")
    assert "agr sparsity=0.2 3 0 60.0 ± 10.0" in words(page)
    assert re.search(r"agr sparsity=0.5 1 0 30.0 \d", words(page))
    assert "sparsity=0.5,seed=1 is left out" in words(page)
    articles = page.split("<article")[1:]
    views = [re.findall(r'<p class="text".*?</p>', article) for article in articles]
    assert len(views) == 4
    assert all(words(narrow) == words(wide) for narrow, wide in views)
    narrow, wide = (
        len("".join(re.findall("<mark>(.*?)</mark>", "".join(v)))) for v in zip(*views, strict=True)
    )
    assert narrow < wide


def test_a_sweep_is_scored_again_at_another_sparsity(agr, sweep, demo_run, tmp_path):
    agr("report", f"--workdir={sweep}", "--sparsity=0.3", f"--output={tmp_path / 'page.html'}")
    f1 = agr_jax.load(demo_run).evaluate(sparsity=0.3)["f1"]
    assert f"agr sparsity=0.2 3 0 {100 * f1:.1f} ± 0.0" in words((tmp_path / "page.html").read_text("utf-8"))


def test_the_curve_of_f1_passes_through_the_score(demo_run):
    run = explainer_in(demo_run).with_options(0.3, "input")
    results = evaluation.read(run, test_sets.load_examples(run))
    scores = evaluation.summary(run, results)
    assert (scores["sparsity"], scores["f1"]) in f1_by_sparsity(run, results, 0)["this model"]


def test_guidance_tries_spans_from_outside_the_rationale(demo_run):
    run = explainer_in(demo_run)
    results = [each.of(0) for each in run.stream(lambda: demo.generate("test")[:6])]
    steps = guidance.steps(run, results, 0)
    assert [len(step.actions) for step in steps] == [run.history.config.draws] * 3
    for step in steps:
        outside = " … ".join(piece.text for piece in step.state if not piece.within)
        for action in step.actions:
            assert set(action.text.split()) <= set(outside.split())
            assert abs(action.reward - action.attribution) == pytest.approx(1, abs=1e-5)
    unguided = replace(run.ranker.runner, config=run.history.config.replace(guidance=False))
    assert guidance.steps(replace(run, ranker=replace(run.ranker, runner=unguided)), results, 0) == []


def test_a_label_without_evidence_is_said_and_counted_and_has_no_f1():
    texts = {"tasty food": "positive", "some food": "negative"}
    examples = [replace(Document.of(text), label=label, rationale=((0, 1),)) for text, label in texts.items()]
    page = page_of(Explainer.of(word_scorer({"tasty": 3}), [POLARITY]), Request(), examples)
    top, tasty, plain = map(words, page.split("<article"))
    assert "For 1 text, nothing pointed to another class" in top and "Against 1 human rationale " in top
    assert "F1 100.0" in tasty and "Nothing pointed" not in tasty
    assert "Nothing pointed to another class." in plain and "F1" not in plain.partition("some food")[0]


def test_the_default_model_s_n_grams_are_not_called_tf_idf(agr, agent_run, run_page, sweep_page, tmp_path):
    shutil.copytree(agent_run, tmp_path / "seed=0")
    for folder in (tmp_path / "seed=0", tmp_path):
        assert agr("report", f"--workdir={folder}", "--max_texts=2").code == 0
        page = (folder / "report.html").read_text("utf-8")
        assert "its n-grams alone" in page and "TF-IDF" not in page
    assert all("TF-IDF" in page.read_text("utf-8") for page in (run_page, sweep_page))


def test_an_audit_s_page_says_what_a_score_is_and_what_to_do():
    issue = {"line": 2, "text": "late", "label": "bill", "suggested": "card", "spans": []}
    issues = [issue | {"score": score} for score in (0.9999, 0.62)]
    found = {"examples": 9, "estimated_wrong": 2, "label_issues": issues}
    page = words(audit_page("rows.csv", found | {"confused": [], "cues": {}, "duplicates": []}))
    assert "Estimated number of wrong labels: 2." in page
    assert "score is the estimated chance that its label is wrong" in page and "--output=checked.csv" in page
    assert re.findall(r"· ([^·]*) likely to be mislabelled", page) == ["over 99%", "62%"]


def test_pieces_tell_each_target_s_and_people_s_words_apart():
    document = replace(Document.of("a b  c d e"), rationale=((1, 3),))
    assert text_views.pieces_of(
        document, {0: np.arange(5) < 2, 3: np.arange(5) == 4}, {3: np.arange(5) == 0}
    ) == [
        ("a", [0], [0], False, [3]),
        (" ", [0], [], False, []),
        ("b", [0], [], True, []),
        ("  c", [], [], True, []),
        (" d ", [], [], False, []),
        ("e", [3], [3], False, []),
    ]


def test_phrases_are_whole_selected_and_typical_of_their_class():
    good = selected("a thick white head , nice beer , never selected", [1] * 8 + [0] * 2, "good")
    bad = selected("nice beer , flat and", [1] * 5, "bad")
    expected = {"bad": [("flat", 1)], "good": [("thick white head", 2)]}
    assert top_phrases([good, good, bad]) == expected


def test_a_chart_takes_every_colour_from_the_page_and_keeps_names_as_text():
    svg = charts.lines("title", {"<b>$x$": [(1, 0.5)], "other": [(1, 0.2), (2, 0.3)]}, "step").svg
    assert set(re.findall(r"(?:fill|stroke): (\w+|#)", svg)) == {"var", "none"}
    assert "&lt;b&gt;$x$" in svg
