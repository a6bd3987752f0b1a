"""A human rationale, however it was written down, as sorted token spans."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

from agr_jax.core.errors import AgrError
from agr_jax.data.examples import Offsets, Spans
from agr_jax.data.formats.cells import is_character_span, written_list

_FLAGS = re.compile(r"[01](?:[ ,;|]+[01])*")
_CONTRACTED = re.compile(r"n?['’]\w")  # what follows `do` in `don't`, and `it` in `it's`
_TYPEWRITER = str.maketrans("‘’`´“”–—", "''''\"\"--")  # one character for one, so offsets hold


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
    spans, position = [], 0
    for marked, run in groupby(flags, bool):
        end = position + len(list(run))
        if marked:
            spans.append((position, end))
        position = end
    return tuple(spans)


def parse_rationale(value: Any, text: str, offsets: Offsets) -> Spans | None:
    """Reads token spans, character spans, 0/1 flags, or one or more substrings. A blank cell is None."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if not isinstance(value, list):
        value = _as_list(str(value).strip(), text, len(offsets))
    if value and all(isinstance(item, str) for item in value):
        return _touched(_found(value, text, offsets), offsets)
    if value and all(map(is_character_span, value)):
        return _touched(_character_ranges(value, text, offsets), offsets)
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


def _from_flags(flags: Sequence[int], text: str, offsets: Offsets) -> Spans:
    if len(flags) == len(offsets):
        return spans_of_flags(flags)
    words = [match.span() for match in re.finditer(r"\S+", text)]
    if len(flags) != len(words):
        raise AgrError(
            f"the rationale has {len(flags)} flags for {len(offsets)} tokens. "
            "Give one 0 or 1 for each token, or for each word between spaces."
        )
    return _touched([word for word, flag in zip(words, flags, strict=True) if flag], offsets)


def _found(parts: Sequence[str], text: str, offsets: Offsets) -> Iterator[tuple[int, int]]:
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
    words = unicodedata.normalize("NFC", part).translate(_TYPEWRITER).split()
    pattern = r"\s+".join(map(re.escape, words))
    yield from (match.span() for match in re.finditer(pattern, text.translate(_TYPEWRITER), re.IGNORECASE))


def utf16_offsets(text: str) -> list[int]:
    """Where each character starts, and the last ends, as a browser counts: an emoji is two."""
    return list(accumulate((1 + (character > "\uffff") for character in text), initial=0))


def _character_ranges(spans: Sequence[Any], text: str, offsets: Offsets) -> list[tuple[int, int]]:
    """Tools count characters as Python does or as a browser does. The count that fits the words is taken."""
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
    units, starts, ends = utf16_offsets(text), {start for start, _ in offsets}, {end for _, end in offsets}
    readings = [pairs, [(bisect_left(units, start), bisect_left(units, end)) for start, end in pairs]]
    if not isinstance(spans[0], dict) or "start_offset" in spans[0]:  # doccano's, so a browser's on a tie
        readings.reverse()
    possible = [
        ranges
        for ranges in readings
        if min(map(min, pairs)) >= 0 and all(start <= end <= len(text) for start, end in ranges)
    ]
    if not possible:
        raise AgrError(
            f"the rationale's spans {pairs!r:.60} are out of range for a text of {len(text)} characters. "
            "Check that the text has not been changed since it was marked."
        )

    def fit(ranges: list[tuple[int, int]]) -> tuple[int, int]:
        quoted = sum(text[start:end] == quote for (start, end), quote in zip(ranges, quotes, strict=True))
        return quoted, sum((start in starts) + (end in ends) for start, end in ranges)

    best = max(possible, key=fit)
    return [_quoted(place, quote, text) for place, quote in zip(best, quotes, strict=True)]


def _quoted(place: tuple[int, int], quote: Any, text: str) -> tuple[int, int]:
    """Label Studio's offsets drift, as after a Windows line ending. The words that a span quotes do not."""
    if not (isinstance(quote, str) and quote.strip()) or text[slice(*place)].strip() == quote.strip():
        return place
    return min(_matches(quote, text), key=lambda found: abs(found[0] - place[0]), default=place)


def _touched(ranges: Iterable[tuple[int, int]], offsets: Offsets) -> Spans:
    """Every token that shares a character with one of the ranges."""
    marked = bytearray(offsets[-1][1] if offsets else 0)
    for start, end in ranges:
        marked[start:end] = b"\1" * (end - start)
    return spans_of_flags(1 in marked[start:end] for start, end in offsets)
