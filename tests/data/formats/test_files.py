import bz2
import csv
import io
import json
import lzma
import tracemalloc
from unicodedata import normalize

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.data import limits
from agr_jax.data.corpus import load_test
from agr_jax.data.formats.files import read_inputs
from agr_jax.data.spec import DataSpec

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

CLEAN = 'text,label\n"Flat, dull café",0\nNA,1\n"Two\nlines, ""quoted""",1\n'
EXPECTED = [
    Document(("Flat", ",", "dull", "café"), "0"),
    Document(("NA",), "1"),
    Document(("Two", "lines", ",", '"', "quoted", '"'), "1"),
]
SEMICOLONS = 'text;label\nFlat, dull café;0\nNA;1\n"Two\nlines, ""quoted""";1\n'
TABS = SEMICOLONS.replace(";", "\t")
JSON_LINES = "".join(json.dumps({"text": " ".join(e.tokens), "label": int(e.label)}) + "\n" for e in EXPECTED)
SAVED_AS = {
    "clean.csv": CLEAN,
    "gzipped.csv.gz": CLEAN,
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "packed.csv.xz": lzma.compress(CLEAN.encode()),
    "array.json": json.dumps([*map(json.loads, JSON_LINES.splitlines())], indent=1),
    "array_on_one_line.txt": json.dumps([*map(json.loads, JSON_LINES.splitlines())]),
    "fasttext.train": "".join(f"__label__{e.label} {' '.join(e.tokens)}\n" for e in EXPECTED),
    "fasttext_last.txt": "".join(f"{' '.join(e.tokens)} __label__{e.label}\n" for e in EXPECTED),
    "padded.csv": '"text", "label"\n' + CLEAN.partition("\n")[2].replace(",0\n", ", 0\n"),
    "utf32.csv": CLEAN.encode("utf-32"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16_without_bom.csv": CLEAN.encode("utf-16-be"),
    "windows.csv": CLEAN.encode("cp1252"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": SEMICOLONS,
    "tabs.tsv": TABS,
    "excel_unicode.txt": TABS.encode("utf-16"),
    "sep.csv": "sep=;\n" + SEMICOLONS,
    "title.csv": "Tasting notes, full text\nExported in May,\n\n" + CLEAN,
    "title_like_a_header.csv": "Customer feedback, by category\n" + CLEAN,
    "empty_rows.csv": CLEAN.replace("NA", "\n,\nNA") + "\n , \n",
    "header.csv": CLEAN.replace("text,label", " Text , LABEL "),
    "floats.csv": CLEAN.replace(",0\n", ",0.0\n").replace(",1\n", ",1.00E+00\n"),
    "spare_columns.csv": CLEAN.replace("label\n", "label,,\n").replace(",0\n", ",0,,\n"),
    "joined.csv": CLEAN.replace("NA", "\ufefftext,label\nNA"),
    "lines.jsonl": JSON_LINES,
    "json_lines.txt": "\n" + JSON_LINES,
}


def examples(path, **flags):
    return load_test(DataSpec(test_file=path, **flags), ("0", "1"))


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_examples(write, name):
    path = write(name, SAVED_AS[name])
    assert examples(path) == EXPECTED
    assert list(read_inputs(path, DataSpec())) == EXPECTED


@seeded
@given(
    texts=st.lists(st.text('ab é好,;\t|"\n\r\\', max_size=12), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.permutations(["text", "label", "Note"]),
)
def test_every_written_cell_comes_back(write, texts, delimiter, encoding, quoting, order):
    rows = [{"text": text, "label": "x", "Note": texts[0]} for text in texts]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, order, delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    records = list(read_inputs(write("any.csv", buffer.getvalue().encode(encoding)), DataSpec()))
    assert [record.cells for record in records] == rows
    assert [record.text for record in records] == texts


@seeded
@given(
    parts=st.lists(
        st.sampled_from(
            [
                *(c.encode() for c in ',\n"\t{}[]0é'),
                b"text,label\n",
                b'{"text":',
                b'"tokens":',
                b"sep=",
                b"\xff",
            ]
        )
    ),
    name=st.sampled_from(["a.csv", "a.txt", "a.jsonl"]),
)
def test_any_bytes_give_records_or_a_one_line_message(write, parts, name):
    path = write(name, b"".join(parts))
    try:
        list(read_inputs(path, DataSpec()))
    except AgrError as error:
        assert str(error).startswith(path) and "\n" not in str(error)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no examples"),
        ("a.csv", "text,label\nfine,1\nflat, dull,0\n", "line 3: 3 cells where the header on line 1 has 2"),
        ("a.csv", "text,label\nbroken\nin two,0\n", "line 2: 1 cell where"),
        ("a.csv", 'text,label\n"a\nb",1\n"never closed,0\nfine,1\n', "line 4: a quoted cell does not end"),
        ("a.csv", "fine,1\nflat,0\n", "line 1: no text column among 'fine', '1'"),
        ("a.csv", "review,comment,label\na,b,1\n", "any of 'review', 'comment'. Choose with --text_column"),
        ("a.csv", "text,label,label\na,1,0\n", "Choose with --label_column"),
        ("a.csv", "text,label\nfine,1\nodd,2\n", "line 3: the label '2' was not seen in training"),
        ("a.csv", "text,label\né é,1\n".encode() + b"\xe9,0\n", "line 3: bytes that are not utf-8"),
        ("a.csv", "text,label\na\0,1\n", "line 2: a NUL byte"),
        ("a.csv", b"PK\x03\x04...", "an Excel workbook"),
        ("a.csv", b"\x1f\x8b\x08\x00", "damaged or cut short"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b"\n', "line 2: not valid JSON"),
        ("a.json", '[{"text": "a"},\n{"text": ', "line 2: not valid JSON"),
        ("a.json", '{\n "data": []\n}', "line 1: an object that runs over several lines"),
        ("a.json", '[{"text": "a"}, 7]', "item 2: not a JSON object"),
        ("a.json", '{"text": {"0": "a"}, "label": {"0": 1}}', 'orient="records"'),
        ("a.jsonl", '{"text": "a"}\n{"review": "b"}', "line 2: no 'text', which holds the text"),
        ("a.csv", b"text,label\n\xe9,0\n" + "é,1\n".encode(), "line 2: bytes that are not utf-8"),
        (
            "a.csv",
            b"text,label\ncaf\xe9 cr\xe8me,0\n" + "é,1\n".encode(),
            "line 3: bytes that are not cp1252",
        ),
        ("a.csv", b"BZh91AY&SY cut short", "damaged or cut short"),
        ("a.csv", b"\xfd7zXZ\0 cut short", "damaged or cut short"),
        ("a.csv", b"PAR1\x15 cut short", "damaged Parquet file"),
        ("a.csv", b"ARROW1\0\0", "is a Feather or Arrow file"),
        ("a.xls", b"\xd0\xcf\x11\xe0\0", "old .xls format"),
        ("a.jsonl", '{"text": "a", "label": {"x": [1, 2]}}', "line 1: .* trained on one label"),
        ("a.jsonl", '{"tokens": [5, 7]}', "line 1: .* not a list of strings"),
        ("a.jsonl", '{"text": "a b", "rationale": [[1, 3]]}', r"line 1: .*\[1, 3\] is out of range"),
        ("a.jsonl", '{"text": "a b", "rationale": [0, 1, 1]}', "line 1: .* 3 flags for 2 tokens"),
    ],
)
def test_a_refusal_names_file_line_and_cause(write, name, content, message):
    path = write(name, content)
    with pytest.raises(AgrError, match=message) as raised:
        examples(path)
    assert str(raised.value).startswith(path)


@pytest.mark.parametrize(
    ("rationale", "spans"),
    [
        ([[3, 5], [0, 1], [4, 6]], ((0, 1), (3, 6))),
        ("[(1, 3)]", ((1, 3),)),
        ([0, 1, 1, 0, 0, 1], ((1, 3), (5, 6))),
        ("0 1 0 0", ((1, 3),)),  # one flag for each word between spaces
        ("lat", ((3, 4),)),  # the first match, widened to its token
        ("WASN'T  flat", ((1, 4),)),
        ("wasn’t flat", ((1, 4),)),
        (["It", ", flat"], ((0, 1), (4, 6))),
        ("[0 1 1 0 0\n 1]", ((1, 3), (5, 6))),
        ("[0. 1. 1. 0. 0. 1.]", ((1, 3), (5, 6))),
        ("[False  True  True False False  True]", ((1, 3), (5, 6))),
        ("array([0, 1, 1, 0, 0, 1], dtype=int8)", ((1, 3), (5, 6))),
        ("[[0 1]\n [3 4]]", ((0, 1), (3, 4))),
        ("[array([0, 1]) array([3, 4])]", ((0, 1), (3, 4))),
        ("[(np.int64(0), np.int64(1))]", ((0, 1),)),
        ("['It' \"wasn't\"]", ((0, 3),)),
        ("['It', 'flat']", ((0, 1), (3, 4))),
        ("It|, flat|", ((0, 1), (4, 6))),
        ("flat | flat", ((3, 4), (5, 6))),
        ([[0, 2, "why"], [10, 14, "why"]], ((0, 1), (3, 4))),
        ([{"start_offset": 10, "end_offset": 14, "label": "why"}], ((3, 4),)),
        ("[{'start': 16, 'end': 20, 'text': 'flat'}]", ((5, 6),)),
        ([], ()),
        ("", None),
    ],
)
def test_rationale_forms(write, rationale, spans):
    path = write("a.jsonl", json.dumps({"text": "It wasn't flat, flat", "rationale": rationale}))
    assert examples(path)[0].rationale == spans


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    "filler", ["plain", "<meta charset=windows-1252>", "<meta charset=utf-8>", "\x1b[1m"]
)
@pytest.mark.parametrize("rows", [1, 20_000])
def test_one_late_accent_settles_the_encoding(write, caplog, encoding, filler, rows):
    *_, last = read_inputs(write("a.txt", (f"{filler}\n" + "a short line\n" * rows + "£5").encode(encoding)))
    assert (last.text, "Windows-1252" in caplog.text) == ("£5", encoding == "cp1252")


CODE_PAGES = {
    "cp1250": ("platba byla stržena dvakrát", "nemohu se přihlásit k účtu"),
    "cp1251": ("деньги списали дважды", "не могу войти в аккаунт"),
    "cp1252": ("très bon, naïve", "colis déjà perdu"),
    "cp1253": ("η χρέωση έγινε δύο φορές", "δεν μπορώ να συνδεθώ"),
    "cp1254": ("ödeme iki kez alındı", "hesabıma giriş yapamıyorum"),
    "cp1255": ("חויבתי פעמיים על ההזמנה", "אני לא מצליח להתחבר"),
    "cp1256": ("تم خصم المبلغ مرتين", "لا أستطيع تسجيل الدخول"),
    "cp1257": ("maksājums noņemts divreiz", "nevaru pieslēgties kontam"),
    "cp874": ("ถูกเรียกเก็บเงินสองครั้ง", "เข้าสู่ระบบไม่ได้"),
    "cp932": ("二重に請求されました", "ログインできません"),
    "cp949": ("요금이 두 번 청구되었습니다", "로그인할 수 없습니다"),
    "gbk": ("我被重复扣款了两次", "无法登录账户"),
    "big5": ("我被重複扣款了兩次", "無法登入帳戶"),
    "koi8-r": ("деньги списали дважды", "не могу войти в аккаунт"),
    "iso8859-2": ("płatność została pobrana dwa razy", "nie mogę się zalogować"),
}


@pytest.mark.parametrize("encoding", CODE_PAGES)
@pytest.mark.parametrize(("ascii_rows", "copies"), [(0, 1), (2_000, 100)])
def test_other_code_pages(write, encoding, ascii_rows, copies):
    texts = ["a line of plain letters " * 7] * ascii_rows + [*CODE_PAGES[encoding]] * copies
    path = write("a.csv", ("text;label\r\n" + "".join(f"{text};1\r\n" for text in texts)).encode(encoding))
    assert [record.cells["text"] for record in read_inputs(path)] == texts


@pytest.mark.parametrize(("stored", "marked"), [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize("text", ["dịch vụ ở đây rất tệ quá", "이 식당 음식 정말 별로 예요"])
def test_marks_are_found_whether_accents_are_composed_or_not(write, stored, marked, text):
    words = normalize(marked, text).split()
    before, part = " ".join(words[:-3]) + " ", " ".join(words[-3:-1])
    for rationale in (part, part.upper(), [[len(before), len(before + part), "why"]]):
        path = write("a.jsonl", json.dumps({"text": normalize(stored, text), "rationale": rationale}))
        assert examples(path)[0].rationale == ((len(words) - 3, len(words) - 1),)


@pytest.mark.parametrize("stored", ["\n", "\r\n"])
@pytest.mark.parametrize("counted", ["\n", "\r\n"])
def test_a_line_break_counts_as_one_or_two_throughout_a_file(write, stored, counted):
    # By itself the first row fits both counts, since its words are evenly spaced.
    texts, lines = ["a|b|c|so no ok", "Hi||it is a bad fit"], []
    for text, word in zip(texts, ("no", "bad"), strict=True):
        start = text.replace("|", counted).index(word)
        row = {"text": text.replace("|", stored), "entities": [[start, start + len(word), "why"]]}
        lines.append(json.dumps(row))
    assert [e.tokens[slice(*e.rationale[0])] for e in examples(write("a.jsonl", "\n".join(lines)))] == [
        ("no",),
        ("bad",),
    ]


def test_an_ascii_file_gets_no_warning(write, caplog):
    examples(write("a.csv", "text,label\nfine,1\n"))
    assert "WARNING" not in caplog.text


def test_skipped_and_repaired_rows_are_reported(write, caplog):
    path = write("a.csv", "Title\ntext,label,rationale\n,1,\nfine,1,absent\n")
    assert examples(path) == [Document(("fine",), "1")]
    for note in ("above the header (line 1)", "no text (line 3)", "not in the text (line 4)"):
        assert note in caplog.text


def test_a_tsv_without_quoting_keeps_its_quotes_and_its_rows(write):
    path = write("a.tsv", 'text\tlabel\n"open\t1\nplain\t0\nshut"\t1\n')
    assert [e.tokens for e in examples(path)] == [('"', "open"), ("plain",), ("shut", '"')]


def test_subject_and_description_are_joined_unless_flags_say_otherwise(write):
    path = write("a.csv", "Ticket ID,Subject,Description,Ticket Category,Urgent\n7,Refund,Paid twice,1,0\n")
    assert examples(path) == [Document(("Refund", "Paid", "twice"), "1", id="7")]
    flagged = examples(path, text_column="description,subject", label_column="urgent")
    assert flagged == [Document(("Paid", "twice", "Refund"), "0", id="7")]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.txt", "Nice review, wrong category\n\nlast", ["Nice review, wrong category", "", "last"]),
        ("a.txt", "", []),
        ("a.csv", "Feedback\nid,text\n1,fine\n", ["fine"]),
        ("a.csv", 'text\nfirst\n\n""\nlast\n\n', ["first", "", "", "last"]),
        ("a.csv", "id,text\n1,\n2, padded \n", ["", " padded "]),
        ("a.jsonl", '{"text": null}\n{"tokens": ["a b", "c"], "label": [1, 2]}\n', ["", "a b c"]),
        ("a.jsonl", '{"text": "cut \\ud83d"}\n', ["cut \ufffd"]),
    ],
)
def test_inputs_give_one_record_a_row(write, name, content, texts):
    records = list(read_inputs(write(name, content), DataSpec()))
    assert [record.text for record in records] == texts
    for record in records:
        assert tuple(record.text[start:end] for start, end in record.offsets) == record.tokens


def test_new_inputs_need_not_repeat_the_training_columns(write):
    trained_on = DataSpec(train_file="gone.csv", text_column="Beschwerde", label_column="Art")
    (record,) = read_inputs(write("a.jsonl", '{"text": "hello", "n": 2}'), trained_on)
    assert (record.tokens, record.cells) == (("hello",), {"text": "hello", "n": "2"})


def test_inputs_stream_in_flat_memory(write):
    def peak(rows):
        path = write(f"{rows}.csv", "text,note\n" + f"a short text,{'x' * 2000}\n" * rows)
        tracemalloc.start()
        assert sum(1 for _ in read_inputs(path, DataSpec())) == rows
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(6000) < peak(1500) + 1_000_000  # the larger file is 9 MB larger


def test_limits(write, monkeypatch):
    with pytest.raises(AgrError, match="line 2: longer than the limit of 10,000,000"):
        examples(write("a.csv", "text,label\n" + "a" * limits.MAX_LINE_CHARACTERS + ",1\n"))
    assert len(examples(write("b.csv", "text,label\n" + "word " * 30_000 + ",1\n"))[0].tokens) == 30_000
    with pytest.raises(AgrError, match="line 2: a cell is longer than the limit of 10,000,000"):
        examples(write("d.csv", 'text,label\n"' + ("a" * 999_999 + "\n") * 11 + '",1\n'))
    monkeypatch.setattr("agr_jax.core.documents.MAX_TOKENS", 3)
    with pytest.raises(AgrError, match="line 2: a text of 4 tokens is over the limit of 3"):
        examples(write("c.csv", "text,label\na b c d,1\n"))
    with pytest.raises(AgrError, match="over the limit"):
        Document.of(["a"] * 4)
