"""Turns labels as people type them into classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

import regex

from agr_jax.core.documents import NO, YES, Classes, Document, Present, Targets
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import agreeing, listing
from agr_jax.data import limits
from agr_jax.data.formats.answers import PATH_SEPARATOR, unpacked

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


def _missing_values(labels: Iterable[str], classes: Iterable[str]) -> set[str]:
    """Returns the labels that mean "missing". There are none unless every class is a number or a boolean."""
    others = [value_of(name) for name in classes if not marks_missing(name)]
    if others and all(isinstance(key, Decimal) or key in ("true", "false") for key in others):
        return {label for label in labels if marks_missing(label)}
    return set()


class Labels:
    """Collects the labels of a file, with the place where each was first seen."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: dict[str, str] = {}

    def add(self, label: str, source: object, position: int, unit: str = "line") -> None:
        self._counts[label] += 1
        if plain(label) not in self._places:
            place = self._places[plain(label)] = f"{source}, {unit} {position}"
            if len(self._places) > limits.MAX_CLASSES:
                raise AgrError(
                    f"{place}: more than the limit of {limits.MAX_CLASSES:,} classes. "
                    "Check that --label_column names the labels, and not an id or a measurement."
                )

    def spellings(self) -> dict[str, str | None]:
        """Maps each label to the commonest spelling of its class, or to None if it means "missing"."""
        missing, variants = self._missing(_missing_values(self._counts, self._counts)), defaultdict(list)
        is_numeric = are_floats(self._counts)
        for label in sorted(self._counts.keys() - missing.keys(), key=self._rank, reverse=True):
            variants[value_of(label) if is_numeric else plain(label)].append(label)
        named = {without_zeros(group[0]) if is_numeric else group[0]: group for group in variants.values()}
        for name, group in named.items():
            if len(group) > 1:
                log.info("The labels %s are read as one class, %r.", ", ".join(map(repr, group)), name)
        rare = [group[0] for group in variants.values() if sum(map(self._counts.__getitem__, group)) == 1]
        if rare:
            place = self._places[plain(rare[0])]
            log.warning("%s: only one example each of %s. A typo, or a row of totals?", place, listing(rare))
        return missing | {label: name for name, group in named.items() for label in group}

    def _rank(self, label: str) -> tuple[bool, int, int, str]:
        brevity = -len(label) if isinstance(value_of(label), Decimal) else 0
        return not _INVISIBLE.search(label), self._counts[label], brevity, label

    def _missing(self, labels: set[str]) -> dict[str, str | None]:
        if labels:
            verb = agreeing(len(labels), "counts", "count")
            log.warning("Among numbers, %s %s as no label.", listing(sorted(labels)), verb)
        return dict.fromkeys(labels)

    def onto(self, classes: Sequence[str], trained_on: bool) -> dict[str, str | None]:
        """Maps each label to one of a trained model's classes, or to None if it is missing."""
        found = recognised(self._counts, classes, trained_on)
        unknown = [label for label, name in found.items() if name is None]
        missing = self._missing(_missing_values(unknown, classes))
        for label in (label for label in unknown if label not in missing):
            raise AgrError(
                f"{self._places[plain(label)]}: the label {label!r:.60} was not seen in training, "
                f"where the classes are {listing(classes)}. Correct it, or remove the row."
            )
        return found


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
    labels = Labels()
    for number, example in enumerate(examples, 1):
        if example.label is not None:
            labels.add(example.label, source, number, "example")
    spellings = labels.spellings() if classes is None else labels.onto(classes, True)
    return [
        e if e.label is None or spellings[e.label] == e.label else replace(e, label=spellings[e.label])
        for e in examples
    ]


def classes_of(examples: Sequence[Document]) -> Classes:
    """Returns the classes that occur in the examples: those of the single label, or those of each target."""
    several = [example.labels for example in examples if example.labels is not None]
    if not several:
        return sorted_classes(example.label for example in examples if example.label is not None)
    multi_label = isinstance(several[0], Present)
    names = (
        sorted_classes(name for row in several for name in row if row[name]) if multi_label else several[0]
    )
    return Targets(
        {name: sorted_classes(filter(None, {row[name] for row in several})) for name in names}, multi_label
    )


def checked_classes(train: Sequence[Document], source: object) -> Classes:
    classes = classes_of(train)
    if not isinstance(classes, Targets):
        _require_two(classes, source)
        return classes
    if not classes:
        raise AgrError(f"{source}: no row has any of the labels. Check --label_column.")
    for name, own in classes.items():
        if classes.multi_label and own != (NO, YES):
            raise AgrError(
                f"{source}: every row has the label {name!r:.40}. Add rows without it, or remove it."
            )
        _require_two(own, f"{source}, column {name!r:.40},")
    return classes


def _require_two(classes: Sequence[str], source: object) -> None:
    if len(classes) < 2:
        found = f"only one class, {listing(classes)}" if classes else "no label"
        raise AgrError(
            f"{source} has {found}, and training needs two or more. "
            "Add examples of another, or check --label_column."
        )


def sorted_classes(labels: Iterable[str]) -> tuple[str, ...]:
    """Sorts the numbers by value, and puts the other names after them in alphabetical order."""
    return tuple(
        sorted(set(labels), key=lambda x: (0, float(x), x) if _NUMBER.fullmatch(x) else (1, 0, x.casefold()))
    )
