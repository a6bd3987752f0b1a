"""The column names that need no flag, and how a header's spelling is matched with them."""

import re
from collections.abc import Sequence

from agr_jax.core.wording import matching, normal

# Each role has tiers of names, each tier a string of words. A name in an earlier tier wins over later ones.
TEXT = (
    "tokens",
    "text texts",
    "review body content message description sentence comment comments tweet document feedback "
    "question utterance narrative complaint",
)
TITLE = ("subject title headline", "summary")
LABEL = (
    "label labels",
    "true_label gold_label actual_label correct_label human_label label_responses",
    "class category categories cats sentiment target classification polarity intent",
    "topic type tag tags queue department",
    "rating stars",
)
RATIONALE = ("rationale rationales", "selected_text evidence highlight highlights")
SPANS = ("label labels entities spans annotations",)  # These are rationales if they hold character spans.
QUERY = ("query",)
ID = ("id annotation_id",)

_PREDICTED = re.compile(
    r"(^|_)(preds?|predict[a-z]*|model|inferred|estimated|guess(ed)?|suggested|machine|auto|llm|agr)_"
)


def exact(names: Sequence[str], tiers: Sequence[str]) -> list[str]:
    """Returns the names that equal a word of a tier, for the first tier that has any."""
    return _first_tier({name: normal(name) for name in names if len(name) <= 40}, tiers)


def by_ending(names: Sequence[str], tiers: Sequence[str]) -> list[str]:
    """Like `exact`, for the last word of a short name such as `Ticket Category`. Predictions are skipped."""
    keys = {name: normal(name) for name in names if len(name) <= 40 and not name.startswith("_")}
    short = {name: key for name, key in keys.items() if key.count("_") <= 2 and not _PREDICTED.search(key)}
    return _first_tier({name: key.rpartition("_")[2] for name, key in short.items()}, tiers)


def is_prediction(name: str) -> bool:
    return bool(_PREDICTED.search(normal(name)))


def several(names: Sequence[str], wanted: str) -> list[list[str]]:
    """Matches each part of a value with commas, unless the whole value is itself a column's name."""
    whole = matching(names, wanted)
    return [whole] if whole else [matching(names, part) for part in wanted.split(",")]


def evident(names: Sequence[str], tiers: Sequence[str]) -> list[str]:
    return exact(names, tiers) or by_ending(names, tiers)


def _first_tier(forms: dict[str, str], tiers: Sequence[str]) -> list[str]:
    found = ([name for name, form in forms.items() if form in tier.split()] for tier in tiers)
    return next(filter(None, found), [])
