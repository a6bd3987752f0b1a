"""Labels as people type them, to classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

import regex

from agr_jax.core.errors import AgrError
from agr_jax.data import limits
from agr_jax.data.examples import NO, YES, Classes, Example, Present, Targets
from agr_jax.data.notes import log

_WHOLE = re.compile(r"[-+]?[0-9]{1,15}(\.0+|,00?|(\.[0-9]+)?[eE][-+][0-9]{1,2})")  # as spreadsheets write one
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,20}([.,][0-9]{1,20})?|\.[0-9]{1,20})(e[-+]?[0-9]{1,2})?")
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cc}]")
# What spreadsheets, pandas, R and databases write in place of a number that they lack.
_MISSING = re.compile(
    r"-?nan|nat|<?na>?|#?n/a|n\.a|null|none|\\n|[-–—?]*|#(value!|div/0!|ref!|num!|null!|name\?)"
)


def clean_label(value: Any) -> str | None:
    """A cell as a label, with spaces tidied and 1.0 as 1. None if it is blank."""
    if isinstance(value, list | tuple | set):
        if len(value) > 1:
            raise AgrError(f"the label {value!r:.60} has several values. Give one there.")
        return clean_label(next(iter(value), None))
    if isinstance(value, dict):
        raise AgrError(f"the label {value!r:.60} is an object. Give a string or a number.")
    if value is None or value != value:  # NaN is how pandas says "missing"
        return None
    label = unicodedata.normalize("NFC", " ".join(str(value).split()))
    if _WHOLE.fullmatch(label) and (number := float(label.replace(",", "."))).is_integer():
        return str(int(number))
    return label if _INVISIBLE.sub("", label).strip() else None


@lru_cache(maxsize=4 * limits.MAX_CLASSES)
def plain(label: str) -> str:
    """Without what does not show: case, width, invisible characters and a full stop."""
    visible = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", label)).split())
    return visible.casefold().replace("−", "-").removesuffix(".")


def _key(label: str) -> str | Decimal:
    """Equal for the spellings of one class."""
    bare = plain(label)
    return Decimal(bare.replace(",", ".")) if _DECIMAL.fullmatch(bare) else bare


def marks_missing(label: str) -> bool:
    """Among numbers or booleans."""
    return bool(_MISSING.fullmatch(plain(label)))


def _missing_values(labels: Iterable[str], classes: Iterable[str]) -> set[str]:
    """The labels that mark a missing value. They do so only where every class is a number or a boolean."""
    others = [_key(name) for name in classes if not marks_missing(name)]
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
        """Maps each label to its class, under the commonest of its spellings, or to None if it is missing."""
        missing, variants = self._missing(_missing_values(self._counts, self._counts)), defaultdict(list)
        for label in sorted(self._counts.keys() - missing.keys(), key=self._rank, reverse=True):
            variants[_key(label)].append(label)
        for group in variants.values():
            if len(group) > 1:
                log.info("The labels %s are read as one class, %r.", ", ".join(map(repr, group)), group[0])
        rare = [group[0] for group in variants.values() if sum(map(self._counts.__getitem__, group)) == 1]
        if rare:
            place = self._places[plain(rare[0])]
            log.warning("%s: only one example each of %s. A typo, or a row of totals?", place, listing(rare))
        return missing | {label: group[0] for group in variants.values() for label in group}

    def _rank(self, label: str) -> tuple[bool, int, int, str]:
        return (
            not _INVISIBLE.search(label),
            self._counts[label],
            -len(label) * isinstance(_key(label), Decimal),
            label,
        )

    def _missing(self, labels: set[str]) -> dict[str, str | None]:
        if labels:
            log.warning("Among numbers, %s count as no label.", listing(sorted(labels)))
        return dict.fromkeys(labels)

    def onto(self, classes: Sequence[str]) -> dict[str, str | None]:
        """Maps each label to one of a trained model's classes, or to None if it is missing."""
        found = self.recognised(self._counts, classes)
        unknown = [label for label, name in found.items() if name is None]
        missing = self._missing(_missing_values(unknown, classes))
        for label in (label for label in unknown if label not in missing):
            raise AgrError(
                f"{self._places[plain(label)]}: the label {label!r:.60} was not seen in training, "
                f"where the classes are {listing(classes)}. Correct it, or remove the row."
            )
        return found

    @staticmethod
    def recognised(labels: Iterable[str], classes: Iterable[str]) -> dict[str, str | None]:
        """Each label as a trained model spells it, or None."""
        known = {_key(name): name for name in classes}
        return {label: label if label in classes else known.get(_key(label)) for label in labels}


def relabelled(examples: Iterable[Example], mapping: Mapping[str, str | None]) -> list[Example]:
    return [
        e if e.label is None or mapping[e.label] == e.label else replace(e, label=mapping[e.label])
        for e in examples
    ]


def with_classes(examples: list[Example], classes: Any, source: object) -> list[Example]:
    """The examples, with each label spelled as in `classes`, or else as most of them spell it."""
    labels = Labels()
    for number, example in enumerate(examples, 1):
        if example.label is not None:
            labels.add(example.label, source, number, "example")
    return relabelled(examples, labels.spellings() if classes is None else labels.onto(classes))


def classes_of(examples: Sequence[Example]) -> Classes:
    """Those that occur: of the one label, or of each target."""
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


def checked_classes(train: Sequence[Example], source: object) -> Classes:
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
    """Numbers by value, then names alphabetically."""
    return tuple(
        sorted(set(labels), key=lambda x: (0, float(x), x) if _NUMBER.fullmatch(x) else (1, 0, x.casefold()))
    )


def listing(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:most]) + (", ..." if len(names) > most else "")
