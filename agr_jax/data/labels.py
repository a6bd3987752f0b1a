"""Turns labels as people type them into classes."""

import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import regex

from agr_jax.core.documents import NO, YES, Classes, Document, Present, Targets
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import agreeing, listing
from agr_jax.data import limits
from agr_jax.data.formats.cells import PATH_SEPARATOR, unpacked

# Matches a number as a program prints it. `010` may be a code and `1.000` a thousand, so neither matches.
_FLOAT = re.compile(r"(?![^.,]+[.,]\d{3}$)-?(0|[1-9]\d{0,14})([.,]\d{1,20}(e[-+]?\d\d?)?|e[-+]\d\d?)?")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,20}([.,][0-9]{1,20})?|\.[0-9]{1,20})(e[-+]?[0-9]{1,2})?")
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cc}]")
# What spreadsheets, pandas, R and databases write in place of a number that they lack.
_MISSING = re.compile(
    r"-?nan|nat|<?na>?|#?n/a|n\.a|null|none|\\n|[-–—?]*|#(value!|div/0!|ref!|num!|null!|name\?)"
)


def clean_label(value: Any) -> str | None:
    """Returns a cell as one label, or None if it is blank. Spaces are tidied, and the float 1.0 is "1"."""
    value = unpacked(value)
    if isinstance(value, list):
        if len(value) > 1:
            raise AgrError(f"the label {value!r:.60} has several values. Give one there.")
        return clean_label(next(iter(value), None))
    if isinstance(value, Mapping):
        raise AgrError(f"the label {value!r:.60} is an object. Give a string or a number.")
    if value is None or value != value:  # NaN is how pandas says "missing"
        return None
    if not isinstance(value, str):
        return re.sub(r"^(-?\d+)\.0$", r"\1", str(value))
    label = unicodedata.normalize("NFC", " ".join(value.split()))
    return label if _INVISIBLE.sub("", label).strip() else None


@lru_cache(maxsize=4 * limits.MAX_CLASSES)
def plain(label: str) -> str:
    """Returns the form in which labels are compared: no case, width, invisible characters or full stop."""
    visible = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", label)).split())
    return visible.casefold().replace("−", "-").removesuffix(".")


def value_of(label: str) -> str | Decimal:
    """Returns the number that the label spells, or else its `plain` form."""
    bare = plain(label)
    return Decimal(bare.replace(",", ".")) if _DECIMAL.fullmatch(bare) else bare


def are_floats(labels: Iterable[str]) -> bool:
    """Whether all labels are whole numbers or halves, so that `1.0` means `1`. `1.10` may be a code."""
    return all(
        _FLOAT.fullmatch(plain(label)) and 2 * value_of(label) == int(2 * value_of(label))
        for label in labels
        if not marks_missing(label)
    )


def without_zeros(label: str) -> str:
    """Turns `1.0` into `1`. It is only meant for a column that passes `are_floats`."""
    value = value_of(label)
    return str(int(value)) if isinstance(value, Decimal) and value == int(value) else label


def marks_missing(label: str) -> bool:
    """Whether the label is one such as `NA`, which means "missing" in a column of numbers or booleans."""
    return bool(_MISSING.fullmatch(plain(label)))


class Places(NamedTuple):
    """The file and the position of each row, which error messages name."""

    source: object
    positions: Sequence[int] = range(1, sys.maxsize)  # Rows from Python are counted from 1.
    unit: str = "example"
    trained_on: bool = False  # whether a model is reading its own training file again

    def of(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.positions[row]}"

    def each(self, read: Callable[[Any], Any], cells: Iterable[Any]) -> list[Any]:
        """Reads each row's cell, and names the row in an error."""
        found: list[Any] = []
        try:
            found.extend(map(read, cells))
        except AgrError as error:
            raise AgrError(f"{self.of(len(found))}: {error}") from None
        return found


def spellings(
    rows: Iterable[Iterable[str]], places: Places, classes: Sequence[str] | None
) -> dict[str, str | None]:
    """Maps each label to its class, or to None if it means "missing". Without `classes`, it finds them."""
    counts: Counter[str] = Counter()
    first_seen: dict[str, str] = {}
    for row, labels in enumerate(rows):
        for label in labels:
            counts[label] += 1
            if plain(label) not in first_seen:
                first_seen[plain(label)] = places.of(row)
                if len(first_seen) > limits.MAX_CLASSES:
                    raise AgrError(
                        f"{places.of(row)}: more than the limit of {limits.MAX_CLASSES:,} classes. "
                        "Check that --label_column names the labels, and not an id or a measurement."
                    )
    found = dict.fromkeys(counts) if classes is None else recognised(counts, classes, places.trained_on)
    unknown = [label for label, name in found.items() if name is None]
    unknown = _without_missing(unknown, counts if classes is None else classes)
    if classes is None:
        return found | _as_classes({label: counts[label] for label in unknown}, first_seen)
    if unknown:
        raise AgrError(
            f"{first_seen[plain(unknown[0])]}: the label {unknown[0]!r:.60} was not seen in training, "
            f"where the classes are {listing(classes)}. Correct it, or remove the row."
        )
    return found


def respelled(labels: Sequence[str | None], places: Places, classes: Any) -> list[str | None]:
    """Spells each row's one label as in `classes`, or if that is None, as most rows spell it."""
    names = spellings(([label] if label else [] for label in labels), places, classes)
    return [label and names[label] for label in labels]


def _without_missing(labels: list[str], classes: Iterable[str]) -> list[str]:
    """Drops the labels that mean "missing". There are none unless every class is a number or a boolean."""
    values = [value_of(name) for name in classes if not marks_missing(name)]
    if not (values and all(isinstance(value, Decimal) or value in ("true", "false") for value in values)):
        return labels
    if missing := sorted(filter(marks_missing, labels)):
        verb = agreeing(len(missing), "counts", "count")
        log.warning("Among numbers, %s %s as no label.", listing(missing), verb)
    return [label for label in labels if label not in missing]


def _as_classes(counts: Mapping[str, int], first_seen: Mapping[str, str]) -> dict[str, str]:
    """Maps each label to the commonest spelling of its class."""

    def rank(label: str) -> tuple[bool, int, int, str]:
        brevity = -len(label) if isinstance(value_of(label), Decimal) else 0
        return not _INVISIBLE.search(label), counts[label], brevity, label

    is_numeric, variants = are_floats(counts), defaultdict(list)
    for label in sorted(counts, key=rank, reverse=True):
        variants[value_of(label) if is_numeric else plain(label)].append(label)
    named = {without_zeros(group[0]) if is_numeric else group[0]: group for group in variants.values()}
    for name, group in named.items():
        if len(group) > 1:
            log.info("The labels %s are read as one class, %r.", ", ".join(map(repr, group)), name)
    if rare := [group[0] for group in variants.values() if len(group) == counts[group[0]] == 1]:
        place = first_seen[plain(rare[0])]
        log.warning("%s: only one example each of %s. A typo, or a row of totals?", place, listing(rare))
    return {label: name for name, group in named.items() for label in group}


def recognised(labels: Collection[str], classes: Collection[str], trained_on: bool) -> dict[str, str | None]:
    """Maps each label to a trained model's spelling of its class, or to None if it has no such class.

    An unknown label is taken for the one class that is the same number, or that is the last step of its path.
    If the labels have both `1.1` and `1.10`, those stay apart unless the model was `trained_on` them.
    """
    by_spelling, by_value = {plain(name): name for name in classes}, defaultdict(list)
    found = {label: label if label in classes else by_spelling.get(plain(label)) for label in labels}
    is_numeric = are_floats([*labels, *classes])
    for name in classes:
        by_value[value_of(name)].append(name)
    taken = set() if trained_on or is_numeric else {*found.values()}
    for label in (label for label in labels if found[label] is None):
        alike = by_value[value_of(label.rpartition(PATH_SEPARATOR)[2])]
        if len(alike) == 1 and alike[0] not in taken:
            found[label] = alike[0]
            if not is_numeric:
                log.warning("The label %.60r is taken for the class %.60r.", label, alike[0])
    return found


def with_classes(examples: list[Document], classes: Any, source: object) -> list[Document]:
    """Respells each example's label as in `classes`, or if that is None, as most examples spell it."""
    labels = respelled([each.label for each in examples], Places(source, trained_on=True), classes)
    both = zip(examples, labels, strict=True)
    return [each if each.label == label else replace(each, label=label) for each, label in both]


def classes_of(examples: Sequence[Document]) -> Classes:
    """Returns the classes that occur in the examples: those of the single label, or those of each target."""
    several = [example.labels for example in examples if example.labels is not None]
    if not several:
        return sorted_classes(example.label for example in examples if example.label is not None)
    multi_label = isinstance(several[0], Present)
    present = (name for row in several for name in row if row[name])
    names = sorted_classes(present) if multi_label else several[0]
    classes = {name: sorted_classes(filter(None, {row[name] for row in several})) for name in names}
    return Targets(classes, multi_label)


def checked_classes(train: Sequence[Document], source: object) -> Classes:
    classes = classes_of(train)
    targets = classes if isinstance(classes, Targets) else Targets({"": classes}, False)
    if not targets:
        raise AgrError(f"{source}: no row has any of the labels. Check --label_column.")
    for name, own in targets.items():
        if targets.multi_label and own != (NO, YES):
            raise AgrError(
                f"{source}: every row has the label {name!r:.40}. Add rows without it, or remove it."
            )
        if len(own) < 2:
            place = f"{source}, column {name!r:.40}," if targets is classes else source
            found = f"only one class, {listing(own)}" if own else "no label"
            raise AgrError(
                f"{place} has {found}, and training needs two or more. "
                "Add examples of another, or check --label_column."
            )
    return classes


def sorted_classes(labels: Iterable[str]) -> tuple[str, ...]:
    """Sorts the numbers by value, and puts the other names after them in alphabetical order."""
    return tuple(
        sorted(set(labels), key=lambda x: (0, float(x), x) if _NUMBER.fullmatch(x) else (1, 0, x.casefold()))
    )
