"""Labels in containers, and numbers as labels, from every kind of file and from Python."""

import json

import pandas
import pyarrow
import pyarrow.parquet
import pytest

from agr_jax.core.documents import Present, Targets
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import Source
from agr_jax.data.lists import examples_to_score
from agr_jax.data.spec import DataSpec


def shown(examples):
    return [e.labels.names if isinstance(e.labels, Present) else e.labels or e.label for e in examples]


def labels_in(path, classes=None, **flags):
    return shown(Source(path, DataSpec(**flags)).examples(classes))


@pytest.fixture(params=["csv", "json in csv", "jsonl", "parquet", "python"])
def read(request, tmp_path):
    def read(cells, classes=None):
        path, frame = tmp_path / "a", pandas.DataFrame({"text": "some words", "label": cells})
        if request.param == "python":
            return shown(examples_to_score(frame["text"], cells, None, None, classes))
        if request.param == "parquet":
            frame.to_parquet(path)
        elif request.param == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            written = [c if isinstance(c, str) or request.param == "csv" else json.dumps(c) for c in cells]
            frame.assign(label=written).to_csv(path, index=False)
        return labels_in(path, classes)

    return read


def answers(*values, status="submitted"):
    return [{"value": value, "user_id": f"u{n}", "status": status} for n, value in enumerate(values)]


BITS = [(1, 1, 0), (0, 0, 1), (0, 0, 0)]


@pytest.mark.parametrize(
    "spell",
    [
        tuple,
        str,
        lambda bits: [*map(str, bits)],
        lambda bits: [str(float(bit)) for bit in bits],
        lambda bits: [str(bool(bit)) for bit in bits],
        lambda bits: ",".join(map(str, bits)),
        lambda bits: " ".join(map(str, bits)),
    ],
)
def test_a_vector_of_flags(read, spell):
    assert read([*map(spell, BITS)]) == [["0", "1"], ["2"], []]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([("a", "b"), ("a",), ()], [["a", "b"], ["a"], []]),
        (["{'a', 'b'}", "{'a'}", "set()"], [["a", "b"], ["a"], []]),
        (["{a,b}", "{c}"], [["a", "b"], ["c"]]),
        (["(a, b)", "c"], [["a", "b"], ["c"]]),
        (["#a #b", "#a", "Issue #1"], [["#a", "#b"], ["#a"], ["Issue #1"]]),
        (["(none)", "(0, 5]", "[5, 9)"], ["(none)", "(0, 5]", "[5, 9)"]),
        ([[0, 1], [1], [2]], [["0", "1"], ["1"], ["2"]]),
        ([{"pos": 1.0, "neg": 0.0}, {"pos": 0.0, "neg": 1.0}], ["pos", "neg"]),
        ([{"pos": True, "neg": False}, {"pos": False, "neg": True}], ["pos", "neg"]),
        ([[0, 0, 1], [1, 0, 0]], ["2", "0"]),
        ([[{"taxonomy": [[top, "Other"]]}] for top in "AB"], ["A > Other", "B > Other"]),
        ([{"taxonomy": [["A", "x"], ["B", "x"]]}, {"taxonomy": [["A"]]}], [["A > x", "B > x"], ["A"]]),
        ([{"taxonomy": [["A > B"]]}, {"taxonomy": [["A", "B"]]}], ["'A > B'", "A > B"]),
        ([["a", "a"], ["b", "b", "b"]], ["a", "b"]),
        ([{"rater_1": "a", "rater_2": other} for other in "ab"], ["a", None]),
        (
            [answers("a", "a"), answers("a", "b"), answers("b") + answers("a", status="discarded")],
            ["a", None, "b"],
        ),
        ([answers(["a", "b"], ["b", "a"]), answers(["a"], status="draft")], [["a", "b"], None]),
        ([["x: a", "y: b"], ["y: c", "x: d"]], [{"x": "a", "y": "b"}, {"x": "d", "y": "c"}]),
        ([["x: a", "x: b"], ["y: c"]], [["x: a", "x: b"], ["y: c"]]),
    ],
)
def test_a_container_is_read_for_what_it_is(read, cells, labels):
    assert read(cells) == labels


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([["a", "a", "b"], ["b", "b", "b"]], "each annotator"),
        ([[1, 0, 0], [0, 1]], "0/1 lists of one length"),
        ([[0.2, 0.8], [0.9, 0.1]], "holds scores"),
        ([{"a": 0.2, "b": 0.8}], "holds scores"),
        ([[["A", "x"]], [["B", "x"]]], "paths or annotators' answers"),
        ([[{"name": "a"}]], "holds lists or objects"),
        ([{"label": [0, 1], "annotator_id": [4, 7]}], "several annotators"),
        (["['a', 'b'"], "cannot be read"),
    ],
)
def test_or_refused_with_the_cause(read, cells, cause):
    with pytest.raises(AgrError, match=cause):
        read(cells)


@pytest.mark.parametrize(
    "codes",
    [
        ["1.1", "1.10"],
        ["010", "10"],
        ["1", "1,000", "2", "2,000"],
        ["1", "1.000"],
        ["1.0", "1", "1.1"],
        ["1e3", "1000"],
    ],
)
def test_codes_that_are_equal_as_numbers_stay_apart(read, codes):
    assert read(codes) == read(codes, codes) == codes


def test_floats_are_whole_numbers(read):
    assert read(["1.0", "1", "2.00", "nan"]) == ["1", "1", "2", None]
    assert read([1.0, 2.0]) == ["1", "2"]


@pytest.mark.parametrize(
    ("cells", "classes", "labels"),
    [
        (["1.0", "1.1"], ("1", "1.1"), ["1", "1.1"]),
        (["1", "2"], ("01", "02"), ["01", "02"]),
        ([{"taxonomy": [["A", "x"]]}], ("x", "y"), ["x"]),
        ([{"a": 1, "b": 0}], Targets(dict.fromkeys("ab", ("no", "yes")), True), [["a"]]),
        ([["x: a"]], Targets(dict.fromkeys("xy", ("a", "b")), False), [{"x": "a", "y": None}]),
    ],
)
def test_a_later_file_is_read_as_the_run_was_trained(read, cells, classes, labels):
    assert read(cells, classes) == labels


@pytest.mark.parametrize(
    ("cells", "classes"), [(["1.1", "1.10"], ("1.1", "2")), (["1.100"], ("1.1", "1.10"))]
)
def test_a_code_is_not_taken_for_its_neighbour(read, cells, classes):
    with pytest.raises(AgrError, match="was not seen in training"):
        read(cells, classes)


def test_a_run_reads_its_own_file_by_its_own_classes(write):
    path = write("a.csv", "text,label\na,1.1\nb,1.10\n")
    assert labels_in(path, ("1.1", "2"), train_file=path) == ["1.1", "1.1"]
    assert labels_in(write("b.csv", 'text,label\na,"(1, 0)"\n'), ("(0, 1)", "(1, 0)")) == ["(1, 0)"]


@pytest.mark.parametrize("save", ["to_csv", "to_json", "to_parquet"])
def test_dotted_names_and_discarded_answers(tmp_path, caplog, save):
    path, options = tmp_path / "a", {"orient": "records"} if save == "to_json" else {}
    votes = [answers("a", "a"), answers("b", status="discarded")]
    nested = {"doc": [{"en": {"body": "some words"}}] * 2, "work": [{"votes": each} for each in votes]}
    getattr(pandas.DataFrame(nested), save)(path, **options)
    for name in ("work.votes", "work.votes.value"):
        source = Source(path, DataSpec(text_column="doc.en.body", label_column=name), need_label=True)
        assert [(e.text, e.label) for e in source.examples()] == [("some words", "a"), ("some words", None)]
        assert "discarded or disagree" in source.notes.summary()[0]
    flat = {"text": "x", "label.responses": [["a", "b"]] * 2}
    flat["label.responses.status"] = [["discarded", "submitted"], ["submitted"] * 2]
    getattr(pandas.DataFrame(flat), save)(path, **options)
    assert labels_in(path) == ["b", None]


def test_nested_exports_need_no_flags(write):
    row = {
        "fields": {"text": "x"},
        "suggestions": {"label": {"value": "b"}},
        "responses": {"label": answers("a")},
    }
    assert labels_in(write("a.jsonl", json.dumps(row))) == ["a"]
    path = write("b.jsonl", json.dumps({"data": {"text": "x"}, "label": "a"}))
    assert labels_in(path) == labels_in(path, text_column="data.text") == ["a"]


def test_accepting_or_rejecting_one_label_makes_two_classes(write):
    rows = ({"text": "x", "label": "spam", "answer": each} for each in ("accept", "reject", "ignore"))
    path = write("a.jsonl", "\n".join(map(json.dumps, rows)))
    assert labels_in(path) == labels_in(path, ("not spam", "spam")) == ["spam", "not spam", None]
    assert labels_in(path, ("ham", "spam")) == ["spam", None, None]


NAMES = {"_type": "ClassLabel", "names": ["neg", "pos"]}


@pytest.mark.parametrize(
    ("cells", "feature", "classes", "labels"),
    [
        ([1, -1], NAMES, None, ["pos", None]),
        ([1, -1], NAMES, ("0", "1"), ["1", None]),
        ([[0, 1], [1, 0]], {"_type": "Sequence", "feature": NAMES}, None, [["neg", "pos"]] * 2),
        ([{"a": 0, "b": 1}], {"a": NAMES, "b": NAMES}, None, [{"a": "neg", "b": "pos"}]),
        (pyarrow.array([{"a": 0, "b": 1}], pyarrow.map_(pyarrow.string(), pyarrow.int8())), {}, None, ["b"]),
    ],
)
def test_parquet_s_own_types(tmp_path, cells, feature, classes, labels):
    described = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    table = pyarrow.table({"text": ["x"] * len(cells), "label": cells}, metadata=described)
    pyarrow.parquet.write_table(table, tmp_path / "a")
    assert labels_in(tmp_path / "a", classes) == labels


def test_empty_objects_are_no_labels(write):
    path = write("a.jsonl", '{"text": "a", "cats": {}}\n' * 2)
    assert labels_in(path, multi_label=False) == [None, None]
