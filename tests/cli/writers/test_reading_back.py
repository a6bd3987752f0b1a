"""A table that we write is safe in a spreadsheet, and reads back as the user's own."""

import csv
from pathlib import Path

import pandas as pd
import pytest

from agr_jax.cli import audit
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import Source, read_inputs
from agr_jax.data.spec import DataSpec

TEXTS = ["+1 for the soup", "- cold bread", "@host so slow", "=1+1", " =A1", "'tis fine", "'-1", "-1"]
ROWS = [(text, ["+ve", "-ve"][number % 2]) for number, text in enumerate(TEXTS)]
QUOTED = [("'@host' is his name", "+ve"), ("''=x", "-ve")]


def written(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read(path, **flags):
    examples = Source(path, DataSpec(**flags), need_label=True).examples()
    return [(each.text, each.label) for each in examples]


def audited(path, **flags):
    rows = [audit.FileRow(row, None) for row in read_inputs(path, DataSpec(**flags))]
    output = path.with_name("audit.csv")
    audit.write_rows(output, rows, {"label_issues": [], "duplicates": []})
    return output


def test_an_audit_reads_back_as_a_csv_as_a_workbook_and_audited_again(tmp_path):
    path = audited(written(tmp_path / "in.csv", [("text", "@team"), *ROWS, *QUOTED]))
    table = pd.read_csv(path, dtype=str, encoding="utf-8-sig")
    assert {cell[0] for cell in [*table.text, *table["'@team"]] if cell != "-1"} == {"'"}
    table.to_excel(tmp_path / "saved.xlsx", index=False)
    assert read(path, label_column="@team") == read(tmp_path / "saved.xlsx", label_column="@team")
    assert read(path, label_column="@team") == ROWS + QUOTED == read(audited(path), label_column="@team")


@pytest.mark.parametrize("header", [True, False])
def test_the_audit_of_a_table_without_a_header_reads_back(tmp_path, header):
    assert read(audited(written(tmp_path / "in.csv", ROWS), header=False), header=header) == ROWS


def test_a_users_own_file_keeps_its_apostrophes(tmp_path):
    assert read(written(tmp_path / "in.csv", [("text", "label"), *QUOTED])) == QUOTED


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_an_explained_table_reads_back(agr, agent_run, tmp_path, ending):
    given, output = (
        written(tmp_path / "in.csv", [("text", "label"), *ROWS, *QUOTED]),
        tmp_path / f"out.{ending}",
    )
    assert agr("explain", f"--workdir={agent_run}", f"--input_file={given}", f"--output={output}").code == 0
    assert read(output) == ROWS + QUOTED


@pytest.mark.parametrize("run", ["format_3_agent", "format_3_tags"])
@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_what_we_add_is_never_taken_for_labels(agr, tmp_path, run, ending):
    folder, output = Path(__file__).parents[2] / "fixtures" / run / "run", tmp_path / f"out.{ending}"
    assert (
        agr("explain", f"--workdir={folder}", "--text=my refund", "--text=?", f"--output={output}").code == 0
    )
    assert next(read_inputs(output)).text == "my refund"
    with pytest.raises(AgrError, match="no label column"):
        read(output)


def test_our_columns_are_known_in_any_spelling(tmp_path):
    path = written(
        tmp_path / "in.csv", [("Text", "Label", "Audit Score"), ("'+1", "a", ""), ("'+ b", "b", "")]
    )
    assert read(path) == [("'+1", "a"), ("+ b", "b")]


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "doccano", "label_studio"])
def test_a_label_without_evidence_is_written_and_reads_back(agr, agent_run, tmp_path, kind):
    texts, output = ["", "I was charged twice"], tmp_path / "out"
    flags = [f"--workdir={agent_run}", *(f"--text={text}" for text in texts), f"--format={kind}"]
    assert agr("explain", *flags, f"--output={output}").code == 0
    rows = [*read_inputs(output)]
    assert [row.text for row in rows] == texts and not rows[0].rationale
    if kind in ("csv", "xlsx", "parquet"):
        assert [[*row.cells.items()][-1] for row in rows] == [("no_evidence", "yes"), ("no_evidence", "no")]
