"""The tables that we write: which of their columns are ours, and how their cells are kept from running."""

import re
from collections.abc import Sequence

from agr_jax.core.wording import normal

# `agr_` goes before our names where the user's columns have them already.
_OF_AUDIT = re.compile(r"(agr_)*audit_(score|suggests|evidence|copies)")
_PREDICTED = re.compile(r"(agr_)*predicted_.+")
_REASONS = re.compile(r"(.+_)?reasons")
_BESIDE_THOSE = re.compile(r"(.+_)?(probability|probabilities|reasons_against|runner_up|abstain|no_evidence)")

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]")
_NUMBER = re.compile(r"\s*[-+]\d*[.,]?\d+([eE][-+]?\d+)?%?\s*")


def _named(pattern: re.Pattern[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(normal(name))]


def audit_columns(names: Sequence[str]) -> list[str]:
    return _named(_OF_AUDIT, names)


def added_columns(names: Sequence[str]) -> list[str]:
    """Those that `agr audit` or `agr explain` added to the user's."""
    predicted, reasons = _named(_PREDICTED, names), _named(_REASONS, names)
    explained = [*predicted, *reasons, *_named(_BESIDE_THOSE, names)]
    return audit_columns(names) + (explained if predicted and reasons else [])


def inert(cell: str) -> str:
    """With an apostrophe in front if a spreadsheet would run it as a formula. `-1` is just a number.

    A formula behind apostrophes of its own gets one too, so that `as_given` takes off only ours.
    """
    bare = cell.lstrip("'")
    return "'" + cell if _FORMULA.match(bare) and not _NUMBER.fullmatch(bare) else cell


def as_given(cell: str) -> str:
    """The inverse of `inert`."""
    return cell[1:] if cell.startswith("'") and inert(cell[1:]) == cell else cell
