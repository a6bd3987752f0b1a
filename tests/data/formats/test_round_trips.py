"""Awkward texts, as the csv module, pandas, openpyxl and pyarrow write them, come back as they were."""

import csv
import io

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agr_jax.core import extras
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import read_inputs
from agr_jax.data.spec import DataSpec

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

PIECES = [
    *("text,label", "review;rating", "question, type", "sep=;", "NA", "nan", "4.50", "007", "TRUE", "=1+1"),
    *("['a' 'b']", '{"text": 1}', "__label__x", "é", "好", "😀", "שלום", "soup", "it's"),
    *' ,;|\t"\n\\#',
]
texts = st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), min_size=1, max_size=5)
QUOTINGS = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]


def rows_of(texts):
    return [(text, f"class {number % 2}") for number, text in enumerate(texts)]


def read(path, **flags):
    return [(record.text, record.label) for record in read_inputs(path, DataSpec(**flags))]


@pytest.mark.parametrize("dialect", csv.list_dialects())
@seeded
@given(texts=texts, quoting=st.sampled_from(QUOTINGS), title=st.booleans())
def test_the_csv_module(write, dialect, texts, quoting, title):
    buffer = io.StringIO()
    above = [["Spring survey, by customer"], []] if title else []
    csv.writer(buffer, dialect, quoting=quoting).writerows([*above, ("text", "label"), *rows_of(texts)])
    assert read(write("a.csv", buffer.getvalue())) == rows_of(texts)


@seeded
@given(texts=texts, delimiter=st.sampled_from(",;\t|"))
def test_rows_without_quoting_come_back_or_are_refused_by_their_line(write, texts, delimiter):
    rows = rows_of(text.replace('"', "'").replace("\n", " ") for text in texts)
    path = write(
        "a.csv", "".join(f"{text}{delimiter}{label}\n" for text, label in [("text", "label"), *rows])
    )
    if broken := [line for line, (text, _) in enumerate(rows, 2) if delimiter in text]:
        with pytest.raises(AgrError, match=f"line {broken[0]}: .* Put double quotes"):
            read(path)
    else:
        assert read(path) == rows


@pytest.mark.parametrize("sep", ",;\t|")
@seeded
@given(
    texts=texts,
    quoting=st.sampled_from(QUOTINGS),
    index=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["", ".gz", ".bz2", ".xz"]),
)
def test_pandas_csv(tmp_path, sep, texts, quoting, index, encoding, ending):
    frame, path = pd.DataFrame(rows_of(texts), columns=["text", "label"]), tmp_path / f"a.csv{ending}"
    frame.to_csv(path, sep=sep, quoting=quoting, index=index, encoding="utf-8" if ending else encoding)
    assert read(path) == rows_of(texts)


@seeded
@given(texts=texts, sep=st.sampled_from(",;\t|"))
def test_pandas_csv_without_a_header(tmp_path, texts, sep):
    pd.DataFrame(rows_of(texts)).to_csv(tmp_path / "a.csv", sep=sep, header=False, index=False, quoting=1)
    assert read(tmp_path / "a.csv", header=False, text_column="1", label_column="2") == rows_of(texts)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.json", lambda frame, path: frame.to_json(path, orient="records")),
        ("a.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True, force_ascii=False)),
        ("a.parquet", pd.DataFrame.to_parquet),
        ("a.xlsx", pd.DataFrame.to_excel),
    ],
)
@seeded
@given(texts=texts)
def test_pandas_other_formats(tmp_path, name, save, texts):
    save(pd.DataFrame(rows_of(texts), columns=["text", "label"]), tmp_path / name)
    assert read(tmp_path / name) == rows_of(texts)


@seeded
@given(texts=texts, top=st.integers(3, 5), left=st.integers(1, 3))
def test_openpyxl(tmp_path, texts, top, left):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    sheet.cell(1, left, "Spring survey")
    for row, cells in enumerate([("Text", "Label"), *rows_of(texts)], top):
        for column, cell in enumerate(cells, left):
            sheet.cell(row, column, cell)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == rows_of(texts)


@seeded
@given(tokens=st.lists(st.sampled_from(PIECES), min_size=2, max_size=40))
def test_lists_that_went_through_parquet_and_then_csv(tmp_path, tokens):
    flags = [1] + [0] * (len(tokens) - 1)
    pd.DataFrame({"tokens": [tokens], "rationale": [flags]}).to_parquet(tmp_path / "a.parquet")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "a.csv")
    for name in ("a.parquet", "a.csv"):
        (record,) = read_inputs(tmp_path / name)
        assert (list(record.tokens), record.rationale) == (tokens, ((0, 1),))


def test_parquet_times_are_read_to_the_microsecond(tmp_path):
    pd.DataFrame({"text": ["a"], "at": [pd.Timestamp(1_001)]}).to_parquet(tmp_path / "a.parquet")
    assert next(read_inputs(tmp_path / "a.parquet")).cells["at"] == "1970-01-01 00:00:00.000001"


def test_a_stray_cell_far_to_the_right_is_named(tmp_path):
    book = openpyxl.Workbook()
    for _ in range(4000):
        book.active.append(["text"])
    book.active["XFD2"] = "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(AgrError, match="4,000 rows as far as column XFD are over the limit"):
        read(tmp_path / "a.xlsx")


def test_of_two_sheets_with_a_table_one_must_be_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name in ("May", "June"):
            pd.DataFrame({"text": [name], "label": [1.0]}).to_excel(book, sheet_name=name)
    with pytest.raises(AgrError, match=r"sheets 'May', 'June'. Choose with --sheet"):
        read(tmp_path / "a.xlsx")
    with pytest.raises(AgrError, match="--sheet=July is not among"):
        read(tmp_path / "a.xlsx", sheet="July")
    assert read(tmp_path / "a.xlsx", sheet="june") == [("June", "1")]


@pytest.mark.parametrize(("ending", "extra"), [("xlsx", "excel"), ("parquet", "parquet")])
def test_without_its_library_a_format_names_the_extra(tmp_path, monkeypatch, ending, extra):
    getattr(pd.DataFrame({"text": ["a"]}), f"to_{extra}")(tmp_path / f"a.{ending}")
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(AgrError, match=rf"pip install 'agr-jax\[{extra}\]'"):
        read(tmp_path / f"a.{ending}")
