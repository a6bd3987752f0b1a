"""Tells a file's format by its content."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import FileSettings
from agr_jax.data.corpora import beer, eraser, hotel
from agr_jax.data.formats import delimited, headers, json_lines, parquet, plain_text, workbooks
from agr_jax.data.formats.columns import NO_LABELS
from agr_jax.data.formats.names import LABEL, evident
from agr_jax.data.formats.streams import PARQUET, TAR, ZIP, binary_kind, open_text, read_lines
from agr_jax.data.formats.tables import Notes, Row, Table

BEER_REVIEWS = "Beer reviews"
BEER_ANNOTATIONS = "Beer annotations"
ERASER_ANNOTATIONS = "ERASER annotations"

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
# These formats are refused, since they would pass for one text a line. Each is known by how it starts.
_NOT_READ = {
    "YAML": re.compile(r"%YAML|(#.*\s+|---\s+|version:.*\s+)*+nlu:\s"),
    "Rasa's Markdown": re.compile(r"## ?intent:"),
    "XML": re.compile(r"<\?xml\s"),
    "an HTML page": re.compile(r"<!doctype html.*\n", re.IGNORECASE),
    "RTF": re.compile(r"\{\\rtf"),
    "Weka's ARFF": re.compile(r"(%.*\s+)*+@relation\s", re.IGNORECASE),
}
_NAMED = {".yml": "YAML", ".yaml": "YAML", ".xml": "XML"}  # These are also refused by their suffix.
_ARRAY_OF_OBJECTS = re.compile(r'\[\s*\{\s*"')


class Benchmark(NamedTuple):
    """A file in the layout of a published corpus, which has no columns to choose."""

    format: str
    read: Callable[[Notes], Iterator[Row]]


def recognise(path: Path, spec: FileSettings, split: str, need_label: bool) -> Table | Benchmark:
    """Opens a file with the reader of its format. `split` is the one to take from an ERASER archive."""
    # A file that is read after training gets the run's flags, but may be laid out differently.
    is_later = bool(spec.train_file) and not need_label
    if path.is_dir():
        return plain_text.open_class_folders(path)
    kind = binary_kind(path)
    if kind == TAR:
        return Benchmark(f"tar archive, {split} split", lambda notes: eraser.read_rows(path, split))
    if kind == ZIP:
        return workbooks.open_table(path, spec, is_later)
    if kind == PARQUET:
        return parquet.open_table(path)
    suffix = Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix
    with open_text(path) as stream:
        start = stream.read(4096).lstrip("\ufeff \t\r\n")
    if _ARRAY_OF_OBJECTS.match(start) or (start.startswith("[") and suffix in _JSON_SUFFIXES):
        return json_lines.open_array(path)
    head = list(islice(dropwhile(lambda item: not item[1].strip(), read_lines(path)), 2 * headers.HEAD_ROWS))
    first = head[0][1].strip() if head else ""
    keys = _json_keys(first)
    if {"x", "y", "0"} <= keys:
        return Benchmark(BEER_ANNOTATIONS, lambda notes: beer.annotation_rows(path, spec.aspect, notes))
    if {"annotation_id", "classification"} <= keys and keys & {"evidences", "docids"}:
        return Benchmark(ERASER_ANNOTATIONS, lambda notes: eraser.read_rows(path, split))
    if first and (keys or first.startswith('{"') or suffix in _JSON_SUFFIXES):
        return json_lines.open_lines(path)
    if beer.REVIEW_LINE.match(first):
        return Benchmark(BEER_REVIEWS, lambda notes: beer.review_rows(path, spec.aspect))
    if first.split("\t")[:3] == hotel.HEADER and head[1:] and head[1][1].startswith("hotel_"):
        return Benchmark("Hotel", lambda notes: hotel.read_rows(path, notes))
    for name in (name for name, mark in _NOT_READ.items() if mark.match(start) or name == _NAMED.get(suffix)):
        raise AgrError(
            f"{path} is {name}, which is not read. Save its texts and labels as CSV or JSON Lines."
        )
    readings = delimited.readings(head)
    header = headers.stated_header(readings, spec, is_later)
    if plain_text.is_fasttext([line for _, line in head], bool(header)):
        return plain_text.open_fasttext(path)
    is_table = suffix in _TABLE_SUFFIXES or need_label or delimited.has_columns(readings)
    if header and (is_table or _looks_like_table(header, head)):
        return delimited.open_table(path, header)
    if any(readings) and not spec.header and not header:
        is_divided = bool(spec.text_column or spec.label_column) and not is_later
        header = delimited.numbered_header(head, suffix, is_divided)
        if is_table or header.delimiter == "\t" or (len(header.cells) > 1 and not is_later):
            return delimited.open_table(path, header)
    elif is_table and any(readings):
        if need_label and not spec.text_column:
            width = len(delimited.numbered_header(head, suffix, suffix in _TABLE_SUFFIXES).cells)
            if width == 1:
                raise AgrError(f"{path}: {NO_LABELS}")
        raise headers.no_header(f"{path}, line", readings, spec)
    return plain_text.open_lines(path)


def _json_keys(line: str) -> set[str]:
    try:
        return set(json.loads(line)) if line.startswith("{") else set()
    except (ValueError, RecursionError):
        return set()


def _looks_like_table(header: headers.Header, head: delimited.Lines) -> bool:
    """Whether a file such as a .txt is a table. A line like `Nice review, wrong category` is no header."""
    if len(header.names) < 2 or (header.is_prose and header.line > head[0][0]):
        return False
    below = [line for number, line in head if number > header.line and line.strip()]
    is_bare = all(len(name.split()) == 1 for name in header.names)
    is_full = evident(header.names, LABEL) and not header.is_prose
    regular = 2 * sum(header.delimiter in line for line in below) > len(below)
    return bool(header.delimiter == "\t" or is_full or is_bare) and regular
