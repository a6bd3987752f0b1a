"""ERASER's faithfulness, as `explain` writes it and as `evaluate` scores it."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from agr_jax.cli.writers.eraser import write_eraser
from agr_jax.core.documents import NO, YES, Document
from agr_jax.core.facts import Target
from agr_jax.core.redaction import Redaction
from agr_jax.data.corpora import demo
from agr_jax.data.formats.json_lines import example_line
from agr_jax.evaluation import erasure, scores
from agr_jax.inference.budget import Budget
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.results import Rationale
from tests.inference.stand_ins import POLARITY, made, word_scorer

FOOD, STAFF = {"tasty": 3, "cold": -2}, {"kind": 2, "rude": -3}
TEXTS = ["The soup was tasty , and the waiter rude .", "", "Cold soup . Kind staff .", "Nothing to say"]
KINDS = ("sufficiency", "comprehensiveness")
PLAIN = Explainer.of(word_scorer(FOOD), [POLARITY])
LABELS = Explainer.of(word_scorer(FOOD, STAFF), [Target(x, (NO, YES)) for x in "ab"], multi_label=True)


def uneven(documents, masks):
    """Its first target has two classes, and its second has three."""
    return np.pad(word_scorer(FOOD, STAFF)(documents, masks), [(0, 0), (0, 0), (0, 1)], constant_values=1)


def written(results):
    out = io.StringIO()
    write_eraser(results, out)
    return [*map(json.loads, out.getvalue().splitlines())]


def explained(explainer, texts=TEXTS, query=None):
    return [*explainer.stream(lambda: [Document.of(text, query) for text in texts])]


def curve(line, kind):
    """The label's probability for the rationale, and then at each threshold."""
    views = [line, *line.get("thresholded_scores", [])]
    return [view[f"{kind}_classification_scores"][line["classification"]] for view in views]


def means_of(lines):
    found = {"rationales": len(lines)}
    for kind in KINDS:
        falls = np.array(
            [np.subtract(x["classification_scores"][x["classification"]], curve(x, kind)) for x in lines]
        )
        found |= {kind: falls[:, 0].mean(), f"{kind}_aopc": falls[:, 1:].mean()}
    return found


def test_each_threshold_takes_the_best_tokens_rounded_up_and_the_earlier_of_a_tie():
    # Token n adds n / 100. Of 30 tokens, the thresholds take 1, 2, 3, 6 and 15: token 29, and then 0, 1, ...
    tokens, mask = [f"w{n}" for n in range(30)], np.arange(30) >= 28
    explainer = Explainer.of(word_scorer({f"w{n}": n / 100 for n in range(30)}), [POLARITY], decode="share")
    result = made(tokens, mask)._replace(
        explainer=explainer, rationales={0: Rationale(mask, 1.0 * (np.arange(30) == 29), None)}
    )
    (line,), kept = written([result]), np.array([0.29, 0.29, 0.30, 0.39, 1.20])
    assert [point["threshold"] for point in line["thresholded_scores"]] == [0.01, 0.05, 0.1, 0.2, 0.5]
    assert curve(line, "sufficiency") == pytest.approx([0.75, *expit(kept)])
    assert curve(line, "comprehensiveness") == pytest.approx(expit([4.35 - 0.57, *(4.35 - kept)]))
    assert erasure.scores([result]) == pytest.approx(
        {
            "rationales": 1,
            "sufficiency": 0,
            "comprehensiveness": 0.75 - expit(3.78),
            "sufficiency_aopc": 0.75 - expit(kept).mean(),
            "comprehensiveness_aopc": 0.75 - expit(4.35 - kept).mean(),
        }
    )


def test_a_pair_keeps_its_query_and_every_view_is_calibrated():
    def scorer(documents, masks):
        return PLAIN.scorer(documents, masks) + [[[0, each.query == "good?"]] for each in documents]

    halved = PLAIN.calibration._replace(scales=PLAIN.calibration.scales / 2)
    explainer = replace(PLAIN, scorer=scorer, paired=True, calibration=halved)
    (line,) = written(explained(explainer, ["so very tasty"], "good?"))
    assert curve(line, "sufficiency") == pytest.approx([expit(4 / 2)] * 6)
    assert curve(line, "comprehensiveness") == pytest.approx([expit(1 / 2)] * 6)


def test_texts_without_evidence_or_tokens_have_every_field():
    results = explained(PLAIN, ["", "Nothing to say"])
    assert all(result.of(0).no_evidence for result in results)
    assert [curve(line, kind) for line in written(results) for kind in KINDS] == [[0.5] * 6] * 4


def test_an_ignored_word_stays_hidden():
    (line,) = written(explained(replace(PLAIN, redaction=Redaction(["cold"])), ["cold but tasty"]))
    assert curve(line, "comprehensiveness") == pytest.approx([0.5] * 6)


def test_each_present_label_gets_a_line_with_its_own_probabilities():
    lines = written(explained(LABELS))
    assert [line["annotation_id"] for line in lines] == ["1/a", "3/b"]
    assert [curve(line, "sufficiency")[-1] for line in lines] == pytest.approx(expit([3, 2]))
    assert written(explained(LABELS, [""])) == []
    assert "eraser" not in scores.summary(LABELS, scores.read(LABELS, [Document.of("")]))


@pytest.mark.parametrize("decode", ["sufficient", "share"])
@pytest.mark.parametrize(
    "explainer",
    [PLAIN, LABELS, Explainer.of(uneven, [Target("two", [*"ab"]), Target("three", [*"abc"])])],
    ids=["one label", "multi-label", "columns"],
)
def test_evaluate_gives_the_means_of_what_is_written(explainer, decode, monkeypatch):
    explainer = explainer.with_options(decode=decode)
    found = scores.summary(explainer, scores.read(explainer, [*map(Document.of, TEXTS)]))
    monkeypatch.setattr(erasure, "_BATCH_TEXTS", 3)
    lines = written(explained(explainer))
    assert found["eraser"] == pytest.approx(means_of(lines))
    for line in lines:
        assert sum(
            line["thresholded_scores"][0]["sufficiency_classification_scores"].values()
        ) == pytest.approx(1)


def test_a_target_that_a_row_says_nothing_of_is_left_out():
    explainer = Explainer.of(word_scorer(FOOD, STAFF), [POLARITY._replace(name=x) for x in "ab"])
    rows = [replace(Document.of(TEXTS[0]), labels={name: "positive"}) for name in "aab"]
    assert scores.summary(explainer, scores.read(explainer, rows))["eraser"]["rationales"] == 3


def test_a_run_with_a_judge_is_asked_itself_by_both_commands(agr, demo_run, tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text("".join(example_line(example) + "\n" for example in demo.generate("test")[:20]))
    out = agr("explain", f"--workdir={demo_run}", f"--input_file={path}", "--format=eraser").out
    found = json.loads(agr("evaluate", f"--workdir={demo_run}", f"--test_file={path}").out)
    assert found["eraser"] == pytest.approx(means_of([*map(json.loads, out.splitlines())]), abs=1e-6)
    assert found["eraser"]["sufficiency"] == 0 != found["sufficiency"]


def watched(asked, **fields):
    return replace(
        PLAIN, scorer=lambda texts, masks: asked.extend(masks) or PLAIN.scorer(texts, masks), **fields
    )


@pytest.mark.parametrize(
    ("limit", "value", "count"),
    [("_MOST_SAMPLE_TEXTS", 8, 8), ("_FEWEST_SAMPLE_TOKENS", 36, 12), ("_FEWEST_SAMPLE_TOKENS", 1, 10)],
)
def test_evaluate_reads_a_bounded_sample_from_all_of_the_rows(limit, value, count, monkeypatch):
    monkeypatch.setattr(erasure, limit, value)
    asked = []
    results = explained(watched(asked), ["so tasty"] * 20 + ["so cold"] * 20, "why")
    asked.clear()
    found = erasure.scores(results)
    assert (found["rationales"], len(asked)) == (count, 10 * count)
    assert expit(2) + 1e-3 < 0.5 + found["comprehensiveness"] < expit(3) - 1e-3
    assert erasure.scores(results) == found


def test_a_model_with_a_budget_is_asked_nothing_more():
    asked = []
    results = explained(watched(asked, budget=Budget(8)), ["so tasty"] * 3)
    asked.clear()
    assert [curve(line, "comprehensiveness") for line in written(results)] == [[0.5]] * 3
    expected = {"rationales": 3, "sufficiency": 0, "comprehensiveness": expit(3) - 0.5}
    assert (erasure.scores(results), asked) == (pytest.approx(expected), [])
