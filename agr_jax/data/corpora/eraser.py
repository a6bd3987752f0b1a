"""ERASER's layout (DeYoung et al. 2020): annotations in JSON Lines, which name documents kept beside them."""

import io
import json
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from agr_jax.core.addresses import address_of, path_of
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.tokenizer import interned
from agr_jax.core.wording import listing
from agr_jax.data import limits
from agr_jax.data.formats.rationales import checked_spans
from agr_jax.data.formats.rows import query_of
from agr_jax.data.formats.streams import TAR, binary_kind, find_file, numbered_lines, open_bytes, read_lines
from agr_jax.data.formats.tables import Row
from agr_jax.data.labels import clean_label

FILES = {"train": "train.jsonl", "dev": "val.jsonl", "test": "test.jsonl"}
# The named corpora in this layout, and the splits that a copy of each must have.
CORPORA = {"movies": ("train", "dev", "test"), "fever": ("dev", "test")}

_DOCUMENT_LINES = "docs.jsonl"  # A set of many short documents has this file in place of docs/.

Documents = dict[str, tuple[str, ...]]


class _Annotation(NamedTuple):
    line: int
    id: str
    label: Any
    query: Any
    documents: list[str]
    evidences: list[tuple[str, Any, Any]]  # the document, and a span of its tokens


def split_in(path: str | Path, split: str) -> Path:
    """Returns the file of that split if `path` is an ERASER folder, and otherwise `path` itself."""
    folder = path_of(path)
    if address_of(folder):
        return folder
    has_documents = (folder / "docs").is_dir() or find_file(folder / _DOCUMENT_LINES)
    if not (has_documents and find_file(*(folder / name for name in FILES.values()))):
        return folder
    return find_file(folder / FILES[split]) or folder / FILES[split]


def read_rows(path: Path, split: str) -> Iterator[Row]:
    """Reads a split from an archive, or from a file of annotations that has its documents beside it."""
    if binary_kind(path) == TAR:
        annotations = packed_annotations(path, split)
        documents = _packed_documents(path, {name for each in annotations for name in each.documents})
    else:
        annotations = list(_annotations(read_lines(path), path))
        documents = _documents_beside(path, {name for each in annotations for name in each.documents})
    has_queries = len({str(each.query) for each in annotations}) > 1
    for annotation in annotations:
        try:
            row = _row(annotation, documents, has_queries)
        except AgrError as error:
            raise AgrError(f"{path}, line {annotation.line}: {error}") from None
        yield row


def has_links_beside(path: Path) -> bool:
    """Whether any of the documents beside a file of annotations is reached by a symbolic link."""
    folder = path.parent / "docs"
    documents = chain(path.parent.glob(f"{_DOCUMENT_LINES}*"), [folder], folder.rglob("*"))
    return any(map(Path.is_symlink, documents))


def candidates(corpus: str, split: str) -> list[str]:
    """Lists where a split may lie: unpacked, with or without the archive's own folder, or in the archive."""
    names = [FILES[split], f"{corpus}/{FILES[split]}", f"{corpus}.tar.gz"]
    # Where a copy may lack its train split, the dev split stands in.
    return names if split in CORPORA[corpus] else names + candidates(corpus, "dev")


def lacks_train(path: Path) -> bool:
    """Whether the file of the dev split is anything but an archive that has the train split too."""
    return binary_kind(path) != TAR or all(name != FILES["train"] for name, _ in _members(path))


def _row(annotation: _Annotation, documents: Documents, has_query: bool) -> Row:
    """Makes the row of one annotation. Several documents are joined into one text, in their order."""
    for name in (name for name in annotation.documents if name not in documents):
        raise AgrError(f"the document {name!r:.60} is not in docs/ or {_DOCUMENT_LINES}. Give the whole set.")
    each = [documents[name] for name in annotation.documents]
    tokens = each[0] if len(each) == 1 else tuple(chain(*each))
    starts = dict(zip(annotation.documents, accumulate(map(len, each), initial=0), strict=False))
    spans = [
        (starts[name] + start, starts[name] + end)
        for name, *span in annotation.evidences
        if span != [-1, -1]  # ERASER writes this for evidence that it did not find in the document.
        for start, end in checked_spans([span], len(documents[name]))
    ]
    label = clean_label(annotation.label)
    query = None if annotation.query is None else query_of(annotation.query)
    rationale, parts = checked_spans(spans, len(tokens)) or None, tuple(starts.items())
    example = Document(
        tokens, label, rationale, id=annotation.id, query=query, line=annotation.line, parts=parts
    )
    cells = {"id": annotation.id, "text": " ".join(tokens)}
    return Row(example, cells | {"query": annotation.query} if has_query else cells)


def _annotations(lines: Iterable[tuple[int, str]], path: Path) -> Iterator[_Annotation]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            given = json.loads(line)
            groups = (group if isinstance(group, list) else [group] for group in given.get("evidences") or ())
            evidences = [(str(e["docid"]), e["start_token"], e["end_token"]) for e in chain(*groups)]
            name = str(given["annotation_id"])
            documents = [*map(str, given.get("docids") or ()), *(document for document, *_ in evidences)]
            about = given["classification"], given.get("query")
            yield _Annotation(number, name, *about, list(dict.fromkeys(documents)) or [name], evidences)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise AgrError(f"{path}, line {number}: not an ERASER annotation. Download it again.") from None


def _tokens(document: str, keep_empty: bool = False) -> tuple[str, ...]:
    """Splits at each space, as ERASER does. Its offsets count empty tokens in docs.jsonl, not in docs/."""
    lines = re.split("\n" if keep_empty else "[\r\n]", document)
    return interned(token for line in lines for token in line.strip().split(" ") if token or keep_empty)


def _document(file: IO[bytes], name: str) -> tuple[str, ...]:
    content = file.read(limits.MAX_LINE_CHARACTERS + 1)
    limits.check_unpacked_size(len(content), name, limits.MAX_LINE_CHARACTERS)
    try:
        return _tokens(content.decode())
    except UnicodeError:
        raise AgrError(f"{name} is not UTF-8 text. Download it again.") from None


def _listed_documents(lines: Iterable[tuple[int, str]], wanted: set[str], name: str | Path) -> Documents:
    try:
        objects: Iterator[Mapping[str, Any]] = (json.loads(line) for _, line in lines if line.strip())
        return {str(e["docid"]): _tokens(e["document"], True) for e in objects if str(e["docid"]) in wanted}
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError, RecursionError):
        raise AgrError(f"{name}: expected `docid` and `document` on each line. Download it again.") from None


def _documents_beside(path: Path, wanted: set[str]) -> Documents:
    if listed := find_file(path.parent / _DOCUMENT_LINES):
        return _listed_documents(read_lines(listed), wanted, listed)
    # Names are looked up among the files that are there, so that none can lead out of the folder.
    folder, documents = path.parent / "docs", {}
    for each in folder.rglob("*"):
        if (name := each.relative_to(folder).as_posix()) in wanted:
            with open_bytes(each) as file:
                documents[name] = _document(file, str(each))
    return documents


def _members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields an archive's files, once their sizes are checked. A name keeps no folder above `docs/`."""
    total = 0
    try:
        with open_bytes(path) as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                limits.check_unpacked_size(total := total + member.size, path)
                parts = PurePosixPath(member.name).parts
                name = "/".join(parts[parts.index("docs") :] if "docs" in parts[:-1] else parts[-1:])
                limit = limits.MAX_LINE_CHARACTERS if name.startswith("docs/") else None
                limits.check_unpacked_size(member.size, f"{path}: {name!r:.60}", limit)
                if member.isfile() and (stream := archive.extractfile(member)):
                    yield name, stream
    except (tarfile.TarError, OverflowError) as error:
        raise AgrError(f"{path} is not a whole tar archive ({error}). Download it again.") from None


def _lines(file: IO[bytes], path: Path) -> Iterator[tuple[int, str]]:
    return numbered_lines(io.TextIOWrapper(file, "utf-8-sig", "replace"), path)


def packed_annotations(path: Path, split: str) -> list[_Annotation]:
    """Reads a split's annotations from an archive, and refuses one that lacks them or the documents."""
    names = [name for name, _ in _members(path)]
    splits = [name for name in FILES.values() if name in names]
    others = [name for name in names if not name.startswith("docs/")]
    if not splits or (len(others) == len(names) and _DOCUMENT_LINES not in names):
        raise AgrError(
            f"{path} is a tar archive of {listing(others, 5) or 'no data file'}, and only ERASER's are read "
            "packed. Unpack it, and name the file to read."
        )
    if FILES[split] not in splits:
        raise AgrError(
            f"{path} has {' and '.join(splits)}, but no {FILES[split]}. Unpack it, and name the file to read."
        )
    files = (file for name, file in _members(path) if name == FILES[split])
    return list(_annotations(_lines(next(files), path), path))


def _packed_documents(path: Path, wanted: set[str]) -> Documents:
    documents: Documents = {}
    for name, file in _members(path):
        if name == _DOCUMENT_LINES:
            documents |= _listed_documents(_lines(file, path), wanted, f"{path}: {name}")
        elif name.startswith("docs/") and name.removeprefix("docs/") in wanted:
            documents[name.removeprefix("docs/")] = _document(file, f"{path}: {name}")
    return documents
