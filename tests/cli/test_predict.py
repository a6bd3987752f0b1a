import csv
import io
import json
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from agr_jax.cli.writers import tables
from agr_jax.core import progress
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import Source, read_inputs
from agr_jax.data.spec import DataSpec
from agr_jax.inference import explainer

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEXTS = ["the lacing is handsome and quite lasting .", "+1 murky and muddy head", "?!"]
GIVEN = [f"--text={text}" for text in TEXTS]
BY_LENGTH = f"--model={__name__}:by_length", "--classes=short,long"


def by_length(texts):
    return np.array([[0.8, 0.2] if len(text) < 20 else [0.3, 0.7] for text in texts])


def on(run):
    return f"--workdir={FIXTURES / run / 'run'}"


def printed(agr, *arguments):
    finished = agr(*arguments)
    assert finished.code == 0, finished.err
    return finished.out


@pytest.mark.parametrize("run", ["format_4_agent", "format_4_selecting", "format_3_tags", "format_3_columns"])
def test_it_gives_the_verdicts_of_explain_in_json_and_in_a_table(agr, run):
    def both(kind):
        return (printed(agr, name, on(run), *GIVEN, f"--format={kind}") for name in ("predict", "explain"))

    for ours, theirs in zip(*(map(json.loads, out.splitlines()) for out in both("jsonl")), strict=True):
        assert (ours["text"], ours["abstain"]) == (
            theirs["text"],
            theirs.get("abstain", ours["text"] == "?!"),
        )
        each = ours.get("targets", {"": ours}), theirs.get("targets", {"": theirs})
        assert each[0].keys() == each[1].keys()
        for own, other in zip(*(x.values() for x in each), strict=True):
            assert (own["label"], own["probability"]) == (other["label"], other["probability"])
            assert own["runner_up"]["label"] != own["label"] and "spans" not in own
    ours, theirs = ([*csv.DictReader(io.StringIO(out))] for out in both("csv"))
    shared = ours[0].keys() & theirs[0].keys()
    assert (
        len(shared) >= 3 and not any("reasons" in name for name in ours[0]) and ours[-1]["abstain"] == "yes"
    )
    assert [{name: row[name] for name in shared} for row in ours] == [
        {name: row[name] for name in shared} for row in theirs
    ]


@pytest.mark.parametrize("kind", ["text", "eraser", "doccano", "label_studio"])
def test_the_other_formats_have_the_label_and_search_for_no_rationale(agr, kind, monkeypatch):
    label = json.loads(printed(agr, "predict", on("format_4_agent"), GIVEN[0], "--format=jsonl"))["label"]
    monkeypatch.delattr("agr_jax.inference.sufficient.selected")
    out = printed(agr, "predict", on("format_4_agent"), GIVEN[0], f"--format={kind}")
    assert label in out and "[[" not in out and "start" not in out


@pytest.mark.parametrize("ending", ["csv", "jsonl", "xlsx", "parquet"])
@pytest.mark.parametrize("run", ["format_4_agent", "format_4_selecting", "format_3_tags"])
def test_a_prediction_is_never_read_back_as_a_label(agr, tmp_path, run, ending):
    printed(agr, "predict", on(run), *GIVEN, f"--output={(output := tmp_path / f'out.{ending}')}")
    assert [each.text for each in read_inputs(output)] == TEXTS
    with pytest.raises(AgrError, match="no label column"):
        Source(output, DataSpec(), need_label=True)


def test_parquet_keeps_its_types_over_several_groups(agr, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_A_GROUP", 2)
    given = pd.DataFrame({"number": range(5), "text": ["a", "b" * 30, "c", "d" * 30, "e"]})
    given.to_parquet(tmp_path / "in.parquet")
    files = f"--input_file={tmp_path / 'in.parquet'}", f"--output={tmp_path / 'out.parquet'}"
    printed(agr, "predict", *BY_LENGTH, *files)
    assert pyarrow.parquet.ParquetFile(tmp_path / "out.parquet").num_row_groups == 3
    found = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(found[["number", "text"]], given)
    assert found.predicted_label.tolist() == ["short", "long", "short", "long", "short"]


@pytest.mark.parametrize("ending", ["csv", "jsonl", "xlsx", "parquet"])
def test_memory_does_not_grow_with_the_file(agr, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(tables, "_ROWS_A_GROUP", 32)
    held = []

    def chunks(self, *arguments, usual=explainer.Explainer._chunks):
        for chunk in usual(self, *arguments):
            held.append(tracemalloc.get_traced_memory()[0])
            yield chunk

    monkeypatch.setattr(explainer.Explainer, "_chunks", chunks)
    (given := tmp_path / "in.txt").write_text(f"{'word' * 250}\n" * 960)
    tracemalloc.start()
    try:
        printed(agr, "predict", *BY_LENGTH, f"--input_file={given}", f"--output={tmp_path / f'out.{ending}'}")
    finally:
        tracemalloc.stop()
    assert held[-1] - held[10] < 200_000  # The texts in between are 600 kB.


def test_the_first_rows_of_json_lines_do_not_wait_for_the_last(agr, tmp_path):
    (given := tmp_path / "in.jsonl").write_text('{"text": "a"}\n' * 1100 + "{broken\n")
    finished = agr("predict", *BY_LENGTH, f"--input_file={given}")
    assert finished.code == 2 and "line 1101" in finished.err and len(finished.out.splitlines()) > 1000


def test_progress_is_a_bar_with_a_total_on_a_terminal_and_lines_in_a_log(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    assert [*progress.counting_texts("ab", 2)] == ["a", "b"]
    assert capsys.readouterr().err.splitlines()[-1] == "Texts so far: 2 of 2"
    (given := tmp_path / "in.csv").write_text('text,id\n"two\nlines",1\nb,2\nc,3\n')
    source, threads = Source(given, DataSpec(), to_explain=True), {*threading.enumerate()}

    def rows():
        for thread in {*threading.enumerate()} - threads:
            if "count" in thread.name:
                thread.join()
        yield from source.documents()

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert len([*progress.counting_texts(rows(), rows=lambda: source.table.read(source.notes, ()))]) == 3
    assert "3/3" in capsys.readouterr().err


def in_words(texts):
    return ["short" if len(text) < 20 else "long" for text in texts]


def test_a_model_of_labels_alone_predicts_and_cannot_suggest(agr, tmp_path):
    (given := tmp_path / "in.txt").write_text("\n".join(TEXTS[:2]))
    flags = f"--model={__name__}:in_words", f"--input_file={given}"
    assert printed(agr, "predict", *flags, "--format=csv").splitlines()[1] == f"{TEXTS[0]},long,,,no"
    for kind in ("text", "jsonl", "eraser", "label_studio"):
        assert "long" in printed(agr, "predict", *flags, f"--format={kind}")
    assert "gives only labels" in agr("suggest", *flags, "--count=1").err
