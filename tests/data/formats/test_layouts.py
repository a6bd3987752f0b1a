"""Folders of classes, files without labels, and text that only looks like one text a line."""

import pytest

from agr_jax.core.errors import AgrError
from agr_jax.data.corpus import load_corpus
from agr_jax.data.formats.files import Source, read_inputs
from agr_jax.data.spec import DataSpec


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "the soup was cold\nwell, the bread was fine\nbest in town\n"),
        ("a.txt", "0 the soup was cold\n1 the bread was fine\n"),
        ("a.csv", "text\nthe soup was cold\nthe bread was fine\n"),
        ("a.jsonl", '{"text": "cold soup"}\n{"text": "fine bread"}\n'),
        ("a.jsonl", '{"text": "cold soup", "label": null}\n{"text": "fine bread", "label": ""}\n'),
    ],
)
def test_a_training_file_without_labels_is_refused_as_such(write, name, content, header):
    with pytest.raises(AgrError, match="no labels"):
        load_corpus(DataSpec(train_file=write(name, content), header=header))


@pytest.mark.parametrize("line", ["{0}\t{1}", "{1}\t{0}", "{0},{1}", "{1};{0}", "{0}|{1}"])
def test_a_table_under_any_name_never_has_its_labels_in_its_texts(write, line):
    rows = [("the soup was cold", "neg"), ("a quiet terrace", "pos"), ("a rude host", "neg")]
    path = write("a.txt", "\n".join(line.format(*row) for row in rows))
    with pytest.raises(AgrError, match="--noheader"):
        read_inputs(path)
    assert [(each.text, each.label) for each in read_inputs(path, DataSpec(header=False))] == rows


@pytest.mark.parametrize(
    "lines",
    [
        ["Hi, my card is late", "Hello, it is lost", "Hi, it broke", "Hello, thanks"],
        ["\tthe soup was cold", "\tthe bread was fine"],
        ["汤很冷,服务很慢", "面包很好,我们很满意"],
        ["I paid 1,000 for it", "it was 2,500 at first"],
        ["note: cold soup", "version: the second", "one\ttab"],
    ],
)
def test_lines_with_marks_in_them_stay_texts(write, lines):
    assert [each.text for each in read_inputs(write("a.txt", "\n".join(lines)))] == lines


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ('# bot\nversion: "3.1"\n\nnlu:\n- intent: greet\n', "YAML"),
        ("## intent:greet\n- hello\n", "Markdown"),
        ('<?xml version="1.0"?>\n<rows>\n', "XML"),
        ("<!DOCTYPE html>\n<table>\n", "HTML"),
        ("{\\rtf1 cold soup}", "RTF"),
        ("% reviews\n@RELATION soup\n", "ARFF"),
    ],
)
def test_structured_text_is_refused_by_name(write, content, kind):
    with pytest.raises(AgrError, match=f"{kind}.*not read"):
        read_inputs(write("data.txt", content))


@pytest.mark.parametrize("line", ["@a,@b soup", "@a@b soup", "@a;@b soup", "@a , @b soup", "soup @a,@b"])
def test_fasttext_labels_stay_out_of_the_text_however_they_are_joined(write, line):
    path = write("a.txt", f"{line}\n@a bread\n@b host".replace("@", "__label__"))
    first = Source(path, DataSpec()).examples()[0]
    assert (first.text, [*first.labels.names]) == ("soup", ["a", "b"])


def test_a_folder_for_each_class_is_trained_on_and_known_by_its_contents(write, tmp_path):
    for number in range(20):
        write(f"mail/{['spam', 'work'][number % 2]}/{number}", f"letter {'x' * number}\n\nthe end\n")
    for name in ("README", ".git/HEAD", "spam/.DS_Store", "work/Thumbs.db"):
        write(f"mail/{name}", b"\0")
    spec = DataSpec(train_file=str(tmp_path / "mail"))
    corpus = load_corpus(spec)
    assert (corpus.classes, len(corpus.train) + len(corpus.dev)) == (("spam", "work"), 20)
    assert corpus.train[0].text.endswith("\n\nthe end")
    write("mail/work/1", "another letter")
    assert load_corpus(spec).sources != corpus.sources


@pytest.mark.parametrize("name", ["train/neg/1.txt", "2024/tickets.csv"])
def test_a_folder_of_splits_or_of_tables_is_not_one_of_classes(write, tmp_path, name):
    write(f"data/{name}", "text,label\ncold soup,neg\n")
    with pytest.raises(AgrError, match="is not one text"):
        read_inputs(tmp_path / "data")


def test_a_table_below_a_few_other_lines_is_still_one(write):
    with pytest.raises(AgrError, match="--noheader"):
        read_inputs(write("a.txt", "# Exported today\n# By us\ncold soup\t0\nfine bread\t1\nrude host\t0\n"))


def test_a_count_is_not_the_text_where_every_title_is_empty(write):
    with pytest.raises(AgrError, match="'selftext' may be the body"):
        read_inputs(write("a.csv", "title,selftext,num_comments\n,it has not come,4\n,send it back,17\n"))


def test_a_run_on_a_folder_is_scored_on_its_held_out_files(agr, write, tiny_model, tmp_path):
    for number in range(20):
        write(f"mail/{['spam', 'work'][number % 2]}/{number}", f"letter {'x' * number}")
    run = f"--workdir={tmp_path / 'run'}"
    assert agr("train", run, f"--train_file={tmp_path / 'mail'}", f"--encoder={tiny_model}").code == 0
    assert agr("evaluate", run).code == agr("report", run).code == 0
