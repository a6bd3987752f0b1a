"""Several label columns, and multi-label data, as people write them down."""

import json

import numpy as np
import pandas
import pytest

from agr_jax.cli import inspect
from agr_jax.core.documents import Document, Targets
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import labels_of
from agr_jax.core.settings.groups import TextSettings
from agr_jax.data.corpus import corpus_from_lists, load_corpus, load_test
from agr_jax.data.formats.files import Source
from agr_jax.data.spec import DataSpec
from agr_jax.data.splits import split_dev
from agr_jax.data.vocabularies import build_vocabulary
from agr_jax.training.dataset import encoded

TAGS = [["billing"], ["billing", "login"], ["login"], [], ["late"], ["billing", "late"]]


@pytest.fixture
def read(write, command):
    def read(content, *flags, name="a.csv", key="labels"):
        lines = command(inspect, write(name, content), "--format=jsonl", *flags).splitlines()
        return [json.loads(line).get(key) for line in lines]

    return read


def table(cell, header="tags"):
    return f"text\t{header}\n" + "".join(f"text {n}\t{cell(tags)}\n" for n, tags in enumerate(TAGS))


def flags(yes, no):
    return table(
        lambda tags: "\t".join(yes if x in tags else no for x in ("billing", "late", "login")),
        "billing\tlate\tlogin",
    )


@pytest.mark.parametrize(
    "content",
    [
        *(table(separator.join) for separator in (",", ", ", ";", " ; ", "|", "#")),
        table(repr),
        table(lambda tags: str(np.array(tags))),
        table(lambda tags: "".join(f"{tag};" for tag in reversed(tags))),
        table(";".join).replace("billing;late", "Billing, late"),
        flags("1", "0"),
        flags("1.0", "0.0"),
        flags("TRUE", "FALSE"),
        flags("x", ""),
    ],
)
def test_every_spelling_gives_the_same_labels(read, content):
    assert read(content, name="a.tsv") == TAGS


def test_lists_and_objects_in_json(read):
    def lines(cell):
        return "".join(json.dumps({"text": "a", "labels": cell(tags)}) + "\n" for tags in TAGS)

    assert read(lines(list), name="a.jsonl") == TAGS
    names = "billing", "late", "login"
    assert read(lines(lambda tags: {x: float(x in tags) for x in names}), name="a.jsonl") == TAGS
    by_place = [[str(names.index(tag)) for tag in tags] for tags in TAGS]
    assert read(lines(lambda tags: [int(x in tags) for x in names]), name="a.jsonl") == by_place


def test_fasttext_lines(read):
    assert read("__label__x a\n__label__y __label__x b\n", name="a.txt") == [["x"], ["x", "y"]]


def test_a_name_may_hold_another_separator(read):
    found = read('text,tags\na,"Billing, refunds|C#"\nb,C#\nc,"Billing, refunds"\n')
    assert found == [["Billing, refunds", "C#"], ["C#"], ["Billing, refunds"]]


def test_the_flag_settles_what_the_file_does_not(read):
    apart = 'text,label\na,"x,y"\nb,z\n'
    assert read(apart, key="label") == ["x,y", "z"]
    assert read(apart, "--multi_label") == [["x", "y"], ["z"]]
    assert read("text,label\na,x;y\nb,x\n", "--nomulti_label", key="label") == ["x;y", "x"]


def test_a_decimal_comma_is_asked_about(read):
    stars = "text;stars\na;3\nb;3,5\nc;4,5\nd;4\ne;5\n"
    with pytest.raises(AgrError, match=r"line 3: '3,5' may be one number or several labels"):
        read(stars)
    assert read(stars, "--nomulti_label", key="label") == ["3", "3,5", "4,5", "4", "5"]
    assert read("text;label\na;2,0\nb;0,1\nc;0\nd;1,2\ne;1\n") == [
        ["0", "2"],
        ["0", "1"],
        ["0"],
        ["1", "2"],
        ["1"],
    ]


def test_columns_have_their_own_classes_and_blanks(read):
    content = "Review,Food,Stars\na,good,1\nb,Good ,\nc,,5.0\nd,good,NA\ne,,\n"
    assert read(content, "--label_column=food, stars") == [
        {"Food": "good", "Stars": "1"},
        {"Food": "good", "Stars": None},
        {"Food": None, "Stars": "5"},
        {"Food": "good", "Stars": None},
        None,
    ]


def test_a_stray_cell_does_not_drop_its_column(read, write):
    table = "text,a,b,count\nw,1,0,0\nx,{},1,1\ny,0,0,2\nz,1,1,0\n"
    train = Source(write("a.csv", table.format("#N/A")), DataSpec()).examples()
    assert [(each.label_of("a"), each.label_of("b")) for each in train[:2]] == [("yes", "no"), (None, "yes")]
    with pytest.raises(AgrError, match="line 3: the column 'a' has 'maybe'"):
        read(table.format("maybe"))


def test_named_columns_of_0_and_1_are_tags_only_if_sparse_and_complete(read):
    named = "--label_column=a,b"
    assert read("text,a,b\nx,1,0\ny,0,0\n", named) == [["a"], []]
    assert read("text,a,b\nx,1,0\ny,1,1\n", named) == [{"a": "1", "b": "0"}, {"a": "1", "b": "1"}]
    assert read("text,a,b\nx,1,0\ny,0,\n", named) == [{"a": "1", "b": "0"}, {"a": "0", "b": None}]
    assert read("text,a,b\nx,1,0\ny,1,1\n", named, "--multi_label") == [["a"], ["a", "b"]]


@pytest.mark.parametrize(
    ("header", "given"),
    [("food_rationale,staff_rationale", []), ("p,q", ["--rationale_column=p,q"])],
)
def test_each_column_may_have_its_rationales(read, header, given):
    content = f"text,food,staff,{header}\ncold soup but kind staff,bad,good,cold soup,kind\nfine,ok,,fine,\n"
    found = read(content, "--label_column=food,staff", *given, key="rationales")
    assert found == [{"food": [[0, 2]], "staff": [[3, 4]]}, {"food": [[0, 1]]}]


def test_a_span_goes_to_the_label_that_tags_it(read):
    row = {
        "text": "late and locked",
        "cats": ["late", "login"],
        "entities": [[0, 4, "late"], [9, 15, "login"]],
    }
    assert read(json.dumps(row), name="a.jsonl", key="rationales") == [{"late": [[0, 1]], "login": [[2, 3]]}]


def test_what_inspect_prints_reads_back(write, command):
    content = "text,food,staff,food_rationale\ncold soup,bad,good,cold\nfine,ok,,\n"
    printed = command(inspect, write("a.csv", content), "--format=jsonl", "--label_column=food,staff")
    assert command(inspect, write("b.jsonl", printed), "--format=jsonl") == printed


@pytest.mark.parametrize(
    ("content", "spec", "message"),
    [
        ("text,a,b\nx,p,q\n", {"label_column": "a,c"}, "--label_column=c is not among"),
        ("text,a,b\nx,p,q\ny,r,q\n", {"label_column": "a,b"}, "column 'b', has only one class"),
        ("text,a,b\nx,p,\ny,r,\n", {"label_column": "a,b"}, "column 'b', has no label"),
        (
            "text,a,b\nx,1,0\ny,2,1\n",
            {"label_column": "a,b", "multi_label": True},
            "line 3: the column 'a' has '2'",
        ),
        ("text,label\nx,a;b\ny,a\n", {}, "every row has the label 'a'"),
        (
            "text,label\nx,\"['a', 'b']\"\ny,a\n",
            {"multi_label": False},
            "line 2: .* --nomulti_label asks for one",
        ),
        ("text,a,b,r\nx,p,q,x\n", {"label_column": "a,b", "rationale_column": "r,r,r"}, "a name for each"),
    ],
)
def test_mistakes_are_named(write, content, spec, message):
    with pytest.raises(AgrError, match=message):
        load_corpus(DataSpec(train_file=write("a.csv", content), **spec))


def test_a_later_file_may_have_some_of_the_targets(write, caplog):
    columns = {"food": ("bad", "good"), "staff": ("bad", "good")}
    spec = DataSpec(train_file="gone.csv", label_column="food,staff")
    (found,) = load_test(spec, Targets(columns, False), write("a.csv", "text,Staff\nx,GOOD\n"))
    assert found.labels == {"food": None, "staff": "good"}
    plain = write("b.csv", "text,label\nx,bad\n")
    assert load_test(spec, Targets(columns, False, "food"), plain)[0].labels == {"food": "bad", "staff": None}
    with pytest.raises(AgrError, match="say which one it is with --target"):
        load_test(spec, Targets(columns, False), plain)
    tags = Targets(dict.fromkeys("ab", ("no", "yes")), True)
    (found,) = load_test(DataSpec(train_file="gone.csv"), tags, write("c.csv", "text,label\nx,A;new\n"))
    assert (found.label_of("a"), found.label_of("b")) == ("yes", "no")
    assert "'new' were not seen in training" in caplog.text


def test_a_label_may_have_the_name_of_its_column(write):
    spec = DataSpec(train_file="gone.tsv", header=False, text_column="1", label_column="2")
    tags = Targets(dict.fromkeys("12", ("no", "yes")), True)
    assert load_test(spec, tags, write("a.tsv", "some words\t1,2\n"))[0].labels.names == ["1", "2"]


def test_dev_gets_rare_labels_and_train_keeps_every_class():
    rows = [{"a": "pq"[n % 2], "b": "rare" if n < 10 else "usual"} for n in range(300)]
    rows += [{"a": "once", "b": "twice"}, {"a": "p", "b": "twice"}]
    train, dev = split_dev([Document((str(n),), labels=row) for n, row in enumerate(rows)], "")
    assert sum(each.labels["b"] == "rare" for each in dev) == 1
    assert {pair for each in train for pair in each.classes} == {pair for row in rows for pair in row.items()}


def test_lists_that_now_and_then_repeat_a_label_are_still_multi_label():
    labels = [[one, other] for one in "abc" for other in "abc"] * 5
    corpus = corpus_from_lists([f"text {n}" for n in range(45)], labels)
    assert corpus.multi_label and [*corpus.classes] == [*"abc"]


def test_a_mostly_blank_column_is_in_the_sample_of_dev():
    labels = [{"a": "pq"[n % 2], "b": "rs"[n % 2] if n < 20 else None} for n in range(3000)]
    corpus = corpus_from_lists([f"text {n}" for n in range(3000)], labels)
    data = encoded(corpus, build_vocabulary(corpus), TextSettings(dev_examples=10, max_length=8), "")
    assert ((labels_of(data.dev_examples, corpus.targets) >= 0).sum(axis=0) >= [10, 2]).all()


def test_python_tables_and_lists():
    texts, frame = (
        [f"text {n}" for n in range(24)],
        pandas.DataFrame({"a": ["p", "q"] * 12, "b": [1, 2, None] * 8}),
    )
    for labels in (frame, frame.to_dict("list"), frame.to_dict("records")):
        classes = corpus_from_lists(texts, labels).classes
        assert (classes, classes.multi_label) == ({"a": ("p", "q"), "b": ("1", "2")}, False)
    classes = corpus_from_lists(texts, TAGS * 4).classes
    assert ([*classes], classes.multi_label) == (["billing", "late", "login"], True)


def test_beer_scores_each_aspect_on_the_reviews_that_it_would_alone(write):
    marks = [([[0, 1]], []), ([[1, 2]], [[0, 1]])]
    lines = [{"x": ["a", "b"], "y": [0.9, 0.1, 0.5, 0.5, 0.2], "0": one, "1": two} for one, two in marks]
    spec = DataSpec(dataset="beer", aspect="Appearance, aroma,overall")
    classes = Targets(dict.fromkeys(("appearance", "aroma", "overall"), ("negative", "positive")), False)
    first, second = load_test(spec, classes, write("a.json", "\n".join(map(json.dumps, lines))))
    assert first.labels == {"appearance": "positive", "aroma": None, "overall": "negative"}
    assert second.rationales == {"appearance": ((1, 2),), "aroma": ((0, 1),)}
