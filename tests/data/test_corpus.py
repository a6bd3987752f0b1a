import hashlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from agr_jax.core.errors import AgrError
from agr_jax.data.corpus import corpus_from_lists, load_corpus, load_test
from agr_jax.data.spec import DataSpec
from data_prep.export_splits import export

ROWS = [f"note {n} is here,{'billing' if n < 80 else 'login'},note {n}\n" for n in range(100)]
HEADER = "text,label,rationale\n"


def load(write, content, name="train.csv", **flags):
    return load_corpus(DataSpec(train_file=write(name, content), **flags))


def test_a_lone_file_is_split_by_class_and_scored_on_its_dev_rows(write, caplog):
    spec = DataSpec(train_file=write("a.csv", HEADER + "".join(ROWS)))
    corpus = load_corpus(spec)
    assert Counter(e.label for e in corpus.dev) == {"billing": 8, "login": 2}
    assert len({e.tokens for e in corpus.train + corpus.dev}) == 100
    assert {e.rationale for e in corpus.train} == {((0, 2),)} and {e.rationale for e in corpus.dev} == {None}
    assert [(e.tokens, e.rationale) for e in corpus.test] == [(e.tokens, ((0, 2),)) for e in corpus.dev]
    assert corpus.test_is_dev and "scores are on the 10 dev rows" in caplog.text
    assert load_test(spec, corpus.classes) == corpus.test
    assert corpus.sources == {spec.train_file: hashlib.sha256(Path(spec.train_file).read_bytes()).hexdigest()}


def test_the_dev_split_ignores_row_order_and_keeps_copies_together(write):
    forward = load(write, HEADER + "".join(ROWS * 2))
    backward = load(write, HEADER + "".join(reversed(ROWS * 2)), "b.csv")
    assert {e.tokens for e in forward.dev} == {e.tokens for e in backward.dev}
    assert not {e.tokens for e in forward.dev} & {e.tokens for e in forward.train}


def test_the_fingerprint_follows_the_examples_and_not_the_bytes(write):
    content = HEADER + "".join(ROWS)
    fingerprint = load(write, content).fingerprint
    assert load(write, content.replace(",", ";").encode("utf-16"), "b.csv").fingerprint == fingerprint
    assert load(write, content.replace("5 is", "5 was"), "c.csv").fingerprint != fingerprint


def test_overlap_with_test_is_removed_from_train_unless_kept(write, caplog):
    spec = DataSpec(
        train_file=write("a.csv", HEADER + "".join(ROWS)),
        dev_file=write("b.csv", "text,label\nother,Login\n"),
        test_file=write("c.csv", "text,label\nNote 3 is here,billing\nnew,\n"),
    )
    corpus = load_corpus(spec)
    assert len(corpus.train) == 99 and all(e.tokens[1] != "3" for e in corpus.train)
    assert "1 of 100 training texts is also in the test set" in caplog.text
    assert [e.label for e in corpus.dev + corpus.test] == ["login", "billing", None]
    assert len(load_corpus(spec, keep_overlap=True).train) == 100
    Path(spec.train_file).unlink()
    assert load_test(spec, corpus.classes) == corpus.test


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["pos ", "Pos", "pos", "NA"], ("NA", "pos")),
        (["10", "2.0", "2", "-1", "2.5"], ("-1", "2", "2.5", "10")),
        (["4.50", "4.5", "1.5", "1.0", "1"], ("1", "1.5", "4.5")),
        (["1.5", "1.500", "01", "1"], ("01", "1", "1.5", "1.500")),
        (["4.5", "4.5", "4.5e0", "1", "NaT"], ("1", "4.5")),
        (["a\x7f", "a", "b"], ("a", "b")),
        (["C", "C#", "C#/.NET"], ("C", "C#", "C#/.NET")),
        (['"4,5"', '"4,50"', '"1,5"'], ("1,5", "4,5")),
        (["1", "0", "nan", "#N/A", "NULL", "<NA>", "None", "#DIV/0!", "-"], ("0", "1")),
        (["True", "False", "NaN"], ("False", "True")),
        (["None", "mild", "nan"], ("mild", "nan", "None")),
        (["pos\u200b", "\ufeffpos", "po\u00ads", "pos", "neg\u200e", "neg", "\u200b"], ("neg", "pos")),
        (["['pos']", "pos", '"[""neg""]"', "[]", "[urgent]"], ("[urgent]", "neg", "pos")),
        (["C#", "C", "Issue #1", "Issue"], ("C", "C#", "Issue", "Issue #1")),
        (['"Billing, refunds"', "Billing", "Login"], ("Billing", "Billing, refunds", "Login")),
    ],
)
def test_classes(write, labels, classes):
    rows = "".join(f"row {n},{label}\n" for n, label in enumerate(labels * 2))
    assert load(write, "text,label\n" + rows).classes == classes


def test_a_test_file_s_numbers_map_on_to_the_classes(write, caplog):
    path = write("a.csv", "text,label\na,4.50\nb,#N/A\nc,1.0\n")
    assert [e.label for e in load_test(DataSpec(), ("1", "4.5"), path)] == ["4.5", None, "1"]
    assert "'#N/A' counts as no label" in caplog.text


def test_a_named_rationale_column_need_only_be_in_the_test_file(write, caplog):
    train, test = "text,label\n" + "a,x\nb,y\n" * 2, write("test.csv", "text,label,why\nc d,x,d\n")
    assert load(write, train, test_file=test, rationale_column="why").test[0].rationale == ((1, 2),)
    load(write, train, test_file=test, rationale_column="wyh")
    assert "No test row has a rationale in --rationale_column=wyh" in caplog.text


def test_a_class_of_one_example_is_pointed_out(write, caplog):
    load(write, HEADER + "".join(ROWS) + "Total,100,\n")
    assert "line 102: only one example each of '100'" in caplog.text


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("text,label\na,x\nb,X\n", {}, "only one class"),
        ("text,label\na,x\nb,y\n", {}, "each class has only one example"),
        ("text,label\n", {}, "has no examples"),
        ("text,predicted_label\na,x\nb,y\n", {}, "no label column"),
        ("text,spam,length\na,1,7\n", {}, "no label column"),
        ("text,label\na,x\n", {"environment_column": "site"}, "--environment_column=site is not among"),
        ("text,label\n" + "".join(f"a,{n}\n" for n in range(1001)), {}, "line 1002: .* 1,000 classes"),
    ],
    ids=range(7),
)
def test_unusable_training_files(write, content, flags, message):
    with pytest.raises(AgrError, match=message):
        load(write, content, **flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"dataset": "wine"}, "Unknown --dataset=wine. Choose from demo, beer"),
        ({"dataset": "hotel", "aspect": "aroma"}, "Choose from location, service, cleanliness"),
        ({"dataset": "beer", "train_file": "a.csv"}, "Give only one"),
        ({"dev_file": "a.csv"}, "Add --train_file"),
        ({"train_file": "absent.csv"}, "absent.csv: no such file"),
        ({"train_file": "."}, "is a folder"),
        ({"dataset": "beer", "data_dir": "absent"}, "reviews.260k.train.txt.*Run `agr prepare beer"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(AgrError, match=message):
        DataSpec(**flags).resolved()


def test_resolving_fills_in_defaults_once(write, tmp_path, monkeypatch):
    write("a.csv", "")
    monkeypatch.chdir(tmp_path)
    assert DataSpec().resolved() == DataSpec("demo", "appearance") == DataSpec().resolved().resolved()
    assert DataSpec(train_file="a.csv").resolved() == DataSpec(train_file=str(tmp_path / "a.csv"))


def test_lists_and_arrays():
    texts = np.array(["It isn't flat", "Flat", "", "Fine"])
    corpus = corpus_from_lists(texts, np.array([1.0, 0.0, 1.0, np.nan]), [["a b"]], [1], np.arange(4))
    assert [(e.tokens, e.label, e.environment) for e in corpus.train] == [
        (("It", "is", "n't", "flat"), "1", "0"),
        (("Flat",), "0", "1"),
    ]
    assert (corpus.dev[0].tokens, corpus.classes) == (("a b",), ("0", "1"))
    with pytest.raises(AgrError, match="4 texts but 1 label\\."):
        corpus_from_lists(texts, [1])
    assert [*corpus_from_lists(texts, np.eye(2)[[0, 1, 0, 1]]).classes] == ["0", "1"]


def test_the_synthetic_demo_cannot_be_solved_by_position(caplog):
    corpus = load_corpus(DataSpec())
    assert corpus.synthetic and "(synthetic)" in caplog.text
    assert all(40 <= len(e.tokens) <= 64 for e in corpus.train + corpus.dev + corpus.test)
    assert len({e.environment for e in corpus.dev}) == 2
    spans = [e.rationale[0] for e in corpus.test]
    marked = sum(end - start for start, end in spans)
    assert marked / sum(len(e.tokens) for e in corpus.test) == pytest.approx(0.2, abs=0.02)
    assert sum(max(0, min(end, 10) - start) for start, end in spans) / marked < 0.3
    for word, label in (("golden", "positive"), ("murky", "negative")):
        assert {e.label for e in corpus.test if word in e.tokens[slice(*e.rationale[0])]} == {label}
    decoys = [e.label == "positive" for e in corpus.train if "floral" in e.tokens]
    assert 0.6 < np.mean(decoys) < 0.8


def test_exported_splits_load_as_the_same_corpus(tmp_path):
    corpus = load_corpus(DataSpec())
    export(corpus, tmp_path)
    files = {f"{split}_file": str(tmp_path / f"{split}.jsonl") for split in ("train", "dev", "test")}
    again = load_corpus(DataSpec(**files, environment_column="environment"))
    assert (again.fingerprint, again.test) == (corpus.fingerprint, corpus.test)


def test_another_process_makes_the_same_demo_without_jax():
    code = (
        "import sys, agr_jax.core.text.vocabulary; from agr_jax.data.corpus import *;"
        "print(load_corpus(DataSpec()).fingerprint, 'jax' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2])
    assert printed.split() == [load_corpus(DataSpec()).fingerprint, "False"]


NUMBERED = [f"text {number}" for number in range(40)]
ALTERNATING = ["a", "b"] * 20


@pytest.mark.parametrize("copied", [10, 30, 40])
def test_no_text_is_in_both_train_and_dev(write, caplog, copied):
    rows = [f"{text},{label}\n" for text, label in zip(NUMBERED, ALTERNATING, strict=True)]
    dev_rows = "".join(rows[:copied]).upper() + "fresh,a\n"
    files = write("train.csv", "text,label\n" + "".join(rows)), write("dev.csv", "text,label\n" + dev_rows)
    spec = DataSpec(train_file=str(files[0]), dev_file=str(files[1]))
    of_lists = corpus_from_lists(
        NUMBERED, ALTERNATING, [*NUMBERED[:copied], "fresh"], [*ALTERNATING[:copied], "a"]
    )
    for corpus in (load_corpus(spec), of_lists):
        train, dev = ({example.key for example in each} for each in (corpus.train, corpus.dev))
        assert not train & dev and (len(train), len(dev)) == ((30, 11) if copied == 10 else (36, 5))
    assert f"{copied} of 40 training texts are also in the dev set" in caplog.text
    kept = load_corpus(spec, keep_overlap=True)
    assert len(kept.train) == 40 and load_corpus(spec).as_recorded(kept.fingerprint).train == kept.train
    scored = {example.key for example in load_test(spec, ("a", "b"), "", of_lists.dev_was_replaced)}
    assert scored == {example.key for example in load_corpus(spec).dev}
