"""Workbooks, Parquet, the annotation tools' files, and terminals. The run and its texts are synthetic."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from agr_jax.data.formats.files import read_inputs
from agr_jax.data.spec import DataSpec
from tests.inference.stand_ins import made

ROOT = Path(__file__).parents[3]
TEXTS = ["😀 the head is golden . the body is thin .", "=1+1", "a\x0b _x0041_ b\r\n"]
ADDED = ["predicted_label", "probability", "reasons"]


@pytest.fixture
def explain(agr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in TEXTS))

    def explain(name, *flags, code=0):
        run = ROOT / "tests/fixtures/format_1/run"
        finished = agr("explain", f"--workdir={run}", f"--input_file={name}", *flags)
        assert finished.code == code, finished.err
        return finished

    return explain


@pytest.fixture
def expected(explain):
    return pd.read_json(io.StringIO(explain("in.jsonl", "--format=jsonl").out), lines=True)


def flags_of(record):
    return [int(any(a <= at < b for a, b in record.rationale)) for at in range(len(record.tokens))]


def test_a_workbook_comes_back_whole_with_our_columns(explain, expected):
    book = openpyxl.Workbook()
    for row in (["Survey"], [], ["n", "text", "twice"], [1, TEXTS[0], "=A4*2"], [], [2.5, TEXTS[1]]):
        book.active.append(row)
    book.create_sheet("Notes")["A1"] = "kept"
    book.save("in.xlsx")
    assert "text: 'text'" in explain("in.xlsx", "--output=out.xlsx").err
    book = openpyxl.load_workbook("out.xlsx")
    title, _, header, first, blank, second = book.active.values
    assert (title[0], book["Notes"]["A1"].value, any(blank)) == ("Survey", "kept", False)
    assert list(header) == ["n", "text", "twice", *ADDED]
    assert first[:5] == (1, TEXTS[0], "=A4*2", expected.label[0], pytest.approx(expected.probability[0]))
    assert second[:4] == (2.5, "=1+1", None, expected.label[1])
    assert [book.active[cell].data_type for cell in ("C4", "B6", "F6")] == ["f", "s", "s"]


def test_parquet_comes_back_with_its_types(explain, expected):
    frame = pd.DataFrame({"text": TEXTS, "at": pd.date_range("2020", periods=3), "n": [[1], [], None]})
    frame.to_parquet("in.parquet")
    explain("in.parquet", "--output=out.parquet")
    found = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(found.drop(columns=ADDED), pd.read_parquet("in.parquet"))
    assert found.predicted_label.tolist() == expected.label.tolist()


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet", "out.csv"])
def test_any_input_makes_a_table_that_reads_back(explain, expected, name):
    explain("in.jsonl", f"--output={name}")
    records = list(read_inputs(name, DataSpec(rationale_column="reasons")))
    assert [record.text.removeprefix("'" * (name == "out.csv")) for record in records] == TEXTS
    assert [record.label for record in records] == [None] * 3
    assert [record.cells["predicted_label"] for record in records] == expected.label.tolist()
    assert flags_of(records[0]) == expected["mask"][0]


def test_only_a_csv_file_has_the_byte_order_mark_that_excel_needs(explain):
    for chosen, mark in (("csv", "\ufeff"), ("jsonl", "")):
        explain("in.jsonl", f"--output=out.{chosen}")
        printed = explain("in.jsonl", f"--format={chosen}").out
        assert Path(f"out.{chosen}").read_bytes().decode() == mark + printed


def test_the_output_replaces_no_input_and_is_whole_or_absent(explain):
    before = Path("in.jsonl").read_text()
    assert "would replace the input" in explain("in.jsonl", "--output=in.jsonl", code=2).err
    assert Path("in.jsonl").read_text() == before
    Path("long.jsonl").write_text(json.dumps({"text": "a", "note": "a" * 40_000}))
    assert "32,767 characters" in explain("long.jsonl", "--output=out.xlsx", code=2).err
    assert sorted(os.listdir()) == ["in.jsonl", "long.jsonl"]


@pytest.mark.parametrize("tool", ["doccano", "label_studio"])
def test_what_people_accept_in_a_tool_reads_back(explain, expected, tool):
    out = explain("in.jsonl", f"--format={tool}").out
    if tool == "label_studio":
        Path("uncorrected.json").write_text(out)
        assert {record.label for record in read_inputs("uncorrected.json")} == {None}
        out = json.dumps([task | {"annotations": task["predictions"]} for task in json.loads(out)])
    Path("corrected").write_text(out)
    found = [(record.text, record.label, flags_of(record)) for record in read_inputs("corrected")]
    assert found == list(zip(TEXTS, expected.label, expected["mask"], strict=True))


def test_eraser_output_names_the_documents(explain):
    out = explain(ROOT / "tests/data/cases/eraser", "--format=eraser").out
    lines = [json.loads(line) for line in out.splitlines()]
    assert [(x["annotation_id"], x["rationales"][0]["docid"]) for x in lines] == [("q1", "d1"), ("q2", "d2")]


def test_noheader_is_a_flag_of_explain(explain):
    Path("in.csv").write_text("Billing question\nHello, I was charged\nbye\n")
    assert "--noheader" in explain("in.csv", code=2).err
    lines = explain("in.csv", "--noheader", "--format=jsonl").out.splitlines()
    assert [json.loads(line)["text"] for line in lines] == Path("in.csv").read_text().splitlines()


def test_a_notebook_takes_its_direction_from_the_text():
    result = made("שלום", [1])
    page = result.record()._repr_html_()
    assert 'dir="auto"><bdi><b>good</b> (0.75)</bdi>: <mark>שלום</mark>' in page


def test_a_label_s_escape_codes_reach_no_terminal(agr, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\n" + "a,\x1b[2Jx\nb,\x9by\n" * 2)
    inspected = agr("inspect", tmp_path / "a.csv")
    trained = agr("train", f"--workdir={tmp_path}/run", f"--train_file={tmp_path}/a.csv", "--method=invrat")
    for printed in (inspected.out, trained.err):
        assert "\\x1b[2Jx" in printed and printed.replace("\n", "").isprintable()


def test_a_windows_1252_terminal_gets_every_character_spelled_out_and_no_jax(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na,好\n", "utf-8")
    code = "import sys; from agr_jax.cli.main import main; main(); assert 'jax' not in sys.modules"
    command = [sys.executable, "-c", code, "inspect", tmp_path / "a.csv"]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"\\u597d" in printed
