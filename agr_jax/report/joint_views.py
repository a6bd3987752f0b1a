"""A text as the page of several targets shows it: once, with every target's rationale."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from agr_jax.data.examples import YES, Record
from agr_jax.inference.explanation import Prediction
from agr_jax.report.text_views import TextView, view_of


class Stretch(NamedTuple):
    text: str
    within: list[int]  # the targets whose rationales it is in
    opening: list[int]  # of these, those whose span starts here
    unread: bool


class JointView(NamedTuple):
    name: str
    query: str | None
    stretches: list[Stretch]
    targets: dict[int, TextView]  # for multi-label data, the labels that are predicted or given
    classes: list[str]  # what the filter finds it by

    @property
    def errors(self) -> list[str]:
        views = self.targets.values()
        verdict = (
            ["wrong"] if any(view.wrong for view in views) else ["right"] * any(view.label for view in views)
        )
        return verdict + ["missed"] * any(view.f1 is not None and view.f1 < 0.5 for view in views)


def _stretches(record: Record, shown: Mapping[int, Prediction], read: int) -> list[Stretch]:
    places = {target: result.places() for target, result in shown.items()}
    end = record.offsets[read][0] if read < len(record.tokens) else len(record.text)
    edges = sorted(
        {0, end, len(record.text), *(edge for each in places.values() for span in each for edge in span)}
    )
    return [
        Stretch(
            record.text[start:stop],
            [target for target, each in places.items() if any(a <= start < b for a, b in each)],
            [target for target, each in places.items() if any(a == start for a, _ in each)],
            start >= end,
        )
        for start, stop in pairwise(edges)
    ]


def joint_view(
    number: int, record: Record, results: Mapping[str, Prediction], names: Sequence[str], multi_label: bool
) -> JointView:
    """`results` lacks the targets that the text was not read for."""
    each = {index: results[name] for index, name in enumerate(names) if name in results}
    read = max((len(result.mask) for result in each.values()), default=len(record.tokens))
    shown = {index: result for index, result in each.items() if not multi_label or result.label == YES}
    views = {
        index: view_of(number, result)
        for index, result in each.items()
        if index in shown or result.record.example.label == YES
    }
    classes = [
        names[index] if multi_label else f"{names[index]}: {view.label or view.predicted}"
        for index, view in views.items()
        if not multi_label or (view.label or view.predicted) == YES
    ]
    example = record.example
    return JointView(
        example.id or str(number), example.query, _stretches(record, shown, read), views, classes
    )
