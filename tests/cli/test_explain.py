import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest

from agr_jax.cli.writers import eraser, tables
from agr_jax.cli.writers import lines as writers
from agr_jax.cli.writers.columns import AnswerColumns
from agr_jax.core.documents import Document
from agr_jax.data.corpora import demo
from agr_jax.inference import explainer
from agr_jax.inference.explanation import Explanations
from tests.inference.stand_ins import POLARITY, made, word_scorer

REVIEWS = [" ".join(example.tokens) for example in demo.generate("test")[:40]]


@pytest.fixture
def explain(agr, demo_run, tmp_path):
    """What `agr explain` prints for a file with this content."""

    def printed(name, content, *flags):
        (tmp_path / name).write_bytes(content.encode())
        finished = agr("explain", f"--workdir={demo_run}", f"--input_file={tmp_path / name}", *flags)
        assert finished.code == 0, finished.err
        return finished.out

    return printed


def objects(out):
    return [json.loads(line) for line in out.splitlines()]


def table(out):
    return list(csv.reader(io.StringIO(out, newline="")))


def write_csv(result, out, columns):
    added = AnswerColumns(result.explainer, explains=True)
    tables.write_csv(tables.OutputTable(columns, added.types, added.cells), [result], out)


def test_every_line_gets_a_record_in_order(explain):
    texts = [f"Café:  {REVIEWS[0]}", "", "   ", "Golden", REVIEWS[1]]
    records = objects(explain("in.txt", "\n".join(texts) + "\n", "--format=jsonl"))
    assert [record["text"] for record in records] == texts
    for text, record in zip(texts, records, strict=True):
        assert len(record["tokens"]) == len(record["mask"]) == len(record["scores"])
        assert any(record["mask"]) == bool(text.strip())
        assert record["label"] in ("negative", "positive")
        assert 0.5 <= record["probability"] <= 1
        assert all(text[span["start"] : span["end"]] == span["text"] for span in record["spans"])
        chosen = [token for token, flag in zip(record["tokens"], record["mask"], strict=True) if flag]
        assert "".join(chosen) == "".join("".join(span["text"].split()) for span in record["spans"])


def test_a_text_is_read_past_max_length(agr, demo_run):
    text = "i had this at the pub on monday . " * 9 + "the head is golden and very thick ."
    (record,) = objects(agr("explain", f"--workdir={demo_run}", f"--text={text}", "--format=jsonl").out)
    assert len(record["mask"]) == 89
    assert np.argmax(record["scores"]) > 64


def test_a_result_depends_on_no_other_text_and_on_no_chunk(explain, monkeypatch):
    together = explain("in.txt", "\n".join(REVIEWS), "--format=jsonl")
    assert explain("one.txt", REVIEWS[7], "--format=jsonl") == together.splitlines(keepends=True)[7]
    calibrated = explain(
        "in.txt", "\n".join(REVIEWS), "--format=jsonl", "--calibrate=input", "--sparsity=0.4"
    )
    assert np.concatenate([r["mask"] for r in objects(calibrated)]).mean() == pytest.approx(0.4, abs=0.01)
    monkeypatch.setattr(explainer, "_CHUNK_TEXTS", 16)
    assert explain("in.txt", "\n".join(REVIEWS), "--format=jsonl") == together
    flags = "--format=jsonl", "--calibrate=input", "--sparsity=0.4"
    assert explain("in.txt", "\n".join(REVIEWS), *flags) == calibrated


@pytest.mark.parametrize(("first_share", "read"), [(1, 4 + 4), (1 / 4, 1 + 2)])
def test_the_stream_starts_with_small_chunks_and_reads_one_ahead(first_share, read, monkeypatch):
    monkeypatch.setattr(explainer, "_CHUNK_TEXTS", 4)
    monkeypatch.setattr(explainer, "_FIRST_SHARE", first_share)
    records = map(Document.of, REVIEWS)
    next(explainer.Explainer.of(word_scorer({}), [POLARITY]).stream(lambda: records, overlap=True))
    assert len(list(records)) == len(REVIEWS) - read


def test_csv_keeps_every_column_and_row(explain):
    content = f'Id;Text;Label;Note\n7;"{REVIEWS[1]}\nmore";unheard of;a,b\n8;;;NA\n'
    header, first, second = table(explain("in.csv", content, "--format=csv"))
    assert header == ["Id", "Text", "Label", "Note", "predicted_label", "probability", "reasons"]
    assert first[:5] == ["7", f"{REVIEWS[1]}\nmore", "unheard of", "a,b", "positive"]
    assert first[6]
    assert all(reason in f"{REVIEWS[1]} more" for reason in first[6].split(" | "))
    assert (second[:4], second[6]) == (["8", "", "", "NA"], "")


def test_csv_has_a_column_for_every_key_and_hides_none(explain):
    lines = [{"text": REVIEWS[0]}, {"Reasons": "mine", "text": REVIEWS[1]}]
    header, first, second = table(explain("in.jsonl", "\n".join(map(json.dumps, lines)), "--format=csv"))
    assert header == ["text", "Reasons", "agr_predicted_label", "agr_probability", "agr_reasons"]
    assert (first[:2], second[:2]) == ([REVIEWS[0], ""], [REVIEWS[1], "mine"])


def test_a_file_without_rows_gives_no_results(explain):
    assert explain("in.txt", "", "--calibrate=input") == ""
    assert len(table(explain("in.csv", "id,text\n", "--format=csv"))) == 1


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx", "\rx"])
def test_csv_holds_no_live_formula(cell):
    result, out = made("=cmd", [1, 1], ("a", cell)), io.StringIO()
    result = result._replace(
        document=replace(result.document, cells={cell: cell, "text": result.document.text})
    )
    write_csv(result, out, [cell])
    header, row = table(out.getvalue())
    assert (header[0], row) == (f"'{cell}", [f"'{cell}", f"'{cell}", "0.75", "'=cmd"])


@pytest.mark.parametrize("cell", ["-1", "+4.5", "-1e-3", "a=b", ""])
def test_csv_leaves_numbers_and_plain_text_alone(cell):
    assert tables.inert(cell) == cell


def test_no_format_sends_a_text_s_control_codes_to_a_terminal(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    result, out = made("a\x1b[2J\n\u202eb\x9b", [1, 0, 0, 0, 0], ("a", "\x1b]0;x\x07")), Terminal()
    writers.write_text([result], out)
    writers.write_jsonl([result], out)
    eraser.write_eraser([result], out)
    write_csv(result, out, ["text"])
    lines = out.getvalue().splitlines()
    assert len(lines) == 5
    assert all(line.isprintable() for line in lines)


def test_the_rationale_is_highlighted_in_a_terminal_and_a_notebook():
    explanation = made("a <b> & c", [0, 1, 1, 0, 0, 1]).record()
    assert explanation.highlighted() == "good (0.75): a [[<b]]> & [[c]]"
    assert explanation.highlighted(colour=True) == "good (0.75): a \x1b[7m<b\x1b[0m> & \x1b[7mc\x1b[0m"
    assert "a <mark>&lt;b</mark>&gt; &amp; <mark>c</mark>" in Explanations([explanation])._repr_html_()


def test_eraser_lines_have_the_scorer_s_fields(explain):
    content = "\n".join(map(json.dumps, [{"id": "posR_1.txt", "text": REVIEWS[0]}, {"text": REVIEWS[1]}]))
    lines, records = (objects(explain("in.jsonl", content, f"--format={f}")) for f in ("eraser", "jsonl"))
    for name, line, record in zip(("posR_1.txt", "2"), lines, records, strict=True):
        (rationale,) = line["rationales"]
        assert line["annotation_id"] == rationale["docid"] == name
        spans = rationale["hard_rationale_predictions"]
        inside = [at for span in spans for at in range(span["start_token"], span["end_token"])]
        assert inside == np.flatnonzero(record["mask"]).tolist()
        assert rationale["soft_rationale_predictions"] == record["scores"]
        assert line["classification"] == record["label"]
        assert sum(line["classification_scores"].values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "either --text or --input_file"),
        (["--text=a", "--input_file=b"], "either --text or --input_file"),
        (["--input_file=missing.txt"], "no such file"),
        (["--text=a", "--sparsity=0"], "between 0 and 1"),
        (["--text=a", "--format=xml"], "text|jsonl|csv|eraser"),
    ],
)
def test_a_mistake_gets_one_message(agr, demo_run, flags, cause):
    finished = agr("explain", f"--workdir={demo_run}", *flags)
    assert (finished.code, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert cause in finished.err
