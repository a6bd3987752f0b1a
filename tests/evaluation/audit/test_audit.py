"""Audits of synthetic tickets. Where meaning is not at issue, they read with a tiny random BERT."""

import csv
import json
import re

import numpy as np
import pytest

import agr_jax
from agr_jax.evaluation.audit import wrong_labels
from experiments.default import planted
from tests.web.report.test_browser import CHROMIUM, opened

THINGS = {
    "billing": ["refund", "invoice", "payment", "charge"],
    "login": ["password", "username", "account", "passcode"],
    "shipping": ["parcel", "courier", "delivery", "package"],
}
FILLERS = "please today again hello really still now team thanks kindly soon sadly also just my the our this"
FLIPS = {3: "login", 40: "shipping", 101: "billing"}
HOSTILE = "=1+1 <img src=x onerror=alert(1)> \x1b[31m refund invoice"


def tickets(count=300):
    random, labels = np.random.default_rng(0), [[*THINGS][n % 3] for n in range(count)]
    words = ([*random.choice(THINGS[x], 2, False), *random.choice(FILLERS.split(), 5)] for x in labels)
    return [" ".join(random.permutation(each)) for each in words], labels


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    texts, labels = tickets()
    texts[3], path = HOSTILE, tmp_path_factory.mktemp("audit") / "tickets.csv"
    rows = [
        [n, text, FLIPS.get(n, label), "train"]
        for n, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    rows[10:10] = [["blank", "", "login", "train"]]
    rows += [["copy", texts[0].upper() + "!", "", "test"], ["other", texts[1] + "s", "billing", "train"]]
    with path.open("w", newline="") as written:
        csv.writer(written).writerows([["id", "text", "label", "Split"], *rows])
    return path


@pytest.fixture(scope="module")
def audit(agr, file, tiny_model):
    return lambda *flags: agr("audit", file, f"--encoder={tiny_model}", *flags)


def test_wrong_labels_come_first_with_their_lines(audit, file, agr, tiny_model, tmp_path):
    before, output = file.read_bytes(), tmp_path / "rows.csv"
    found = json.loads(audit("--format=json", f"--output={output}").out)
    top = {each["row"]: each for each in found["label_issues"][:4]}
    assert top.keys() == {*FLIPS, 301} and [top[row]["line"] for row in FLIPS] == [5, 43, 104]
    assert top[40]["score"] > 0.5 and top[101]["score"] > 0.5
    for row, label in FLIPS.items():
        assert (top[row]["label"], top[row]["suggested"]) == (label, tickets()[1][row])
    assert [(x["rows"], x["labels_differ"], x["across_splits"]) for x in found["duplicates"]] == [
        ([1, 301], True, False),
        ([0, 300], False, True),
    ]
    assert all({*own[0]["phrase"].split()} & {*THINGS[name]} for name, own in found["cues"].items())
    rows = {row["id"]: row for row in csv.DictReader(output.open(encoding="utf-8-sig", newline=""))}
    assert len(rows) == 303 and rows["40"]["audit_suggests"] == "login" and rows["3"]["text"] == f"'{HOSTILE}"
    assert rows["other"]["audit_copies"] == "group 1, labels differ" and not rows["blank"]["audit_score"]
    assert "text: 'text'; label: 'label'" in agr("inspect", output).out and file.read_bytes() == before


@pytest.mark.slow
def test_the_evidence_is_for_the_suggested_label(agr, file):
    """With the default encoder, since a random one gives words that it never met any evidence at all."""
    found = json.loads(agr("audit", file, "--format=json").out)["label_issues"][:4]
    spans = {each["row"]: each["spans"] for each in found}
    for row in FLIPS:
        assert {word for span in spans[row] for word in span["text"].split()} & {*THINGS[tickets()[1][row]]}


def test_the_summary_and_the_page_keep_text_as_text(audit, tmp_path):
    finished = audit(f"--output={tmp_path / 'audit.html'}")
    assert "line 5: login -> billing" in finished.out and "\x1b" not in finished.out
    assert "<img" not in (tmp_path / "audit.html").read_text()
    if CHROMIUM:
        frame = """<!doctype html><pre id="seen"></pre><iframe src="PAGE" width="WIDTH" onload="
          const page = this.contentDocument, box = page.getElementById('by-text');
          box.value = 'onerror'; box.dispatchEvent(new Event('input', {bubbles: true}));
          const shown = [...page.querySelectorAll('article')].filter((each) => each.offsetHeight);
          seen.textContent = JSON.stringify([shown.map((each) => each.querySelectorAll('mark').length > 0),
            page.images.length, page.documentElement.scrollWidth - page.documentElement.clientWidth]);
        "></iframe>"""
        assert opened(tmp_path / "audit.html", tmp_path, False, 360, frame) == [[True], 0, 0]


def test_an_output_is_checked_first(audit, file):
    assert "would replace the input" in audit(f"--output={file}").err
    assert "must end in .html or .csv" in audit("--output=rows.txt").err


@pytest.mark.parametrize("kind", ["columns", "tags"])
def test_several_targets(kind, tiny_model):
    texts, labels = tickets()
    texts = [f"{text} {'urgent' * (n % 2)}" for n, text in enumerate(texts)]
    speeds = ["fast" if n % 2 or n == 8 else "slow" for n in range(len(texts))]
    given = {"team": labels, "speed": speeds}
    if kind == "tags":
        given = [[label, *["fast"] * (speed == "fast")] for label, speed in zip(labels, speeds, strict=True)]
    found = agr_jax.audit(texts, given, encoder=tiny_model)
    first = [found["label_issues"][0][key] for key in ("row", "target", "suggested")]
    assert first == ([8, "speed", "slow"] if kind == "columns" else [8, "fast", "no"])
    assert "urgent" in found["cues"]["speed: fast" if kind == "columns" else "fast"][0]["phrase"]


def test_rows_past_the_encoders_budget_are_judged_too(tiny_model, monkeypatch):
    monkeypatch.setattr("agr_jax.models.default.fitting.recipe._OF_HEAD", (600, 600))
    texts, labels = tickets()
    labels = [FLIPS.get(n, label) for n, label in enumerate(labels)]
    found = agr_jax.audit([*texts, "one of a kind"], [*labels, "rare"], encoder=tiny_model)
    assert {each["row"] for each in found["label_issues"][:3]} == {*FLIPS}


@pytest.mark.parametrize("kind", planted.KINDS)
def test_each_of_bastings_kinds_is_in_its_classs_top_three(kind, tiny_model):
    cues = agr_jax.audit(
        *planted.with_shortcut(*tickets(900), kind, ["billing", "login"]), encoder=tiny_model
    )["cues"]
    for name, words in zip(("billing", "login"), planted.wanted(kind), strict=True):
        assert any(re.search(words, each["phrase"]) for each in cues[name][:3]), cues[name]


def test_length_that_tells_the_label_is_suspect(tiny_model):
    texts, labels = tickets(150)
    longer = [
        f"{text} {text}" if label == "login" else text for text, label in zip(texts, labels, strict=True)
    ]
    cues = agr_jax.audit(longer, labels, encoder=tiny_model)["cues"]
    assert [name for name in cues for x in cues[name] if x["phrase"] == "(long texts)" and x["suspect"]] == [
        "login"
    ]


@pytest.mark.slow
def test_only_what_its_meaning_does_not_explain_is_suspect(agr, tiny, tmp_path):
    texts, labels = planted.with_shortcut(*tickets(600), "token", ["billing", "login"])
    cues = agr_jax.audit(texts, labels)["cues"]
    assert {x["phrase"] for own in cues.values() for x in own if x["suspect"]} == {
        planted.FIRST,
        planted.SECOND,
    }
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    for name, flags in (("agent", []), ("players", tiny())):
        workdir = f"--workdir={tmp_path / name}"
        assert (
            agr("train", workdir, f"--train_file={tmp_path / 'rows.csv'}", *flags).code
            == agr("report", workdir).code
            == 0
        )
        page = (tmp_path / name / "report.html").read_text()
        assert (
            f"A suspect shortcut:</b> “<bdi>{planted.FIRST}" in page and "No sign of degeneration" not in page
        )


def test_many_wrong_labels_are_counted_and_all_listed(tiny_model):
    (texts, labels), random = tickets(), np.random.default_rng(1)
    flips = {*random.permutation(300)[:90].tolist()}
    given = [random.choice(sorted({*THINGS} - {x})) if n in flips else x for n, x in enumerate(labels)]
    found = agr_jax.audit(texts, given, encoder=tiny_model)
    assert found["estimated_wrong"] == pytest.approx(90, rel=0.2)
    assert len(flips & {each["row"] for each in found["label_issues"]}) >= 81
    assert agr_jax.audit(texts, labels, encoder=tiny_model)["estimated_wrong"] <= 3


def test_a_class_s_own_name_is_no_suspect(tiny_model):
    texts, labels = tickets()
    texts = [f"{texts[n - 1 + n % 12 // 3]} zorvex" if n % 6 == 1 else text for n, text in enumerate(texts)]
    for name, is_suspect in (("login", True), ("Zorvex_questions", False)):
        cues = agr_jax.audit(texts, [x.replace("login", name) for x in labels], encoder=tiny_model)["cues"]
        assert [cue["suspect"] for cue in cues[name] if cue["phrase"] == "zorvex"] == [is_suspect]


def test_a_pair_is_confused_only_if_both_ways():
    labels = np.repeat([0, 1, 2], 20)
    predicted = np.r_[[1] * 4, [0] * 16, [0] * 3, [1] * 17, [0] * 9, [2] * 11]
    assert wrong_labels.confused_pairs(labels, predicted, 3) == [(0, 1, 4, 3)]


def test_too_little_is_refused(tiny_model):
    with pytest.raises(agr_jax.AgrError, match="too few texts"):
        agr_jax.audit(["a", "b"], ["x", "y"], encoder=tiny_model)
