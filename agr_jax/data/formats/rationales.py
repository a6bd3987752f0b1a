"""A human rationale, however it was written down, as sorted token spans."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, product
from typing import Any

import numpy as np
import regex

from agr_jax.core.documents import Spans
from agr_jax.core.errors import AgrError
from agr_jax.core.masks import spans_of
from agr_jax.data.formats.cells import is_character_span, written_list

_FLAGS = re.compile(r"[01](?:[ ,;|]+[01])*")
_CONTRACTED = re.compile(r"n?['’]\w")  # what follows `do` in `don't`, and `it` in `it's`
_TYPEWRITER = str.maketrans("‘’`´“”–—", "''''\"\"--")
_CLUSTER = regex.compile(r"\X")  # a letter with its accents, or a Windows line break
# How a tool may have counted: accents as stored, composed or apart; a line break as stored, as one character
# or as two; an emoji as one or, in a browser, as two.
_COUNTS = [*product(("", "NFC", "NFD"), ("", "\n", "\r\n"), (False, True))]


class NotInText(AgrError):
    """A rationale given as a substring does not occur in its text."""


def checked_spans(pairs: Iterable[Any], length: int) -> Spans:
    """Validates half-open spans, sorts them and merges those that overlap."""
    spans = []
    for pair in pairs:
        if not (isinstance(pair, list | tuple) and len(pair) == 2 and all(map(_is_whole, pair))):
            raise AgrError(f"{pair!r:.40} is not a span. Write token spans as [[3, 9], [12, 15]].")
        start, end = map(int, pair)
        if not 0 <= start <= end <= length:
            raise AgrError(
                f"the rationale span [{start}, {end}] is out of range for a text of {length} tokens. "
                "Spans count tokens from 0, and leave out their end. By character, write [start, end, tag]."
            )
        if start < end:
            spans.append((start, end))
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return tuple(merged)


def spans_of_flags(flags: Iterable[object]) -> Spans:
    return tuple(spans_of(np.fromiter(flags, bool)))


def parse_rationale(value: Any, text: str, offsets: Spans, fits: Counter[int] | None = None) -> Spans | None:
    """Reads token spans, character spans, 0/1 flags, or one or more substrings. A blank cell is None.

    `fits` tallies, over a file, how well each way of counting characters fits. It settles a row's ties.
    """
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if not isinstance(value, list):
        value = _as_list(str(value).strip(), text, len(offsets))
    if value and all(isinstance(item, str) for item in value):
        return _touched(_found(value, text, offsets), offsets)
    if value and all(map(is_character_span, value)):
        return _touched(_character_ranges(value, text, offsets, Counter() if fits is None else fits), offsets)
    if value and all(item in (0, 1) for item in value):
        return _from_flags(value, text, offsets)
    return checked_spans(value, len(offsets))


def by_target(marked: Any, labels: Any) -> dict[str, Any]:
    """A row's marks for each of several targets: an object by name, or character spans tagged with one."""
    if isinstance(marked, dict):
        return marked
    found: dict[str, list[Any]] = {}
    if isinstance(labels, dict | list) and len(labels) > 1:
        for span in filter(is_character_span, written_list(marked) or ()):
            tags = span.get("labels", span.get("label")) if isinstance(span, dict) else span[2]
            for tag in tags if isinstance(tags, list) else [tags]:
                found.setdefault(str(tag), []).append(span)
    return found


def _is_whole(value: object) -> bool:
    return type(value) is int or (isinstance(value, float) and value.is_integer())


def _as_list(cell: str, text: str, length: int) -> list[Any]:
    """What a spreadsheet cell would have been in JSON."""
    if _FLAGS.fullmatch(cell):
        flags = [int(character) for character in cell if character in "01"]
        if len(flags) in (length, len(text.split())) or cell not in text:
            return flags
    if cell in text:
        return [cell]
    if (listed := written_list(cell)) is not None:
        is_pair = cell.startswith("(") and all(map(_is_whole, listed)) and not set(listed) <= {0, 1}
        return [listed] if is_pair else listed
    if cell.startswith("'") and cell[1:2] in "-+=@":  # our CSV output keeps a formula from running so
        cell = cell[1:]
    if "|" not in cell or any(_matches(cell, text)):
        return [cell]
    return cell.split(" | " if " | " in cell and "|" in text else "|")


def _from_flags(flags: Sequence[int], text: str, offsets: Spans) -> Spans:
    if len(flags) == len(offsets):
        return spans_of_flags(flags)
    words = [match.span() for match in re.finditer(r"\S+", text)]
    if len(flags) != len(words):
        raise AgrError(
            f"the rationale has {len(flags)} flags for {len(offsets)} tokens. "
            "Give one 0 or 1 for each token, or for each word between spaces."
        )
    return _touched([word for word, flag in zip(words, flags, strict=True) if flag], offsets)


def _found(parts: Sequence[str], text: str, offsets: Spans) -> Iterator[tuple[int, int]]:
    """Each part's first match on whole words, else inside one. A part given again takes the next."""
    starts, ends = {start for start, _ in offsets}, {end for _, end in offsets}
    for part, count in Counter(filter(None, map(str.strip, parts))).items():
        places = list(dict.fromkeys(_matches(part, text)))
        if not places:
            raise NotInText(f"the rationale {part!r:.60} is not in the text. Copy it from the text exactly.")
        tokens = [(start, end) for start, end in places if start in starts and end in ends]
        words = [(start, end) for start, end in tokens if not _CONTRACTED.match(text, end)]
        yield from (words or tokens or places)[:count]


def _matches(part: str, text: str) -> Iterator[tuple[int, int]]:
    """Exact ones first. Retyped rationales differ in case, spacing, and the shape of quotes and dashes."""
    start = -1
    while (start := text.find(part, start + 1)) >= 0:
        yield start, start + len(part)
    pattern = r"\s+".join(map(re.escape, _retyped(part).split()))
    folded, clusters = _retyped(text), [] if text.isascii() else _CLUSTER.findall(text)
    edges, folded_edges = _edges(clusters), _edges(map(_retyped, clusters))
    for match in re.finditer(pattern, folded, re.IGNORECASE):
        start, end = (edges[bisect_left(folded_edges, at)] if clusters else at for at in match.span())
        yield start, end


def _retyped(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_TYPEWRITER)


def _edges(pieces: Iterable[str]) -> list[int]:
    return list(accumulate(map(len, pieces), initial=0))


def _as_counted(text: str, form: Any, line_break: str, in_browser: bool) -> str:
    """The text with a character for each that a tool counts."""
    text = unicodedata.normalize(form, text) if form else text
    text = re.sub(r"\r?\n", line_break, text) if line_break else text
    return re.sub("[^\0-\uffff]", "..", text) if in_browser else text


def _recounted(pairs: Sequence[tuple[int, int]], text: str) -> Iterator[list[tuple[int, int]] | None]:
    """The ranges in the text, under each of the ways to count. None where they do not lie within it."""
    known: dict[str, Any] = {text: list(pairs)}
    for count in _COUNTS:
        if (counted := _as_counted(text, *count)) not in known:
            clusters = _CLUSTER.findall(text)
            each = {cluster: _as_counted(cluster, *count) for cluster in {*clusters}}
            edges, units = _edges(clusters), _edges(map(each.__getitem__, clusters))
            known[counted] = [
                tuple(edges[bisect_left(units, at, hi=len(clusters))] for at in p) for p in pairs
            ]
        yield known[counted] if all(0 <= start <= end <= len(counted) for start, end in pairs) else None


def utf16_offsets(text: str) -> list[int]:
    """Where each character starts, and the last ends, as a browser counts: an emoji is two."""
    return list(accumulate((1 + (character > "\uffff") for character in text), initial=0))


def _character_ranges(
    spans: Sequence[Any], text: str, offsets: Spans, fits: Counter[int]
) -> list[tuple[int, int]]:
    """Tools count characters in several ways. The count that fits the words is taken."""
    pairs, quotes = [], []
    for span in spans:
        is_object = isinstance(span, dict)
        pair = (
            [span.get(key, span.get(f"{key}_offset")) for key in ("start", "end")] if is_object else span[:2]
        )
        if not all(map(_is_whole, pair)):
            raise AgrError(f"{span!r:.60} is not a span. Give its start and end as whole numbers.")
        pairs.append((int(pair[0]), int(pair[1])))
        quotes.append(span.get("text") if is_object else None)
    starts, ends = {start for start, _ in offsets}, {end for _, end in offsets}
    possible = {way: ranges for way, ranges in enumerate(_recounted(pairs, text)) if ranges}
    if not possible:
        raise AgrError(
            f"the rationale's spans {pairs!r:.60} are out of range for a text of {len(text)} characters. "
            "Check that the text has not been changed since it was marked."
        )

    def fit(way: int) -> tuple[int, int]:
        quoted = sum(text[slice(*place)] == quote for place, quote in zip(possible[way], quotes, strict=True))
        return quoted, sum((start in starts) + (end in ends) for start, end in possible[way])

    fits.update({way: sum(fit(way)) for way in possible})
    is_doccano = not isinstance(spans[0], dict) or "start_offset" in spans[0]  # so a browser's count on a tie
    best = max(possible, key=lambda way: (fit(way), fits[way], _COUNTS[way][2] == is_doccano))
    return [_quoted(place, quote, text) for place, quote in zip(possible[best], quotes, strict=True)]


def _quoted(place: tuple[int, int], quote: Any, text: str) -> tuple[int, int]:
    """Label Studio's offsets drift, as after a Windows line ending. The words that a span quotes do not."""
    if not (isinstance(quote, str) and quote.strip()) or text[slice(*place)].strip() == quote.strip():
        return place
    return min(_matches(quote, text), key=lambda found: abs(found[0] - place[0]), default=place)


def _touched(ranges: Iterable[tuple[int, int]], offsets: Spans) -> Spans:
    """Every token that shares a character with one of the ranges."""
    marked = bytearray(offsets[-1][1] if offsets else 0)
    for start, end in ranges:
        marked[start:end] = b"\1" * (end - start)
    return spans_of_flags(1 in marked[start:end] for start, end in offsets)
