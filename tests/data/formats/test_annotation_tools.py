"""Exports in the layouts of doccano, Label Studio and Prodigy. Their texts and labels are synthetic."""

import csv
import io
import json

import pytest

from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import Source
from agr_jax.data.spec import DataSpec

TEXT = "😀😀 cold soup today"
SPAN = {"start": 3, "end": 7, "text": "cold", "labels": ["why"]}


@pytest.fixture
def read(write):
    """The label and the marked words of each row."""

    def read(rows, name="a.jsonl", **flags):
        content = json.dumps(rows) if name == "a.json" else "\n".join(map(json.dumps, rows))
        source = Source(write(name, rows if isinstance(rows, str) else content), DataSpec(**flags))
        return [
            (e.label, e.rationale and " ".join(w for a, b in e.rationale for w in e.tokens[a:b]))
            for e in source.examples()
        ]

    return read


def task(*annotations, **data):
    prediction = {"result": [choice("guess")]}
    return {"id": 1, "data": {"text": TEXT, **data}, "annotations": annotations, "predictions": [prediction]}


def choice(*names, of="mood"):
    return {"from_name": of, "to_name": "text", "type": "choices", "value": {"choices": names}}


@pytest.mark.parametrize(
    ("row", "label"),
    [
        ({"cats": ["bad"], "entities": [[5, 9, "why"]]}, "bad"),  # as a browser counts
        ({"cats": ["bad"], "entities": [[3, 7, "why"]]}, "bad"),  # as a script that made the file did
        ({"label": [[5, 9, "why"]], "sentiment": "bad"}, "bad"),
        (
            {"entities": [{"id": 4, "label": "why", "start_offset": 5, "end_offset": 9}], "relations": []},
            None,
        ),
    ],
)
def test_doccano(read, row, label):
    assert read([{"id": 1, "text": TEXT, "Comments": [], **row}]) == [(label, "cold")]


def test_a_row_that_nobody_annotated_has_no_rationale(read):
    rows = [{"text": TEXT, "cats": cats, "entities": []} for cats in ([], ["bad"])]
    marked = {"text": TEXT, "cats": ["bad"], "entities": [[5, 9, "why"]]}
    assert read([*rows, marked]) == [(None, None), ("bad", ()), ("bad", "cold")]


def test_spans_are_not_counted_in_a_text_that_we_joined(read):
    row = {"title": "Some news", "body": TEXT}
    with pytest.raises(AgrError, match=r"count characters.* 'title', 'body'. Choose with --text_column"):
        read([row | {"rationale": [SPAN]}])
    assert read([row | {"rationale": [SPAN]}], text_column="body") == [(None, "cold")]
    assert read([row | {"entities": [SPAN]}]) == [(None, None)]


def test_offsets_that_drifted_follow_the_quoted_words(read):
    text = "cold\r\n" + "a\r\n" * 4 + "cold soup"
    start = len(text.replace("\r", "")) - 4
    assert read([{"text": text, "label": [{"start": start, "end": start + 4, "text": "soup"}]}]) == [
        (None, "soup")
    ]


def test_label_studio_reviews_and_ratings(read):
    reviewed = [{"result": [choice("bad")], "reviews": [{"accepted": verdict}]} for verdict in (True, False)]
    assert read(list(map(task, reviewed)), "a.json") == [("bad", None), (None, None)]
    two, five = ({"result": [{"from_name": "rating", "value": {"rating": n}}]} for n in (2, 5))
    assert read([task(two, two), task(two, five)], "a.json") == [("2", None), (None, None)]


def test_spans_past_the_text_are_refused(read):
    with pytest.raises(AgrError, match=r"line 1: .* out of range for a text of 18 characters"):
        read([{"text": TEXT, "entities": [[5, 90, "why"]]}])


def test_label_studio_json(read):
    marked = {"result": [choice("bad"), {"from_name": "label", "type": "labels", "value": SPAN}]}
    other, skipped = {"result": [choice("good")]}, {"result": [choice("good")], "was_cancelled": True}
    tasks = [
        task(marked, skipped),
        task(skipped, label="imported"),
        task(),
        task(marked, other),
        task(other | {"ground_truth": True}, marked),
    ]
    assert read(tasks, "a.json") == [
        ("bad", "cold"),
        (None, None),
        (None, None),
        (None, None),
        ("good", None),
    ]


def test_label_studio_with_several_choices(read):
    tasks = [task({"result": [choice("bad"), choice("food", of="topic")]})]
    with pytest.raises(AgrError, match=r"item 1: \['bad', 'food'\] is several labels"):
        read(tasks, "a.json", multi_label=False)
    assert read(tasks, "a.json", label_column="topic") == [("food", None)]


def test_label_studio_json_min_and_csv(read):
    row = {"text": TEXT, "id": 1, "label": [SPAN], "sentiment": "bad", "annotator": 1, "lead_time": 2.5}
    buffer = io.StringIO()
    csv.writer(buffer).writerows([row, (row | {"label": json.dumps([SPAN])}).values()])
    assert read([row], "a.json") == read(buffer.getvalue(), "a.csv") == [("bad", "cold")]
    with pytest.raises(AgrError, match=r"\['bad', 'odd'\] is several labels"):
        read([row | {"sentiment": {"choices": ["bad", "odd"]}}], "a.json", multi_label=False)
    with pytest.raises(AgrError, match=r"\['bad', 'odd'\] is several labels"):
        read('text,sentiment\na,"{""choices"": [""bad"", ""odd""]}"\n', "a.csv", multi_label=False)


def test_prodigy(read, write):
    row = {
        "text": TEXT,
        "tokens": [{"text": "😀😀", "start": 0, "end": 2, "id": 0}],
        "spans": [{"start": 3, "end": 7, "token_start": 1, "token_end": 1, "label": "why"}],
        "accept": ["bad"],
        "_view_id": "blocks",
    }
    rows = [row | {"answer": answer} for answer in ("accept", "reject", "ignore")]
    assert read(rows) == [("bad", "cold"), (None, None), (None, None)]
    assert [label for label, _ in read(rows, label_column="answer")] == ["accept", "reject", None]
    assert Source(write("b.jsonl", json.dumps(rows[0])), DataSpec()).columns.id is None
