"""What a row says for its label, to one label, to a label for each column, or to the labels that it has."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from agr_jax.core.errors import AgrError
from agr_jax.data.examples import YES, Classes, Example, Present, Targets
from agr_jax.data.formats.names import matching
from agr_jax.data.labels import Labels, clean_label, listing, marks_missing, plain, relabelled
from agr_jax.data.notes import log

_TRUE, _FALSE = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")
_SEPARATORS = [re.compile(each) for each in (r"\|", ";", r"(?<=\S)#(?=\w)", ",")]  # the surest first
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_MOST_PRESENT = 0.4  # 0/1 columns that are fuller than this are verdicts, and not tags


class Places(NamedTuple):
    """Where each row is, for messages."""

    source: object
    positions: Sequence[int]
    unit: str

    def of(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.positions[row]}"

    def spellings(
        self, rows: Iterable[Iterable[str]], classes: Sequence[str] | None
    ) -> dict[str, str | None]:
        labels = Labels()
        for position, row in zip(self.positions, rows, strict=True):
            for label in row:
                labels.add(label, self.source, position, self.unit)
        return labels.spellings() if classes is None else labels.onto(classes)


def are_flags(cells: Sequence[Any]) -> bool:
    """Whether a column is one of 0 and 1. A stray word does not undo that, but another number does."""
    if any(isinstance(cell, list | dict) for cell in cells):
        return False
    given = [plain(label) for label in map(clean_label, cells) if label and not marks_missing(label)]
    others = [cell for cell in given if cell not in _TRUE + _FALSE]
    return 2 * len(others) < len(given) and not any(cell[:1].isdigit() for cell in others)


def is_several(given: Any) -> bool:
    return isinstance(given, Mapping) or (isinstance(given, list | tuple | set) and len(given) > 1)


def with_labels(
    examples: Sequence[Example],
    given: Sequence[Any],
    places: Places,
    classes: Classes | None,
    multi_label: bool | None,
) -> list[Example]:
    """Each example's `label`, or its `labels`, spelled as in `classes` or else as most rows spell them.

    `given` is each row's cell: a value, a list, or a dictionary by column. Without `classes` or
    `multi_label`, the cells decide which kind of data it is.
    """
    known = classes if isinstance(classes, Targets) else None
    multi_label = multi_label if classes is None else bool(known and known.multi_label)
    given = _indicators_as_columns(given)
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
    examples: Sequence[Example], given: Sequence[Any], places: Places, classes: Any
) -> list[Example]:
    for row in (row for row, cell in enumerate(given) if is_several(cell)):
        why = "--nomulti_label asks for one" if classes is None else "the run was trained on one label a text"
        raise AgrError(
            f"{places.of(row)}: {given[row]!r:.60} is several labels, and {why}. Give each text one."
        )
    spellings = places.spellings(([] if each.label is None else [each.label] for each in examples), classes)
    return relabelled((replace(e, rationales=None) if e.rationales else e for e in examples), spellings)


def _of_one_target(given: Sequence[Any], places: Places, known: Targets) -> list[Any]:
    if not known.asked and any(cell not in (None, "", []) for cell in given):
        raise AgrError(
            f"{places.source} has one label a text, and the run has the targets {listing([*known])}. "
            "Name the columns so, or say which one it is with --target."
        )
    return [None if cell in (None, "", []) else {known.asked: cell} for cell in given]


def _with(example: Example, labels: Mapping[str, str | None] | None, names: Sequence[str]) -> Example:
    marks = {
        name: spans for key, spans in (example.rationales or {}).items() for name in matching(names, key)
    }
    shared = None if marks else example.rationale
    return replace(example, label=None, labels=labels, rationale=shared, rationales=marks or None)


def _indicators_as_columns(given: Sequence[Any]) -> Sequence[Any]:
    """Lists of one length that hold 0 and 1 are a column for each place, named from 0."""
    cells = [cell for cell in given if cell not in (None, "")]
    if not all(isinstance(cell, list) and len(cell) == len(cells[0]) > 1 for cell in cells):
        return given
    if not all(value in (0, 1) for cell in cells for value in cell):
        return given
    return [{str(place): value for place, value in enumerate(cell)} if cell else None for cell in given]


def _cleaned(values: Iterable[Any], place: str) -> list[str | None]:
    try:
        return [*map(clean_label, values)]
    except AgrError as error:
        raise AgrError(f"{place}: {error}") from None


def _of_columns(given: Sequence[Any], places: Places, known: Targets | None, multi_label: bool | None) -> Any:
    for row, cell in enumerate(given):
        if not isinstance(cell, Mapping) and cell not in (None, "", []):
            raise AgrError(f"{places.of(row)}: the label {cell!r:.60} is not an object, as the others are.")
    rows = [
        dict(zip(map(str, cell or ()), _cleaned((cell or {}).values(), places.of(row)), strict=True))
        for row, cell in enumerate(given)
    ]
    keys = [*dict.fromkeys(chain.from_iterable(rows))]
    sources = {name: next(iter(matching(keys, name)), "") for name in known or keys}
    if unused := [key for key in keys if key not in sources.values()]:
        log.warning(
            "%s: %s are not among the run's targets, and are ignored.", places.source, listing(unused)
        )
    columns = {name: [row.get(key) for row in rows] for name, key in sources.items()}
    if multi_label or (multi_label is None and _are_tags([*chain.from_iterable(columns.values())])):
        return _of_flags(columns, places)
    for name, column in columns.items():
        own = places._replace(source=f"{places.source}, column {name!r:.40}")
        spellings = own.spellings(
            ([label] if label else [] for label in column), known[name] if known else None
        )
        columns[name] = [label and spellings[label] for label in column]
    return [
        dict(zip(columns, row, strict=True)) if any(row) else None
        for row in zip(*columns.values(), strict=True)
    ]


def _are_tags(cells: Sequence[str | None]) -> bool:
    values = {cell: plain(cell or "") for cell in {*cells}}
    if {*values.values()} <= {*_TRUE, ""}:  # ticks, and blanks
        return True
    return {*values.values()} <= {*_TRUE, *_FALSE} and sum(
        values[cell] in _TRUE for cell in cells
    ) <= _MOST_PRESENT * len(cells)


def _of_flags(columns: Mapping[str, Sequence[str | None]], places: Places) -> list[Present | None]:
    """A blank is unknown, unless the file has no 0 at all and so uses blanks for them."""
    rows = [Present() for _ in places.positions]
    blank_is_no = not any(plain(cell or "") in _FALSE for column in columns.values() for cell in {*column})
    for name, column in columns.items():
        for row, cell in enumerate(column):
            if cell and marks_missing(cell):
                rows[row][name] = None
            elif cell and plain(cell) not in _TRUE + _FALSE:
                raise AgrError(
                    f"{places.of(row)}: the column {name!r:.40} has {cell!r:.40}, and multi-label data has "
                    "0 or 1 there. Correct it. For columns of classes, give --label_column=a,b,c alone."
                )
            elif plain(cell or "") in _TRUE or not (cell or blank_is_no):
                rows[row][name] = cell and YES
    if not any(row.names for row in rows) and blank_is_no:
        return [None] * len(rows)
    return [row if row.names or len(row) < len(columns) else None for row in rows]


def _split(cells: Iterable[str], known: Iterable[str] = ()) -> dict[str, list[str]]:
    """By the file's surest separator; by another only where the parts are labels elsewhere too."""
    parts, names = (
        {cell: [cell.strip("[]") if cell[:1] + cell[-1:] == "[]" else cell] for cell in cells},
        {*map(plain, known)},
    )
    used = [
        each
        for each in _SEPARATORS
        if any(len(_pieces(each, cell)) > 1 for cell in parts if plain(cell) not in names)
    ]
    for separator in used:
        seen = names | {plain(part) for each in parts.values() for part in each}
        for cell, whole in parts.items():
            parts[cell] = []
            for part in whole:
                pieces = _pieces(separator, part)
                apart = separator is used[0] or seen >= {*map(plain, pieces)}
                parts[cell] += pieces if apart and plain(part) not in names else [part]
    return parts


def _pieces(separator: re.Pattern[str], cell: str) -> list[str]:
    return [piece for part in separator.split(cell) if (piece := part.strip().strip("'\""))]


def _has_combinations(given: Sequence[Any], places: Places) -> bool:
    """`billing; login` is two labels if they occur elsewhere; `Billing, refunds` alone is one name."""
    if any(map(is_several, given)):
        return True
    cells = {plain(clean_label(cell) or ""): row for row, cell in reversed([*enumerate(given)])}
    parts = {cell: {*map(plain, each)} for cell, each in _split(cells).items()}
    once: set[str] = set()
    recurring: set[str] = set()
    for group in parts.values():
        recurring |= once & group
        once |= group
    alone = {name for group in parts.values() if len(group) == 1 for name in group}
    joined = [
        cell
        for cell, group in parts.items()
        if len(group) > 1
        and (
            cell[0] + cell[-1] == "[]"
            or (not group.isdisjoint(alone) and (group <= recurring or "," not in cell))
        )
    ]
    if (
        joined
        and all(map(_DECIMAL_COMMA.fullmatch, joined))
        and len({cell.partition(",")[2] for cell in joined}) == 1
    ):
        raise AgrError(
            f"{places.of(cells[joined[-1]])}: {joined[-1]!r} may be one number or several labels. "
            "Say which with --nomulti_label or --multi_label."
        )
    return bool(joined)


def _of_lists(given: Sequence[Any], places: Places, known: Targets | None) -> list[Present | None]:
    """An empty cell or list is a text with none of the labels, unless every row is empty."""
    split = _split((cell.strip() for cell in given if isinstance(cell, str) and cell.strip()), known or ())
    rows = []
    for row, cell in enumerate(given):
        if isinstance(cell, str):
            cell = split.get(cell.strip(), [])
        rows.append(
            [
                *filter(
                    None, _cleaned(cell if isinstance(cell, list | tuple | set) else [cell], places.of(row))
                )
            ]
        )
    if not any(rows):
        return [None] * len(rows)
    if known:
        names = Labels.recognised({*chain.from_iterable(rows)}, known)
        if unseen := sorted(label for label, name in names.items() if not name):
            log.warning(
                "%s: the labels %s were not seen in training, and are ignored.",
                places.source,
                listing(unseen),
            )
    else:
        names = places.spellings(rows, None)
    if empty := sum(cell is not None and not row for cell, row in zip(given, rows, strict=True)):
        log.info("%s: %s rows have none of the labels.", places.source, f"{empty:,}")
    return [
        None if cell is None else Present.fromkeys(sorted(filter(None, map(names.get, row))), YES)  # type: ignore[misc]
        for cell, row in zip(given, rows, strict=True)
    ]
