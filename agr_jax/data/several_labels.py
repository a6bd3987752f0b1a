"""Reads the label cells of a file as one label a text, as a label for each target, or as multi-label data."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import regex

from agr_jax.core.documents import YES, Classes, Document, Present, Targets
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import agreeing, counted, listing, matching
from agr_jax.data.formats.cells import unpacked
from agr_jax.data.labels import (
    Places,
    clean_label,
    marks_missing,
    plain,
    recognised,
    respelled,
    spellings,
    value_of,
)

_TRUTH: dict[object, bool] = {1: True, "true": True, "yes": True, "y": True, "x": True}
_TRUTH |= {0: False, "false": False, "no": False, "n": False}
_BITS = re.compile(r"[01]([ ,;|]+[01])+")
_BRACKETED = re.compile(r"\[[^()]*\]|\([^()]*,[^()]*\)|\{[^{}]*\}")  # an unquoted list, as SQL's `{a,b}`
_PADDED_NUMBER = re.compile(r"(0|[1-9]\d*)(,0\d+)+|\d+,0")  # one number, as `1,000` or `1,0`
# What may separate the labels in a cell, the least ambiguous first. The fourth splits `#a #b` at its spaces.
_SEPARATORS = [*map(regex.compile, (r"\|", ";", r"(?<=\S)#(?=\w)", r"(?<=^#\S+(?: +#\S+)*) +(?=#\w)", ","))]
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_EMPTY: tuple[object, ...] = (None, "", [])  # the cells that hold no label
_MOST_PRESENT = 0.4  # 0/1 columns with a larger share of ones are separate targets, and not multi-label tags.


def _truth(label: str | None) -> bool | None:
    """Reads 0, 1 or a word such as `yes` as a boolean. Any other label gives None."""
    return _TRUTH.get(value_of(label or ""))


def are_flags(cells: Sequence[Any]) -> bool:
    """Whether a column holds yes-or-no values. A few stray words are tolerated, but no other number is."""
    if any(isinstance(cell, list | dict) or str(cell).startswith(("[", "{", "(")) for cell in cells):
        return False
    given = [label for label in map(clean_label, cells) if label and not marks_missing(label)]
    others = [label for label in given if _truth(label) is None]
    return 2 * len(others) < len(given) and not any(label[0].isdigit() for label in others)


def is_several(given: Any) -> bool:
    given = unpacked(given)
    return isinstance(given, Mapping) or (isinstance(given, list) and len(given) > 1)


def with_labels(
    examples: Sequence[Document],
    given: Sequence[Any],
    places: Places,
    classes: Classes | None,
    multi_label: bool | None,
    by_column: bool = False,
) -> list[Document]:
    """Sets each example's `label` or `labels`, spelled as in `classes` or else as most rows spell them.

    `given` holds each row's label cell, or with `by_column` a dictionary from target to cell. If `classes`
    and `multi_label` are None, the cells decide between one label, several targets and multi-label data.
    """
    known = classes if isinstance(classes, Targets) else None
    multi_label = multi_label if classes is None else bool(known and known.multi_label)
    if not by_column:
        given = _vectors_as_columns(places.each(unpacked, given))
        _refuse_scores(given, places)
        if not multi_label:
            given = _named_classes_as_columns(_without_repeats(given, places), known)
            given = given if known else _one_hot_as_labels(given)
    if known and not multi_label and not any(isinstance(cell, Mapping) for cell in given):
        given = _of_one_target(given, places, known)
    found: Sequence[Mapping[str, str | None] | None]
    if (classes is None or known) and any(isinstance(cell, Mapping) for cell in given):
        found = _of_columns(given, places, known, multi_label)
    elif multi_label or (multi_label is None and _has_combinations(given, places)):
        found = _of_lists(given, places, known)
    elif known:
        found = [None] * len(given)
    else:
        return _with_one_label(examples, given, places, classes)
    names = [*(known or dict.fromkeys(chain.from_iterable(filter(None, found))))]
    return [_with(example, labels, names) for example, labels in zip(examples, found, strict=True)]


def _with_one_label(
    examples: Sequence[Document], given: Sequence[Any], places: Places, classes: Any
) -> list[Document]:
    for row in (row for row, cell in enumerate(given) if is_several(cell)):
        why = "--nomulti_label asks for one" if classes is None else "the run was trained on one label a text"
        raise AgrError(
            f"{places.of(row)}: {given[row]!r:.60} is several labels, and {why}. Give each text one."
        )
    labels = respelled(places.each(clean_label, given), places, classes)
    return [
        each if each.label == label and not each.rationales else replace(each, label=label, rationales=None)
        for each, label in zip(examples, labels, strict=True)
    ]


def _of_one_target(given: Sequence[Any], places: Places, known: Targets) -> list[Any]:
    if not known.asked and any(cell not in _EMPTY for cell in given):
        raise AgrError(
            f"{places.source} has one label a text, and the run has the targets {listing([*known])}. "
            "Name the columns so, or say which one it is with --target."
        )
    return [None if cell in _EMPTY else {known.asked: cell} for cell in given]


def _with(example: Document, labels: Mapping[str, str | None] | None, names: Sequence[str]) -> Document:
    marks = {
        name: spans for key, spans in (example.rationales or {}).items() for name in matching(names, key)
    }
    shared = None if marks else example.rationale
    return replace(example, label=None, labels=labels, rationale=shared, rationales=marks or None)


def _vectors_as_columns(given: Sequence[Any]) -> Sequence[Any]:
    """Turns 0/1 lists that all have one length into dictionaries, with the keys "0", "1" and so on."""
    cells = [cell for cell in given if cell not in _EMPTY]
    is_bare = all(isinstance(cell, str) and _BITS.fullmatch(cell) for cell in cells)
    if is_bare and not all(map(_PADDED_NUMBER.fullmatch, cells)):
        cells = [re.findall("[01]", cell) for cell in cells]
    if not all(isinstance(cell, list) and len(cell) == len(cells[0]) > 1 for cell in cells):
        return given
    values = {value_of(str(value)) for value in {*chain(*cells)} - {None}}
    if not values <= {0, 1, "true", "false", "nan"}:
        return given
    vectors = ({str(place): value for place, value in enumerate(cell)} for cell in cells)
    return [None if cell in _EMPTY else next(vectors) for cell in given]


def _refuse_scores(given: Sequence[Any], places: Places) -> None:
    numbers = []
    for row, cell in enumerate(given):
        if isinstance(cell, Mapping | list) and len(cell) > 1:
            values = cell.values() if isinstance(cell, Mapping) else cell
            numbers += [(row, value) for value in values if isinstance(value, int | float)]
    rows = [row for row, value in numbers if 0 < value < 1]
    if rows and not any(value < 0 or value > 1 for _, value in numbers):
        raise AgrError(
            f"{places.of(rows[0])}: {given[rows[0]]!r:.60} holds scores, and not labels. Round them to 0 "
            "and 1, or give the class. If each number is a class, write it as a string."
        )


def _without_repeats(given: Sequence[Any], places: Places) -> Sequence[Any]:
    """Reduces `[a, a]` to `[a]` if most lists repeat a label, since they then hold annotators' answers."""
    sizes = {row: len({*cell}) for row, cell in enumerate(given) if isinstance(cell, list) and cell[1:]}
    if not sizes or 2 * sum(size < len(given[row]) for row, size in sizes.items()) < len(sizes):
        return given
    for row in (row for row, size in sizes.items() if size > 1):
        raise AgrError(
            f"{places.of(row)}: {given[row]!r:.60} is among lists that repeat a label, as if each annotator "
            "or each place gave one. Give each text one label, an object by target, or 0/1 lists of one "
            "length. If a list is the labels that a text has, give --multi_label (multi_label=True)."
        )
    return [cell[:1] if row in sizes else cell for row, cell in enumerate(given)]


def _named_classes_as_columns(given: Sequence[Any], known: Targets | None) -> Sequence[Any]:
    """Turns doccano's `["food: good"]` into a dictionary, if the targets are known or alike in all rows."""
    lists = [cell for cell in given if cell not in _EMPTY]
    if not all(isinstance(cell, list) and all(": " in str(item) for item in cell) for cell in lists):
        return given
    rows = [dict(item.split(": ", 1) for item in cell) if cell else None for cell in given]
    is_regular = len({frozenset(row) for row in rows if row}) == 1 and len(lists[0]) > 1
    is_whole = all(len(row) == len(cell) for row, cell in zip(rows, given, strict=True) if row)
    return rows if is_whole and (known or is_regular) else given


def _one_hot_as_labels(given: Sequence[Any]) -> Sequence[Any]:
    """Replaces each dictionary by the key of its 1, if all the dictionaries are one-hot."""
    labels: list[Any] = []
    for cell in given:
        if not isinstance(cell, Mapping) and cell not in _EMPTY:
            return given
        marks = {name: _truth(str(value)) for name, value in (cell or {}).items() if value not in (None, "")}
        if marks and (None in marks.values() or sum(map(bool, marks.values())) != 1):
            return given
        labels.append([name for name, mark in marks.items() if mark] or None)
    return labels if any(labels) else given


def _of_columns(given: Sequence[Any], places: Places, known: Targets | None, multi_label: bool | None) -> Any:
    for row, cell in enumerate(given):
        if not isinstance(cell, Mapping) and cell not in _EMPTY:
            raise AgrError(f"{places.of(row)}: the label {cell!r:.60} is not an object, as the others are.")
    rows = places.each(lambda cell: {str(key): clean_label(cell[key]) for key in cell or ()}, given)
    keys = [*dict.fromkeys(chain.from_iterable(rows))]
    sources = {name: next(iter(matching(keys, name)), "") for name in known or keys}
    if unused := [key for key in keys if key not in sources.values()]:
        are = agreeing(len(unused), "is", "are")
        log.warning(
            "%s: %s %s not among the run's targets, and so ignored.", places.source, listing(unused), are
        )
    columns = {name: [row.get(key) for row in rows] for name, key in sources.items()}
    if not columns:  # Every object is empty.
        return [None] * len(rows)
    if multi_label or (multi_label is None and _are_tags([*chain.from_iterable(columns.values())])):
        return _of_flags(columns, len(rows), places)
    for name, column in columns.items():
        own = places._replace(source=f"{places.source}, column {name!r:.40}")
        columns[name] = respelled(column, own, known[name] if known else None)
    return [
        dict(zip(columns, row, strict=True)) if any(row) else None
        for row in zip(*columns.values(), strict=True)
    ]


def _are_tags(cells: Sequence[str | None]) -> bool:
    truths = {cell: _truth(cell) for cell in {*cells}}
    if all(truth for cell, truth in truths.items() if cell):  # Every cell is a tick or a blank.
        return True
    present = sum(bool(truths[cell]) for cell in cells)
    return None not in truths.values() and present <= _MOST_PRESENT * len(cells)


def _of_flags(
    columns: Mapping[str, Sequence[str | None]], count: int, places: Places
) -> list[Present | None]:
    """Reads 0/1 columns as multi-label data. A blank is unknown, or it means 0 if the file has no 0."""
    rows = [Present() for _ in range(count)]
    blank_is_no = not any(_truth(cell) is False for column in columns.values() for cell in {*column})
    for name, column in columns.items():
        for row, cell in enumerate(column):
            if cell and marks_missing(cell):
                rows[row][name] = None
            elif cell and _truth(cell) is None:
                raise AgrError(
                    f"{places.of(row)}: the column {name!r:.40} has {cell!r:.40}, and multi-label data has "
                    "0 or 1 there. Correct it. For columns of classes, give --label_column=a,b,c alone."
                )
            elif _truth(cell) or not (cell or blank_is_no):
                rows[row][name] = cell and YES
    if not any(row.names for row in rows) and blank_is_no:
        return [None] * len(rows)
    return [row if row.names or len(row) < len(columns) else None for row in rows]


def _split(cells: Iterable[str], known: Iterable[str] = ()) -> dict[str, list[str]]:
    """Splits cells at the least ambiguous separator in use, and at others only into labels seen elsewhere."""
    parts = {cell: [cell[1:-1] if _BRACKETED.fullmatch(cell) else cell] for cell in cells}
    names = {*map(plain, known)}
    unknown = [cell for cell in parts if plain(cell) not in names]
    used = [each for each in _SEPARATORS if any(len(_pieces(each, cell)) > 1 for cell in unknown)]
    for separator in used:
        seen = names | {plain(part) for each in parts.values() for part in each}
        for cell, whole in parts.items():
            parts[cell] = []
            for part in whole:
                pieces = _pieces(separator, part)
                apart = separator is used[0] or seen >= {*map(plain, pieces)}
                parts[cell] += pieces if apart and plain(part) not in names else [part]
    return parts


def _pieces(separator: regex.Pattern[str], cell: str) -> list[str]:
    return [piece for part in separator.split(cell) if (piece := part.strip().strip("'\""))]


def _has_combinations(given: Sequence[Any], places: Places) -> bool:
    """Whether a cell joins labels, as `billing; login` does if they also occur in other cells."""
    if any(map(is_several, given)):
        return True
    backwards = reversed([*enumerate(given)])  # so that each cell keeps the first row that has it
    cells = {plain(str(cell)): row for row, cell in backwards if isinstance(cell, str | int)}
    parts = {
        cell: {*map(plain, each[:1] if _PADDED_NUMBER.fullmatch(cell) else each)}
        for cell, each in _split(cells).items()
    }
    uses = Counter(chain.from_iterable(parts.values()))
    alone = {name for group in parts.values() if len(group) == 1 for name in group}
    joined = []
    for cell, group in parts.items():
        # A comma may be part of a name, so it only joins labels that all occur elsewhere.
        is_joint = "," not in cell or all(uses[name] > 1 for name in group)
        if len(group) > 1 and (_BRACKETED.fullmatch(cell) or (is_joint and group & alone)):
            joined.append(cell)
    decimals = {cell.partition(",")[2] for cell in joined}
    if len(decimals) == 1 and all(map(_DECIMAL_COMMA.fullmatch, joined)):
        raise AgrError(
            f"{places.of(cells[joined[-1]])}: {joined[-1]!r} may be one number or several labels. "
            "Say which with --nomulti_label or --multi_label."
        )
    return bool(joined)


def _of_lists(given: Sequence[Any], places: Places, known: Targets | None) -> list[Present | None]:
    """Reads lists as multi-label data. An empty one has none of the labels, unless every row is empty."""
    split = _split((cell.strip() for cell in given if isinstance(cell, str) and cell.strip()), known or ())
    lists = (split.get(cell.strip(), []) if isinstance(cell, str) else cell for cell in given)
    rows = [[*filter(None, map(clean_label, cell if isinstance(cell, list) else [cell]))] for cell in lists]
    if not any(rows):
        return [None] * len(rows)
    if known:
        names = recognised({*chain.from_iterable(rows)}, known, places.trained_on)
        if unseen := sorted(label for label, name in names.items() if not name):
            ignored = f"the labels {listing(unseen)} were not seen in training, and are ignored"
            log.warning("%s: %s.", places.source, ignored)
    else:
        names = spellings(rows, places, None)
    if empty := sum(cell is not None and not row for cell, row in zip(given, rows, strict=True)):
        log.info("%s: %s none of the labels.", places.source, counted(empty, "row has", "rows have"))
    return [
        None if cell is None else Present.fromkeys(sorted(filter(None, map(names.get, row))), YES)  # type: ignore[misc]
        for cell, row in zip(given, rows, strict=True)
    ]
