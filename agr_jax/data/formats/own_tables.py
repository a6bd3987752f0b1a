"""Recognises the columns that agr adds to a table, and escapes cells that a spreadsheet would run."""

import re
from collections.abc import Sequence

from agr_jax.core.wording import normal

# An added column gets the prefix `agr_` if the user's table already has a column of its name.
_OF_AUDIT = re.compile(r"(agr_)*audit_(score|suggests|evidence|copies)")
_OF_SUGGEST = re.compile(r"(agr_)+line")
_PREDICTED = re.compile(r"(agr_)*predicted_.+")
_REASONS = re.compile(r"(.+_)?reasons|(agr_)*abstain")  # `agr predict` writes only the second.
_BESIDE_THOSE = re.compile(r"(.+_)?(probability|probabilities|reasons_against|runner_up|abstain|no_evidence)")

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]")
_NUMBER = re.compile(r"\s*[-+]\d*[.,]?\d+([eE][-+]?\d+)?%?\s*")


def _named(pattern: re.Pattern[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(normal(name))]


def audit_columns(names: Sequence[str]) -> list[str]:
    return _named(_OF_AUDIT, names)


def added_columns(names: Sequence[str]) -> list[str]:
    """Returns the columns that one of our commands added to the user's."""
    predicted, reasons = _named(_PREDICTED, names), _named(_REASONS, names)
    explained = [*predicted, *reasons, *_named(_BESIDE_THOSE, names)]
    return audit_columns(names) + _named(_OF_SUGGEST, names) + (explained if predicted and reasons else [])


def inert(cell: str) -> str:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula. A number like `-1` is kept.

    A formula that already starts with apostrophes gets one more, so that `as_given` restores it exactly.
    """
    bare = cell.lstrip("'")
    return "'" + cell if _FORMULA.match(bare) and not _NUMBER.fullmatch(bare) else cell


def as_given(cell: str) -> str:
    """The inverse of `inert`."""
    return cell[1:] if cell.startswith("'") and inert(cell[1:]) == cell else cell
