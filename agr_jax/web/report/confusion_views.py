"""The confusions as a page draws them: a matrix, and a bar for each that opens on its texts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agr_jax.evaluation import confusions
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.results import Result
from agr_jax.web.report.text_views import TextView, view_of

_MOST_IN_MATRIX = 30  # With more classes than this, a matrix is wider than a screen.
_MOST_DRAWN = 2000  # A column has bars for this many confusions, so that the page stays quick to open.
_WRONG_TEXTS = 3000  # The confusions of a page share this many texts, unless --max_texts is higher.


class Bar(NamedTuple):
    label: str | None
    predicted: str | None
    size: int  # the number of texts that have this confusion
    anchor: str
    texts: list[TextView]  # those that the page holds


class ConfusionView(NamedTuple):
    """The confusions of one label column, or of all labels of multi-label data."""

    name: str
    total: int  # the number of confusions, with or without a bar
    bars: dict[confusions.Confusion, Bar]
    right: dict[str | None, int | None]  # the matrix's classes in order, each with its count on the diagonal
    class_count: int


def _matrix_classes(classes: Sequence[str], pairs: Sequence[confusions.Confusion]) -> list[str | None]:
    """All classes if they fit. Otherwise those of the commonest confusions, each beside its partner."""
    if len(classes) <= _MOST_IN_MATRIX:
        return [*classes, *[None] * any(None in pair for pair in pairs)]
    found: list[str | None] = []
    for pair in pairs:
        new = [name for name in pair if name not in found]
        if len(found) + len(new) > _MOST_IN_MATRIX:
            break
        place = next((found.index(name) + 1 for name in pair if name and name in found), len(found))
        found[place:place] = new
    return sorted(found, key=lambda name: name is None)


def _texts_for_each(sizes: Sequence[int], budget: int) -> int:
    """The most texts that a confusion may show, so that all stay within the budget. It is at least 1."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := budget // (len(sizes) - done)):
            return max(share, 1)
        budget -= size
    return max(sizes, default=1)


def _right(own: Mapping[str, Any]) -> int:
    found: float = (own["recall"] or 0) * own["examples"]
    return round(found)


def views_of(
    explainer: Explainer, scores: Mapping[str, Any], results: Sequence[Result], most_texts: int
) -> list[ConfusionView]:
    """`results` are those that were scored, or none if the page is not to hold their texts."""
    columns, views = confusions.by_column(scores), list[ConfusionView]()
    sizes = [each["count"] for own in columns.values() for each in own["confusions"][:_MOST_DRAWN]]
    limit = _texts_for_each(sizes, max(most_texts, _WRONG_TEXTS))
    verdicts = confusions.verdicts_of(explainer, results)
    for name, own in columns.items():
        target = explainer.target_names.index(name) if name else explainer.only_target
        rows, bars = confusions.rows_of_each(explainer, target, *verdicts) if results else {}, {}
        for number, each in enumerate(own["confusions"][:_MOST_DRAWN], 1):
            pair = each["label"], each["predicted"]
            texts = [view_of(row + 1, results[row], target) for row in rows.get(pair, [])[:limit]]
            bars[pair] = Bar(*pair, each["count"], f"confusion-{len(views) + 1}-{number}", texts)
        classes = own["classes"]
        right = {x: _right(classes[x]) if x else None for x in _matrix_classes([*classes], [*bars])}
        views.append(ConfusionView(name, len(own["confusions"]), bars, right, len(classes)))
    return views
