"""Parses a human rationale, however it was written down, into sorted token spans."""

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
from agr_jax.core.wording import counted
from agr_jax.data.formats.cells import is_character_span, written_list

_FLAGS = re.compile(r"[01](?:[ ,;|]+[01])*")
_CONTRACTED = re.compile(r"n?['’]\w")  # what follows `do` in `don't`, and `it` in `it's`
_TYPEWRITER = str.maketrans("‘’`´“”–—", "''''\"\"--")  # curly quotes and long dashes to ASCII
_CLUSTER = regex.compile(r"\X")  # a letter with its accents, or a Windows line break
# The ways in which an annotation tool may count characters. Accents are as stored, composed or decomposed.
# A line break is as stored, one character or two. An emoji is one character or, in a browser, two.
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
                f"the rationale span [{start}, {end}] is out of range for a text of "
                f"{counted(length, 'token')}. "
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

    `fits` tallies how well each way of counting characters has fitted the file. It breaks a row's ties.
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
    """Splits a row's rationale by target. It is an object by name, or character spans tagged with names."""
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
    """Parses a spreadsheet's cell into the list that a JSON file would have held."""
    if _FLAGS.fullmatch(cell):
        flags = [int(character) for character in cell if character in "01"]
        if len(flags) in (length, len(text.split())) or cell not in text:
            return flags
    if cell in text:
        return [cell]
    if (listed := written_list(cell)) is not None:
        is_pair = cell.startswith("(") and all(map(_is_whole, listed)) and not set(listed) <= {0, 1}
        return [listed] if is_pair else listed
    if cell.startswith("'") and cell[1:2] in "-+=@":  # agr's CSV output escapes a formula in this way.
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
            f"the rationale has {counted(len(flags), 'flag')} for {counted(len(offsets), 'token')}. "
            "Give one 0 or 1 for each token, or for each word between spaces."
        )
    return _touched([word for word, flag in zip(words, flags, strict=True) if flag], offsets)


def _found(parts: Sequence[str], text: str, offsets: Spans) -> Iterator[tuple[int, int]]:
    """Finds each substring, on whole words if it can. A substring that is given twice takes two matches."""
    starts, ends = {start for start, _ in offsets}, {end for _, end in offsets}
    for part, count in Counter(filter(None, map(str.strip, parts))).items():
        places = list(dict.fromkeys(_matches(part, text)))
        if not places:
            raise NotInText(f"the rationale {part!r:.60} is not in the text. Copy it from the text exactly.")
        tokens = [(start, end) for start, end in places if start in starts and end in ends]
        words = [(start, end) for start, end in tokens if not _CONTRACTED.match(text, end)]
        yield from (words or tokens or places)[:count]


def _matches(part: str, text: str) -> Iterator[tuple[int, int]]:
    """Yields the exact matches, then retyped ones, which differ in case, spacing, quotes or dashes."""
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
    """Rewrites the text so that its length is what a tool that counts in this way would report."""
    text = unicodedata.normalize(form, text) if form else text
    text = re.sub(r"\r?\n", line_break, text) if line_break else text
    return re.sub("[^\0-\uffff]", "..", text) if in_browser else text


def _recounted(pairs: Sequence[tuple[int, int]], text: str) -> Iterator[list[tuple[int, int]] | None]:
    """Converts the ranges to Python's offsets under each of `_COUNTS`, or to None if they pass the end."""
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
    """Returns each character's offset, and the text's end, as a browser counts them: an emoji is two."""
    return list(accumulate((1 + (character > "\uffff") for character in text), initial=0))


def _character_ranges(
    spans: Sequence[Any], text: str, offsets: Spans, fits: Counter[int]
) -> list[tuple[int, int]]:
    """Converts character spans to Python's offsets, by the way of counting that best fits the words."""
    pairs, quotes = [], []
    for span in spans:
        fields: Any = span if isinstance(span, dict) else {"start": span[0], "end": span[1]}
        pair = [fields.get(key, fields.get(f"{key}_offset")) for key in ("start", "end")]
        if not all(map(_is_whole, pair)):
            raise AgrError(f"{span!r:.60} is not a span. Give its start and end as whole numbers.")
        pairs.append((int(pair[0]), int(pair[1])))
        quotes.append(fields.get("text"))
    starts, ends = {start for start, _ in offsets}, {end for _, end in offsets}
    possible = {way: ranges for way, ranges in enumerate(_recounted(pairs, text)) if ranges}
    if not possible:
        raise AgrError(
            f"the rationale's spans {pairs!r:.60} are out of range for a text of "
            f"{counted(len(text), 'character')}. "
            "Check that the text has not been changed since it was marked."
        )

    def fit(way: int) -> tuple[int, int]:
        quoted = sum(text[slice(*place)] == quote for place, quote in zip(possible[way], quotes, strict=True))
        return quoted, sum((start in starts) + (end in ends) for start, end in possible[way])

    fits.update({way: sum(fit(way)) for way in possible})
    # doccano counts as a browser does, so that way wins a tie for spans in doccano's form.
    is_doccano = not isinstance(spans[0], dict) or "start_offset" in spans[0]
    best = max(possible, key=lambda way: (fit(way), fits[way], _COUNTS[way][2] == is_doccano))
    return [_quoted(place, quote, text) for place, quote in zip(possible[best], quotes, strict=True)]


def _quoted(place: tuple[int, int], quote: Any, text: str) -> tuple[int, int]:
    """Moves a span to the nearest match of the words that it quotes, since Label Studio's offsets drift."""
    if not (isinstance(quote, str) and quote.strip()) or text[slice(*place)].strip() == quote.strip():
        return place
    return min(_matches(quote, text), key=lambda found: abs(found[0] - place[0]), default=place)


def _touched(ranges: Iterable[tuple[int, int]], offsets: Spans) -> Spans:
    """Returns the spans of the tokens that share a character with any of the ranges."""
    marked = bytearray(offsets[-1][1] if offsets else 0)
    for start, end in ranges:
        marked[start:end] = b"\1" * (end - start)
    return spans_of_flags(1 in marked[start:end] for start, end in offsets)
