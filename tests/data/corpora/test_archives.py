"""ERASER's layout in all its forms, other archives, and the limit on what they unpack to."""

import gzip
import json
import shutil
import tarfile
import tracemalloc
import zipfile

import pytest

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.data import limits
from agr_jax.data.corpus import load_corpus
from agr_jax.data.formats.files import follows_links, read_inputs
from agr_jax.data.spec import DataSpec
from agr_jax.data.vector_files import read_vectors

DOCUMENTS = {"p": "a cold\nsoup", "AC/DC": "it is hot"}


def annotation(name, label, docids, *evidences):
    groups = [[{"docid": docid, "start_token": start, "end_token": end}] for docid, start, end in evidences]
    fields = {"annotation_id": name, "classification": label, "docids": docids, "evidences": groups}
    return json.dumps(fields | {"query": f"claim {name}"}) + "\n"


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("packing", ["", "tar", "gztar", "xztar"])
def test_any_eraser_set(write, tmp_path, listed, packing):
    if listed:
        write(
            "set/docs.jsonl", "\n".join(json.dumps({"docid": k, "document": v}) for k, v in DOCUMENTS.items())
        )
    for name in () if listed else DOCUMENTS:
        write(f"set/docs/{name}", DOCUMENTS[name])
    pair = annotation("2", "no", ["p", "AC/DC"], ("AC/DC", 2, 3), ("p", 1, 2), ("p", -1, -1))
    write("set/test.jsonl", annotation("1", "yes", ["AC/DC"]) + pair)
    path = shutil.make_archive(str(tmp_path / "a"), packing, tmp_path, "set") if packing else tmp_path / "set"
    first, second = read_inputs(path)
    assert first == Document(("it", "is", "hot"), "yes", id="1", query="claim 1")
    assert (second.text, second.rationale) == ("a cold soup it is hot", ((1, 2), (5, 6)))
    assert (second.parts, second.cells["query"]) == ((("p", 0), ("AC/DC", 3)), "claim 2")


def test_empty_tokens_count_in_docs_jsonl_alone(write):
    document = "a  cold\n\n soup "
    write("listed/docs.jsonl", json.dumps({"docid": "p", "document": document}))
    write("apart/docs/p", document)
    for name, place, tokens in (
        ("listed", 4, ("a", "", "cold", "", "soup")),
        ("apart", 2, ("a", "cold", "soup")),
    ):
        (found,) = read_inputs(
            write(f"{name}/test.jsonl", annotation("1", "no", ["p"], ("p", place, place + 1)))
        )
        assert (found.tokens, found.rationale) == (tokens, ((place, place + 1),))


def test_a_folder_or_an_archive_gives_each_flag_its_own_split(write, tmp_path):
    for split in ("train", "val", "test"):
        write(f"set/docs/{split}", split)
        write(f"set/{split}.jsonl", annotation("1", "yes", [split]) + annotation("2", "no", [split]))
    for path in (str(tmp_path / "set"), shutil.make_archive(str(tmp_path / "a"), "gztar", tmp_path, "set")):
        corpus = load_corpus(DataSpec(train_file=path, dev_file=path, test_file=path))
        assert [s[0].tokens for s in (corpus.train, corpus.dev, corpus.test)] == [
            ("train",),
            ("val",),
            ("test",),
        ]


def test_a_document_is_only_looked_for_in_docs(write):
    write("set/private.txt", "mine")
    write("set/docs/a", "fine")
    with pytest.raises(AgrError, match=r"line 1: the document '\.\./private\.txt' is not in docs/"):
        list(read_inputs(write("set/test.jsonl", annotation("1", "yes", ["../private.txt"]))))


@pytest.mark.parametrize("link", ["docs", "docs/a", "docs.jsonl", "docs.jsonl.gz"])
def test_links_among_the_documents_are_noticed(write, tmp_path, link):
    write("test.jsonl", annotation("1", "yes", ["a"]))
    write("own.csv", "text\nfine\n")
    (tmp_path / link).parent.mkdir(exist_ok=True)
    assert not follows_links(tmp_path / "test.jsonl", DataSpec())
    (tmp_path / link).symlink_to(tmp_path / "own.csv")
    assert follows_links(tmp_path / "test.jsonl", DataSpec())
    assert not follows_links(tmp_path / "own.csv", DataSpec())


@pytest.mark.parametrize(
    ("packing", "cause"), [("gztar", "tar archive of 'test.jsonl'"), ("zip", "zip archive")]
)
def test_an_archive_of_the_user_s_own_is_called_that(write, tmp_path, packing, cause):
    write("mine/test.jsonl", '{"text": "a"}')
    with pytest.raises(AgrError, match=f"{cause}.* Unpack it"):
        list(read_inputs(shutil.make_archive(str(tmp_path / "a"), packing, tmp_path, "mine")))


@pytest.mark.parametrize(("name", "size"), [("set/test.jsonl", 9 * 2**30), ("set/docs/a", 2**30)])
def test_a_huge_member_is_refused_by_its_header_alone(write, name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    path = write("a.tar.gz", member.tobuf() + bytes(2**23))
    tracemalloc.start()
    with pytest.raises(AgrError, match="unpacks to more than the limit"):
        list(read_inputs(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21


def test_the_limit_holds_for_every_packed_file(write, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100_000)
    lines = "word 1 0\n" * 20_000
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", lines)
        archive.writestr("xl/workbook.xml", "")
    for path in (write("a.txt", gzip.compress(lines.encode())), str(tmp_path / "a.zip")):
        for reader in (read_inputs, read_vectors):
            with pytest.raises(AgrError, match="unpacks to more than the limit of 100,000 bytes"):
                reader(path)
