"""Which row is the header, and which columns are taken."""

import json

import pytest

from agr_jax.core.errors import AgrError
from agr_jax.data.corpus import load_test
from agr_jax.data.formats.files import Source, read_inputs
from agr_jax.data.spec import DataSpec


def read(path, **flags):
    return [(record.text, record.label) for record in read_inputs(path, DataSpec(**flags))]


@pytest.mark.parametrize(
    ("content", "text", "label"),
    [
        ("review,tokens,label\nfine soup,2,x\n", ("review",), "label"),
        ("review,clean_text,class,old_label\nfine soup,fine,x,y\n", ("review",), "class"),
        ("review_body,has_text,word_tokens,label\nfine soup,True,2.0,x\n", ("review_body",), "label"),
        ("text,body,label\nfalse,fine soup,x\n", ("body",), "label"),
        ("title,comments,body,label\n7,12,fine soup,x\n", ("body",), "label"),
        ("text,label\n42,x\n", ("text",), "label"),
        ("text,true_label,predicted_label\nfine soup,x,y\n", ("text",), "true_label"),
        ("text,agr_predicted_label,pred_class,modelSentiment\nfine soup,x,y,z\n", ("text",), None),
        ("review_body,has_text,label\nfine soup,yes,x\n", ("review_body",), "label"),
        ("body,tokens,label\nfine soup,2,x\nhot,1,x\nso so,unknown,x\n", ("body",), "label"),
        ("sms_text,label,label_text\nfine soup,1,good\n", ("sms_text",), "label"),
        ("text,type,true_label\nfine soup,email,x\n", ("text",), "true_label"),
        ("text,suggested_label\nfine soup,x\n", ("text",), None),
        ("id,data,label\n1,fine soup,x\n", ("data",), "label"),
    ],
)
def test_the_columns_that_are_guessed(write, content, text, label):
    assert Source(write("a.csv", content), DataSpec()).columns[:2] == (text, label)


@pytest.mark.parametrize("short", ["title", "comment", "Ticket Description"])
def test_a_short_column_is_not_taken_beside_a_far_longer_one(write, caplog, short):
    path = write("a.csv", f"{short},details,label\nsoup,the soup was hot and came quickly,x\n")
    with pytest.raises(AgrError, match=f"'details' is far longer than '{short}'.*--text_column"):
        read(path)
    assert read(path, text_column=short) == [("soup", "x")]
    assert "far longer" not in caplog.text
    assert load_test(DataSpec(), ("x",), path)[0].tokens == ("soup",)
    assert "far longer" in caplog.text


def test_dates_addresses_and_our_own_output_are_no_rival_texts(write):
    others = "2024-03-01T10:22:01+01:00,a.b@mail.example.org,the soup was hot | and came quickly"
    assert read(write("a.csv", f"review,sent,by,agr_reasons\nfine,{others}\n")) == [("fine", None)]


def test_numbers_are_not_explained_unless_they_are_named(write):
    path = write("a.csv", "num_tokens,label\n2,x\n")
    with pytest.raises(AgrError, match=r"'num_tokens' holds numbers.*--text_column"):
        read(path)
    assert read(path, text_column="num_tokens") == [("2", "x")]


def test_the_label_of_our_own_json_output_is_a_prediction(write):
    spans = [{"start": 4, "end": 8, "text": "soup"}]
    line = {"text": "No, soup", "tokens": ["No", ",", "soup"], "mask": [0, 0, 1], "scores": [0, 0, 1]}
    path = write("a.jsonl", json.dumps(line | {"label": "x", "probability": 0.9, "spans": spans}))
    assert [(e.label, e.rationale) for e in Source(path, DataSpec()).examples()] == [(None, None)]
    named = Source(path, DataSpec(label_column="label", rationale_column="spans"))
    assert [(e.label, e.rationale) for e in named.examples()] == [("x", ((2, 3),))]


def test_json_lines_all_take_the_same_columns(write):
    lines = [{"text": "a", "type": "email"}, {"text": "b", "type": "chat", "label": "x"}]
    assert read(write("a.jsonl", "\n".join(map(json.dumps, lines)))) == [("a", None), ("b", "x")]


def test_reading_says_which_columns_were_taken(write, caplog):
    path = write("a.csv", "Review,Stars,Evidence\nfine soup,5,fine\n")
    load_test(DataSpec(), ("5",), path)
    read(path)
    assert caplog.text.count("text: 'Review'; label: 'Stars'; rationale: 'Evidence'") == 2


@pytest.mark.parametrize(
    "cell",
    [
        "['a' \"it's\"\n 'b']",
        "['a', \"it's\", 'b']",
        "('a', \"it's\", 'b')",
        "[np.str_('a'), np.str_(\"it's\"), 'b']",
    ],
)
@pytest.mark.parametrize("name", ["tokens", "sentence"])
def test_tokens_written_as_a_list(write, cell, name):
    path = write("a.csv", f'{name},label\n"' + cell.replace('"', '""') + '",x\n')
    assert next(read_inputs(path)).tokens == ("a", "it's", "b")


def test_a_column_called_text_holds_tokens_if_every_cell_is_a_list(write):
    lists = "text,rationale\n['a' 'b'],[0 1]\n['c'],\n"
    found = [(record.tokens, record.rationale) for record in read_inputs(write("a.csv", lists))]
    assert found == [(("a", "b"), ((1, 2),)), (("c",), None)]
    assert read(write("b.csv", "text\n['a' 'b']\nfine\n")) == [("['a' 'b']", None), ("fine", None)]


def test_a_list_that_numpy_cut_short_is_refused(write):
    with pytest.raises(AgrError, match=r"line 2: .* cut short .*\.tolist\(\)"):
        read(write("a.csv", "tokens,label\n['a' 'b' 'c' ... 'x' 'y' 'z'],x\n"))


@pytest.mark.parametrize(
    ("text", "rationale", "spans"),
    [
        ("Not a notebook", "not", ((0, 1),)),
        ("a not-so-good one, not mine", "not", ((4, 5),)),
        ("a notebook", "not", ((1, 2),)),
        ("I don't do it", "do", ((3, 4),)),
        ("I don't", "do", ((1, 2),)),
        ("a|b or a", "a|b", ((0, 3),)),
    ],
)
def test_a_whole_word_wins_over_a_part_of_one(write, text, rationale, spans):
    path = write("a.jsonl", json.dumps({"text": text, "rationale": rationale}))
    assert next(read_inputs(path)).rationale == spans


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("text\nfine\nreview, rating\nreview,rating\n", ["fine", "review, rating", "review,rating"]),
        ("Ticket Description,Ticket Category\nfine,x\nquestion,type\n", ["fine", "question"]),
        ("id,review\n1,fine\ntext,label\n", ["fine", "label"]),
        ('n;Guest Review\n1;"Hello\ntext,label\nbye"\n', ["Hello\ntext,label\nbye"]),
        ("Title,Spring survey\nAuthor,QA\n\ntext,label\nfine,x\n", ["fine"]),
        ("Customer reviews\nProduct,Guest comment\nsoup,fine\n", ["fine"]),
        ("Spring survey\n\ntext\nfine\n", ["fine"]),
        ("Customer Feedback\nfine\n", ["fine"]),
        ("Comment,Customer Name\nfine,Al B\n", ["fine"]),
        ("Comment,Sent by\nfine soup,Al B\n", ["fine soup"]),
    ],
)
def test_no_row_of_data_displaces_the_header(write, content, texts):
    assert [text for text, _ in read(write("a.csv", content))] == texts


@pytest.mark.parametrize(
    "content",
    [
        "Quick Question\nlocked out\n",
        "Billing question,billing\nlocked out,login\n",
        "Quick question, I was charged twice\nHello, I am locked out\n",
        "locked out\nquick question, wrong department\nthanks\n",
        "locked out,login\nnice app,feedback\n",
        "a,x\nb,y\nc,x\ntext,label\nd,y\n",
        "sms,verdict\nhello,x\ntext,label\nbye,y\n",
        "question,how do I pay\ncomplaint,cold soup\n",
        "cold soup\tcomplaint\nhow do I pay\tquestion\n",
        "1,Customer complaint,billing\n2,locked out,login\n",
        "Product description,bad\ncold soup,bad\n",
    ],
)
def test_a_file_that_may_have_no_header_is_refused(write, content):
    with pytest.raises(AgrError, match=r"--text_column.*--noheader"):
        read(write("a.csv", content))


@pytest.mark.parametrize(
    "content", ["Spring survey\ntext\nfine\n", "By,QA\nOn,Monday\nFor,us\ntext,label\nfine,\n"]
)
def test_the_flag_settles_a_header_in_doubt(write, content):
    path = write("a.csv", content)
    with pytest.raises(AgrError, match="If that is the header, name the text's column"):
        read(path)
    assert read(path, text_column="text") == [("fine", None)]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (
            "__label__1 fine, text, label\n__label__2 a, b, c\n",
            [("fine, text, label", "1"), ("a, b, c", "2")],
        ),
        ("a\nWhat is __label__x for?\n", [("a", None), ("What is __label__x for?", None)]),
        ("a\nreview, rating\nb, c\n", [("a", None), ("review, rating", None), ("b, c", None)]),
    ],
)
def test_one_odd_line_does_not_change_the_format(write, content, rows):
    assert read(write("a.txt", content)) == rows


@pytest.mark.parametrize(
    ("name", "content", "flags", "rows"),
    [
        ("a.csv", "text\nHello, you\nbye\n", {}, [("text", None), ("Hello, you", None), ("bye", None)]),
        ("a.csv", 'x,"fine, hot"\ny,so so\n', {}, [("fine, hot", "x"), ("so so", "y")]),
        ("a.csv", "sep=;\nfine, hot;1\nso, so;0\n", {}, [("fine, hot", "1"), ("so, so", "0")]),
        (
            "a.tsv",
            "fine, hot\t4\te1\nso, so\t7\te2\n",
            {"label_column": "2"},
            [("fine, hot", "4"), ("so, so", "7")],
        ),
        ("a.csv", "so so, x\nfine, y\n", {"label_column": "2"}, [("so so", "x"), ("fine", "y")]),
        ("a.txt", "fine, hot\t4\nso so\t7\n", {}, [("fine, hot", "4"), ("so so", "7")]),
    ],
)
def test_without_a_header_columns_are_numbered(write, name, content, flags, rows):
    assert read(write(name, content), header=False, **flags) == rows


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize(
    "texts", [["Hello, I was charged", "Hi, I am out"], ["out", "Hello, you", "Hi, a, b"]]
)
def test_without_a_header_a_sentence_is_read_whole(write, name, texts):
    path = write(name, "\n".join(texts))
    for trained in ({}, {"train_file": "gone.tsv", "text_column": "1", "label_column": "2"}):
        assert read(path, header=False, **trained) == [(text, None) for text in texts]


def test_without_a_header_a_comma_cuts_no_text(write):
    with pytest.raises(AgrError, match=r"any of '1', '2'. Choose with --text_column"):
        read(write("a.csv", "Hello there,I was charged\nHi all,I am out\n"), header=False)
    with pytest.raises(AgrError, match="line 2: 2 cells where the first row has 1"):
        read(write("b.csv", "out\nHello,you\nHi,all\n"), header=False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,text\n1,"a, b"\n'),
        ("a.txt", "a, b\n"),
        ("a.tsv", "x\ta, b\n"),
        ("a.jsonl", '{"text": "a, b"}'),
    ],
)
def test_a_run_trained_without_a_header_reads_files_that_have_one(write, name, content):
    trained = {"train_file": "gone.tsv", "header": False, "text_column": "2", "label_column": "1"}
    assert [text for text, _ in read(write(name, content), **trained)] == ["a, b"]
