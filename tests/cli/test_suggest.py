"""`agr suggest` writes rows to label, and they read back with the user's labels alone."""

import csv
import io
import json

import pandas as pd
import pytest

import agr_jax
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import Source, read_inputs, require_examples
from agr_jax.data.spec import DataSpec
from tests.api.test_suggestions import FIXTURES, made_up
from tests.cli.test_predict import BY_LENGTH, on, printed

TEXTS = ["+1 for the soup", "=A1 is cold", "my parcel is late", "where is my invoice"]


def written(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return f"--input_file={path}"


@pytest.fixture
def given(tmp_path):
    return written(tmp_path / "in.csv", [("id", "text"), *enumerate(TEXTS)])


def table(agr, *flags):
    return [*csv.DictReader(io.StringIO(printed(agr, "suggest", "--format=csv", *flags)))]


def trained_on(path):
    source = Source(path, DataSpec(), need_label=True)
    require_examples(source, examples := source.examples(drop_unlabelled=True))
    return [(each.text, each.label) for each in examples]


def label_the_first(path, kind):
    """Does what a person would in a spreadsheet, an editor or an annotation tool."""
    if kind == "csv":
        rows = [*csv.reader(io.StringIO(path.read_text("utf-8-sig")))]
        rows[1][rows[0].index("label")] = "mine"
        written(path, rows)
    elif kind in ("xlsx", "parquet"):
        rows = (pd.read_excel(path, dtype=str) if kind == "xlsx" else pd.read_parquet(path)).astype(
            {"label": object}
        )
        rows.loc[0, "label"] = "mine"
        rows.to_excel(path, index=False) if kind == "xlsx" else rows.to_parquet(path)
    elif kind == "label_studio":
        tasks = [task | {"annotations": []} for task in json.loads(path.read_text())]
        tasks[0]["annotations"] = [{"result": [{"from_name": "label", "value": {"choices": ["mine"]}}]}]
        path.write_text(json.dumps(tasks))
    else:
        rows = [*map(json.loads, path.read_text().splitlines())]
        rows[0] |= {"cats": ["mine"]} if kind == "doccano" else {"label": "mine"}
        path.write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "jsonl", "doccano", "label_studio"])
@pytest.mark.parametrize("run", [None, "format_4_agent", "format_3_tags"])
def test_only_what_the_user_fills_in_is_a_label(agr, given, tiny_model, tmp_path, kind, run):
    output, model = tmp_path / f"out.{kind}", on(run) if run else f"--encoder={tiny_model}"
    printed(agr, "suggest", given, model, "--count=4", f"--output={output}")
    texts = [each.text for each in read_inputs(output)]
    assert sorted(texts) == sorted(TEXTS)
    with pytest.raises(AgrError, match="no label"):
        trained_on(output)
    label_the_first(output, kind)
    assert trained_on(output) == [(texts[0], "mine")]


def test_it_picks_what_python_does_and_says_where_each_row_is(agr, tmp_path):
    texts = made_up(40)
    flags = written(tmp_path / "in.csv", [("text",), *zip(texts)]), on("format_4_agent"), "--count=3"
    picks = agr_jax.suggest(texts, 3, model=agr_jax.load(FIXTURES / "format_4_agent" / "run"))
    rows = table(agr, *flags)
    assert [*rows[0]] == [
        "text",
        "label",
        "agr_line",
        "predicted_label",
        "probability",
        "runner_up",
        "abstain",
    ]
    assert [(row["text"], int(row["agr_line"])) for row in rows] == [(texts[n], n + 2) for n in picks]
    assert printed(agr, "suggest", *flags).startswith(f"{picks[0] + 2}: {rows[0]['predicted_label']} (")
    lines = map(json.loads, printed(agr, "suggest", *flags, "--format=eraser").splitlines())
    assert [int(line["annotation_id"]) - 1 for line in lines] == picks


def test_labelled_rows_are_skipped_and_the_file_s_own_column_is_kept(agr, tmp_path):
    rows = [("text", "Category"), (TEXTS[0], "a"), (TEXTS[0], ""), *((text, "") for text in TEXTS[1:])]
    flags = written(tmp_path / "in.csv", rows), *BY_LENGTH, "--count=9"
    written(tmp_path / "done.csv", [("text", "label"), (TEXTS[1], "b"), (TEXTS[2], "")])
    found = table(agr, *flags, f"--labelled_file={tmp_path / 'done.csv'}")
    assert sorted(row["text"] for row in found) == TEXTS[2:] and [*found[0]][:3] == [
        "text",
        "Category",
        "agr_line",
    ]
    found = table(agr, *flags, "--label_column=Team")
    assert len(found) == 4 and [*found[0]][:3] == ["text", "Category", "Team"]


def test_several_targets_get_a_column_each(agr, given):
    row, *_ = table(agr, given, on("format_3_columns"), "--count=1")
    assert (row["label"], row["length"]) == ("", "") and row["predicted_length"]
    assert "label" not in table(agr, given, on("format_3_columns"), "--count=1", "--target=length")[0]


@pytest.mark.parametrize("earlier", ["predict.csv", "predict.jsonl", "explain.jsonl", "suggest.csv"])
def test_our_own_output_can_be_picked_from(agr, given, tmp_path, earlier):
    command, output = earlier.split(".")[0], tmp_path / "out.csv"
    flags = ["--count=4"] * (command == "suggest")
    printed(agr, command, given, on("format_4_agent"), *flags, f"--output={tmp_path / earlier}")
    printed(
        agr, "suggest", f"--input_file={tmp_path / earlier}", *BY_LENGTH, "--count=4", f"--output={output}"
    )
    assert "agr_predicted" not in output.read_text("utf-8")
    label_the_first(output, "csv")
    assert [label for _, label in trained_on(output)] == ["mine"]


def test_a_table_without_a_header_gets_one(agr, tmp_path):
    given = written(tmp_path / "in.csv", [(TEXTS[2], "late"), (TEXTS[3], "")])
    (row,) = table(agr, given, *BY_LENGTH, "--count=2", "--noheader")
    assert (row["text"], row["label"]) == (TEXTS[3], "")


def test_two_rounds_train_a_model(agr, tiny_model, tmp_path):
    given, earlier = written(tmp_path / "in.csv", [("text",), *zip(made_up(30))]), []
    rows = table(agr, given, f"--encoder={tiny_model}", "--count=6")
    for name in ("first", "second"):
        earlier += [[*(row | {"label": label}).values()] for row, label in zip(rows, "abcdee", strict=True)]
        written(tmp_path / f"{name}.csv", [[*rows[0]], *earlier])
        run = f"--workdir={tmp_path / name}"
        printed(agr, "train", run, f"--train_file={tmp_path / name}.csv", f"--encoder={tiny_model}")
        rows = table(agr, given, run, "--count=6")
    assert len(table(agr, given, run, "--count=30")) == 18


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([("text", "type"), ("a b", "x")], ["--count=1"], "already has a label, in 'type'"),
        ([("text",), ("?",)], ["--count=1"], "no text left"),
        ([("text",)], ["--count=1"], "no text left"),
        ([("text",), ("a",)], [], "--count=100"),
        ([("text",), ("a",)], ["--count=0"], "positive"),
        ([("text",), ("a",)], ["--count=1", "--target=a"], "goes with --workdir"),
        ([("text",), ("a",)], ["--count=1", "--output={file}"], "would replace the input"),
    ],
)
def test_a_mistake_is_named(agr, tmp_path, rows, flags, message):
    file = tmp_path / "in.csv"
    finished = agr("suggest", written(file, rows), *(flag.format(file=file) for flag in flags))
    assert finished.code == 2 and message in finished.err


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_as_corrections_only_the_rows_that_the_user_labelled_count(agr, given, tiny_model, tmp_path, kind):
    output, train = tmp_path / f"out.{kind}", tmp_path / "train.csv"
    printed(agr, "suggest", given, *BY_LENGTH, "--count=4", f"--output={output}")
    label_the_first(output, kind)
    written(train, [("text", "label"), *zip(made_up(12), ["mine", "short", "long"] * 4, strict=True)])
    flags = f"--train_file={train}", f"--corrections_file={output}", f"--encoder={tiny_model}"
    finished = agr("train", f"--workdir={tmp_path / 'run'}", *flags)
    assert finished.code == 0 and "1 correction," in finished.err
